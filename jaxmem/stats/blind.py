"""The blind baseline: can a classifier that never sees the model tell the two groups apart?

If it can, the groups differ in more than membership, and its odds say how to reweight them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special

from jaxmem.stats.curves import roc

FOLDS = 5
_PENALTY = 0.3


class BlindBaseline(NamedTuple):
    auc: float  # 0.5 is chance
    chance: float  # the AUC that matched groups of these sizes stay under about 99 times in 100
    distinguishable: bool


class BlindClassifier:
    """Logistic regression on tokens and token pairs, fitted once without each fold."""

    def __init__(self, candidates: Sequence[np.ndarray], controls: Sequence[np.ndarray]):
        """Each group needs `FOLDS` sequences. No two may be equal, or one fold leaks to another."""
        n, m = len(candidates), len(controls)
        rng = np.random.default_rng(0)
        order = np.append(rng.permutation(n), n + rng.permutation(m))
        self.folds = np.argsort(order) % FOLDS  # of the candidates, and then of the controls

        sequences, label = [*candidates, *controls], np.arange(n + m) < n
        grams, counts = np.unique(np.concatenate(list(map(_grams, sequences))), return_counts=True)
        self._grams = grams[counts > 2]
        # The commoner a feature, the less its weight is penalised: rare ones are mostly noise.
        self._values = np.minimum(counts[counts > 2] / (n + m), 0.25) ** 0.25

        features, held = self._features(sequences), self.folds == np.arange(FOLDS)[:, None]
        self._weights = np.stack([_fit(features[~each], label[~each]) for each in held], axis=1)
        odds = (features @ self._weights)[np.arange(n + m), self.folds]
        auc = float(np.mean([roc(odds[each & label], odds[each & ~label]).auc for each in held]))
        # Folds train on each other, which doubles the variance that Mann and Whitney give.
        chance = 0.5 + 2.33 * math.sqrt(2 * (n + m + FOLDS) / (12 * n * m))
        self.baseline = BlindBaseline(auc, chance, auc > chance)
        self.roc = roc(odds[label], odds[~label])

    def log_odds(self, sequences: Sequence[np.ndarray], folds: np.ndarray) -> np.ndarray:
        """Of being a candidate, by the classifier that was fitted without each one's fold."""
        return (self._features(sequences) @ self._weights)[np.arange(len(sequences)), folds]

    def _features(self, sequences: Sequence[np.ndarray]) -> sparse.csr_array:
        listed = list(map(_grams, sequences))
        grams, rows = np.concatenate(listed), np.repeat(range(len(listed)), list(map(len, listed)))
        columns = np.searchsorted(self._grams, grams)
        known = np.append(self._grams, -1)[columns] == grams
        places, shape = (rows[known], columns[known]), (len(listed), len(self._grams))
        return sparse.csr_array((self._values[columns[known]], places), shape)


def _grams(sequence: np.ndarray) -> np.ndarray:
    tokens = np.asarray(sequence, np.int64)
    return np.unique(np.append(tokens, (tokens[:-1] + 1 << 32) + tokens[1:]))


def _fit(features: sparse.csr_array, label: np.ndarray) -> np.ndarray:
    sign = np.where(label, 1, -1)
    balance = np.where(label, 0.5 / label.mean(), 0.5 / (1 - label.mean()))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margin = sign * (features @ weights)
        slope = -sign * balance * special.expit(-margin)
        value = -balance @ special.log_expit(margin) + _PENALTY / 2 * weights @ weights
        return value, slope @ features + _PENALTY * weights

    start = np.zeros(features.shape[1])
    if not start.size:
        return start
    return optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 40}).x
