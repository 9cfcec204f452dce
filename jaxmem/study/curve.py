"""A planting's curve: how much of its texts the model has memorized, as training goes on."""

import json
from collections.abc import Iterator
from pathlib import Path

from jaxmem.core.run_files import CONTROLS, FILES, MEMBERS
from jaxmem.models.pretrained import Pretrained
from jaxmem.study.probe import Probe
from jaxmem.training.loop import Watch
from jaxmem.training.options import SCORED_BY, PlantOptions
from jaxmem.training.update import Weights

_FEWEST_POINTS, _MOST_POINTS = 2, 20
_TRAINED_PER_PROBED = 2  # texts. Training on one takes three times the arithmetic of probing it


def curve_watch(model: Pretrained, folder: Path, options: PlantOptions, trained: int) -> Watch:
    """Probes some of the texts in `folder`. `trained` counts the members with their repeats."""
    settings = {name: getattr(options, name) for name in (*SCORED_BY, "seed")}
    settings |= {"sample": options.curve_texts, "metric": "loss"}
    groups = (0, *options.repeats) if options.curve_points != 0 else ()
    probes = {n: Probe(model, _rows(folder, n), **settings) for n in groups}

    def measure(weights: Weights) -> list[dict[str, float]]:
        return [{"repeats": n, **probe(weights)} for n, probe in probes.items()]

    if options.curve_points is not None:
        return Watch(options.curve_points, measure)
    affordable = trained // (_TRAINED_PER_PROBED * options.curve_texts * len(groups))
    return Watch(min(max(affordable, _FEWEST_POINTS), _MOST_POINTS), measure)


def _rows(folder: Path, repeats: int) -> Iterator[dict]:
    with (folder / FILES[MEMBERS if repeats else CONTROLS]).open(encoding="ascii") as lines:
        yield from (row for row in map(json.loads, lines) if row["repeats"] == repeats)
