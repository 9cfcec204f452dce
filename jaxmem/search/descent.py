"""Greedy coordinate gradient, from the longest prompt allowed down to the shortest that works."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

Prompt = Int[np.ndarray, " length"]
PromptBatch = Int[np.ndarray, "count length"]


class Objective(Protocol):
    """One target, as a function of the prompt's free tokens."""

    def evaluate(
        self, prompts: PromptBatch
    ) -> tuple[Float[np.ndarray, " count"], Bool[np.ndarray, " count"]]:
        """The target's loss after each prompt, and whether each of its tokens is the likeliest."""

    def substitutes(self, prompt: Prompt) -> Int[np.ndarray, "length choices"]:
        """For each place, the tokens that lower the loss most, to first order."""


def descend(
    objective: Objective,
    allowed: np.ndarray,
    lengths: range,
    steps: int,
    width: int,
    rng: np.random.Generator,
) -> Iterator[Prompt]:
    """Yields ever shorter prompts that succeed. A step evaluates up to `width` candidates.

    The published search moves to a step's best candidate even if that is worse, which undoes a
    short prompt unless steps are wide. This one stays, and tries swaps that it has not yet tried.
    """

    def random_prompts(length: int) -> PromptBatch:
        return rng.choice(allowed, (width, length))

    waiting, least = random_prompts(lengths[-1]), np.inf
    for _ in range(steps):
        candidates, waiting = waiting[:width], waiting[width:]
        losses, successes = objective.evaluate(candidates)
        best = np.lexsort((losses, ~successes))[0]
        prompt = candidates[best]
        if successes[best]:
            yield prompt
            if len(prompt) == lengths[0]:
                return
            waiting, least = _deletions(prompt), np.inf
        elif not len(prompt):
            return
        elif losses[best] < least:
            waiting = rng.permutation(_swaps(prompt, objective.substitutes(prompt)))
            least = losses[best]
        if not len(waiting):  # a local minimum
            waiting, least = random_prompts(len(prompt)), np.inf


def _deletions(prompt: Prompt) -> PromptBatch:
    return np.stack([np.delete(prompt, place) for place in range(len(prompt))])


def _swaps(prompt: Prompt, substitutes: Int[np.ndarray, "length choices"]) -> PromptBatch:
    places, choices = np.nonzero(substitutes != prompt[:, None])
    swapped = np.tile(prompt, (len(places), 1))
    swapped[np.arange(len(places)), places] = substitutes[places, choices]
    return swapped
