"""From the scores of a prompt's tokens to what the journal keeps of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmem.core.errors import JaxmemError
from jaxmem.metrics.metric import REFERENCE_LOSS, TEXT, MetricSet
from jaxmem.models.model import Model
from jaxmem.text.decoded import decoded
from jaxmem.text.sequences import Sequences


@dataclass(frozen=True, eq=False)
class Entries:
    model: Model
    sequences: Sequences
    metrics: MetricSet
    reference_losses: np.ndarray | None
    per_token: bool

    def of(self, index: int, log_probs: np.ndarray) -> np.ndarray:
        """A row for each suffix length, and the columns of the metrics, q's first.

        A row for each token follows only if those were asked for: they would spell out the text.
        """
        log_probs = self.checked(index, log_probs).take(self.metrics.sources, axis=1)
        lengths = self.sequences.prompts.lengths[index]
        try:
            scores = self.metrics.score(log_probs[-lengths.max() :], lengths, self._needs(index))
        except JaxmemError as error:
            raise JaxmemError(f"id {self.sequences.id_of_prompt(index)!r}: {error}") from error
        return np.concatenate([scores, log_probs]) if self.per_token else scores

    def checked(self, index: int, scores: np.ndarray) -> np.ndarray:
        if np.isnan(scores).any():
            name = self.sequences.id_of_prompt(index)
            raise JaxmemError(f"the model gave NaN for id {name!r}; are its weights damaged?")
        return scores

    def _needs(self, index: int) -> dict[str, Any]:
        prompts, needs = self.sequences.prompts, dict[str, Any]()
        if TEXT in self.metrics.needs:
            splits = map(prompts.store[index].cut, prompts.lengths[index])
            needs[TEXT] = [decoded(split, self.model.tokenizer)[1] for split in splits]
        if self.reference_losses is not None:
            needs[REFERENCE_LOSS] = self.reference_losses[index]
        return needs
