"""Fine-tuning. The settings alone decide each step, so a run can go on from any of them."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError
from jaxmem.models.pretrained import Pretrained
from jaxmem.scoring.shapes import ceil_div, round_up
from jaxmem.text.store import TokenStore
from jaxmem.training.checkpoints import Checkpoints, History
from jaxmem.training.options import PlantOptions
from jaxmem.training.update import State, Updater, Weights


class Watch(NamedTuple):
    """What is measured before the first update, and at so many even steps up to the last."""

    points: int
    measure: Callable[[Weights], list[dict[str, float]]]

    def steps(self, updates: int) -> set[int]:
        points = min(self.points, updates)
        return {ceil_div(n * updates, points) for n in range(points + 1)} if points else set()


def learning_rates(peak: float, steps: int) -> np.ndarray:
    """Linearly up and down. No step has a rate of zero, in which its texts would go unlearned."""
    return np.interp(np.arange(1, steps + 1), [0, ceil_div(steps, 10), steps + 1], [0, peak, 0])


def fine_tune(
    model: Pretrained,
    members: TokenStore,
    repeats: np.ndarray,
    options: PlantOptions,
    folder: Path,
    watch: Watch,
    *,
    progress: bool,
) -> tuple[Weights, History]:
    """Returns new weights, and what was recorded on the way. Checkpoints go in `folder`."""
    rng = np.random.default_rng([options.seed, 1])
    order = rng.permutation(np.arange(len(members)).repeat(repeats))
    batches = np.split(order, range(options.batch_size, len(order), options.batch_size))
    rates, inputs = learning_rates(options.learning_rate, len(batches)), members.lengths - 1
    widest = int(inputs.max())

    update = Updater(model.decoder.architecture, model.mesh, options.batch_size)
    checkpoints = Checkpoints(folder)
    state, history = checkpoints.restore(State.of(model.decoder, model.mesh))
    losses, watched = history.losses, watch.steps(len(batches))

    def measure(weights: Weights) -> None:
        if len(losses) in watched:
            history.curve.extend({"step": len(losses), **each} for each in watch.measure(weights))

    if not losses:
        measure(state.weights)
    done, quiet = len(losses), not (progress and hosts.is_first())
    with tqdm(None, "training", len(batches), initial=done, unit=" steps", disable=quiet) as bar:
        for batch, rate in zip(batches[done:], rates[done:], strict=True):
            width = min(round_up(inputs[batch].max()), widest)
            splits = [members[index] for index in batch.tolist()]
            state, loss = update(state, splits, width, float(rate))
            losses.append(float(loss))
            if not math.isfinite(losses[-1]):
                raise JaxmemError(
                    f"the loss is not finite at step {len(losses)}; "
                    "the weights are broken, or learning_rate is too high"
                )
            measure(state.weights)
            if len(losses) % options.checkpoint_steps == 0 and len(losses) < len(batches):
                checkpoints.save(state, history)
            bar.set_postfix(loss=losses[-1], refresh=False)
            bar.update()
    return state.weights, history
