"""How well candidates and controls are matched, from their tokens alone."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from jaxmem.core.columns import LOG_ODDS, SHARED
from jaxmem.core.errors import JaxmemError
from jaxmem.results.calibration import Calibration
from jaxmem.results.groups import Group
from jaxmem.stats.blind import FOLDS, BlindClassifier
from jaxmem.study.recovery import by_row
from jaxmem.text.sequences import Sequences

_MOST_CLASSIFIED = 2000  # documents of each group
_WEIGHED_AT_ONCE = 4096  # sequences


class Matching:
    """The sequences that both groups have, the blind baseline, and its odds if it fails."""

    def __init__(
        self,
        groups: Sequence[Group],
        read: Callable[[], Sequence[Sequences]],
        earlier: Calibration | None = None,
    ):
        """`groups` say which rows are removed, and `read` gives their sequences.

        A finished run's may be gone. If an `earlier` run has matched the same two groups, what it
        found then stands.
        """
        self._groups: Sequence[Sequences] = ()
        self._log_odds: list[np.ndarray] = []
        self._is_inherited = False
        self.baseline: dict[str, Any]
        try:
            self._groups = read()
        except JaxmemError as error:
            self._do_without_sequences(groups, earlier, error)
            return
        self._shared = _number_shared(*self._groups)
        drawn = list(map(_one_for_each_document, groups, self._groups))
        if min(map(len, drawn)) < FOLDS:
            self.baseline = {"unavailable": f"it needs {FOLDS} distinct sequences in each group"}
            return
        classifier = BlindClassifier(*map(_tokens, self._groups, drawn))
        false, true = (rates.tolist() for rates in classifier.roc.curve)
        curve = {"false_positive_rates": false, "true_positive_rates": true}
        self.baseline = classifier.baseline._asdict() | {"roc": curve}
        if classifier.baseline.distinguishable:
            folds = np.split(classifier.folds, [len(drawn[0])])
            trained = zip(self._groups, drawn, folds, strict=True)
            self._log_odds = [_log_odds(classifier, *each) for each in trained]

    def _do_without_sequences(
        self, groups: Sequence[Group], earlier: Calibration | None, error: JaxmemError
    ) -> None:
        if earlier and SHARED in earlier.candidates.scores.table.column_names:
            self._is_inherited, self.baseline = True, earlier.blind_baseline
            return
        if any(each.guarded and LOG_ODDS in each.scores.table.column_names for each in groups):
            raise JaxmemError(
                f"a run's groups were not well matched, and cannot be checked again: {error}"
            ) from error
        self.baseline = {"unavailable": "a finished run's original data could not be read"}

    def calibration(self, groups: Sequence[Group], alpha: float) -> Calibration:
        candidates, controls = (self._with_columns(group, i) for i, group in enumerate(groups))
        return Calibration(candidates, controls, alpha, self.baseline)

    def _with_columns(self, group: Group, place: int) -> Group:
        if self._is_inherited:
            return group
        scores = group.scores.revised(group.scores.without(SHARED, LOG_ODDS))
        if self._groups:
            sequences = self._groups[place]
            numbers = by_row(scores, sequences, self._shared[place][sequences.indices])
            columns = {SHARED: pa.array(numbers, mask=numbers < 0)}
            if self._log_odds:
                odds = self._log_odds[place][sequences.indices, None]
                odds = np.repeat(odds, sequences.lengths.shape[1], axis=1)
                columns[LOG_ODDS] = by_row(scores, sequences, odds)
            scores = scores.with_columns(**columns)
        return dataclasses.replace(group, scores=scores)


def check_overlap(calibration: Calibration) -> None:
    """Under guarded rules, refuses groups that are largely the same text."""
    for strata in calibration.by_suffix.values() if calibration.candidates.guarded else ():
        shared = sum(each.shared or each.equal_hashes for each in strata)
        candidates = sum(len(each.test.candidates) for each in strata)
        controls = sum(len(each.test.controls) for each in strata)
        if 2 * shared > min(candidates, controls):
            raise JaxmemError(
                f"{shared:,} sequences are among both the {candidates:,} distinct candidates and "
                f"the {controls:,} distinct controls; controls must be other text"
            )


def _number_shared(candidates: Sequences, controls: Sequences) -> list[np.ndarray]:
    """For each entry of `lengths`: the same number in both groups, or -1 if only one has it."""
    # A group's stored hashes are keyed by its own data, so only plain ones can be compared.
    hashes = [dataclasses.replace(each, key=b"").hashes() for each in (candidates, controls)]
    both = np.intersect1d(hashes[0][candidates.lengths > 0], hashes[1][controls.lengths > 0])
    # Numbers follow the candidates' order: in that of the hashes, they could test a guess.
    _, first = np.unique(hashes[0][np.isin(hashes[0], both)], return_index=True)
    numbers = np.append(first.argsort().argsort(), -1)
    return [np.where(np.isin(each, both), numbers[both.searchsorted(each)], -1) for each in hashes]


def _one_for_each_document(group: Group, sequences: Sequences) -> list[int]:
    """Of those not removed. With several, the classifier would know documents, and not groups."""
    places = np.broadcast_to(
        np.arange(len(sequences.ids))[:, None], sequences.lengths[sequences.indices].shape
    )
    is_kept = group.reasons.is_null().to_numpy(zero_copy_only=False)
    kept = np.unique(by_row(group.scores, sequences, places)[is_kept]).tolist()
    indices = list({sequences.ids[place]: sequences.indices[place] for place in kept}.values())
    drawn = np.random.default_rng(0).permutation(indices)[:_MOST_CLASSIFIED]
    return list(dict.fromkeys(drawn.tolist()))


def _tokens(sequences: Sequences, indices: Sequence[int]) -> list[np.ndarray]:
    return [sequences.store[index].tokens for index in indices]


def _log_odds(
    classifier: BlindClassifier, sequences: Sequences, drawn: list[int], drawn_folds: np.ndarray
) -> np.ndarray:
    """For each distinct sequence, from a classifier that saw neither it nor its document."""
    rows = list(zip(sequences.ids, sequences.indices.tolist(), strict=True))
    own = dict(zip(drawn, drawn_folds.tolist(), strict=True))
    of_document = {name: own[index] for name, index in rows if index in own}
    folds = np.zeros(len(sequences.store), int)
    for name, index in rows:
        folds[index] = own.get(index, of_document.get(name, index % FOLDS))
    batches = np.array_split(np.arange(len(folds)), 1 + len(folds) // _WEIGHED_AT_ONCE)
    return np.concatenate(
        [classifier.log_odds(_tokens(sequences, each.tolist()), folds[each]) for each in batches]
    )
