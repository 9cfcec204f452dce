"""The blind baseline: can a classifier that never sees the model tell the two groups apart?

If it can, the groups differ in more than membership, and the test's level is in doubt.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special

FOLDS = 5
_PENALTY = 0.3


class BlindBaseline(NamedTuple):
    auc: float  # 0.5 is chance
    chance: float  # the AUC that matched groups of these sizes stay under about 99 times in 100
    distinguishable: bool


def blind_baseline(
    candidates: Sequence[np.ndarray], controls: Sequence[np.ndarray]
) -> BlindBaseline | None:
    """Cross-validates logistic regression on tokens and token pairs. None if there are too few."""
    rng = np.random.default_rng(0)
    # A sequence that is in both the training and the test fold would be told apart by rote.
    groups = [
        list({np.asarray(s, np.int64).tobytes(): s for s in g}.values())
        for g in (candidates, controls)
    ]
    groups = [[group[i] for i in rng.permutation(len(group))] for group in groups]
    n, m = map(len, groups)
    if min(n, m) < FOLDS:
        return None
    features, label = _features(groups[0] + groups[1]), np.arange(n + m) < n
    fold = np.arange(n + m) % FOLDS
    aucs = []
    for held in (fold == number for number in range(FOLDS)):
        scores = features[held] @ _fit(features[~held], label[~held])
        aucs.append(np.sign(scores[label[held], None] - scores[~label[held]]).mean() / 2 + 0.5)
    # Folds train on each other, which doubles the variance that Mann and Whitney give.
    chance = 0.5 + 2.33 * math.sqrt(2 * (n + m + FOLDS) / (12 * n * m))
    return BlindBaseline(float(np.mean(aucs)), chance, bool(np.mean(aucs) > chance))


def _features(sequences: list[np.ndarray]) -> sparse.csr_array:
    tokens = [np.asarray(each, np.int64) for each in sequences]
    grams = [np.unique(np.append(each, (each[:-1] + 1 << 32) + each[1:])) for each in tokens]
    rows = np.repeat(np.arange(len(grams)), [len(each) for each in grams])
    _, columns, counts = np.unique(np.concatenate(grams), return_inverse=True, return_counts=True)
    # The commoner a feature, the less its weight is penalised, since rare ones are mostly noise.
    values = np.minimum(counts[columns] / len(grams), 0.25) ** 0.25
    return sparse.csr_array((values, (rows, columns)))[:, counts > 2]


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
