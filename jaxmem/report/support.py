"""What the controls can support, said before any weights load."""

import functools
import logging
import math
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxmem.core import hosts
from jaxmem.core.options import GUARDED, CensusOptions
from jaxmem.report.formatting import counted, rounded_up, shown_p, wrapped
from jaxmem.report.statements import CHOOSING_A_CONTROL, blind_verdict
from jaxmem.results.calibration import Calibration
from jaxmem.results.census import CENSUS_RULES
from jaxmem.results.strata import Stratum
from jaxmem.stats.conformal import controls_needed, is_significant, q_values
from jaxmem.stats.documents import (
    BlockTest,
    PoolTest,
    block_length,
    block_maxima,
    length_ratio,
    pooled_blocks,
)

_CHARACTERS_PER_TOKEN = 4.5  # windows are not cut until their document's turn
_MOST_SUFFIXES = 5


class Support(NamedTuple):
    statement: str
    is_enough: bool  # whether any verdict is possible at α

    def announce(self, progress: bool) -> None:
        """A quiet run still warns, if its controls rule out every verdict."""
        if hosts.is_first() and progress:
            print(wrapped(self.statement), file=sys.stderr)
        elif hosts.is_first() and not self.is_enough:
            logging.getLogger("jaxmem").warning(self.statement)


def calibration_support(calibration: Calibration) -> Support:
    """Looks at no score, so the groups need none yet."""
    by_suffix = sorted(calibration.by_suffix.values(), key=lambda some: -_candidates(some))
    sentences = [
        _strata_support(some) if some[1:] else _stratum_support(some[0], len(by_suffix) > 1)
        for some in by_suffix[:_MOST_SUFFIXES]
    ]
    if calibration.blind_baseline.get("distinguishable"):
        sentences.append(blind_verdict(calibration.blind_baseline, calibration.rules))
    return Support(" ".join(sentences), any(each.test.rank for some in by_suffix for each in some))


def _candidates(strata: Sequence[Stratum]) -> int:
    return sum(len(each.test.candidates) for each in strata)


def too_few_of_any_length(strata: Sequence[Stratum]) -> str:
    return (
        f"The most in any of the {len(strata):,} strata of length are "
        f"{max(len(each.test.controls) for each in strata):,}. Add controls, raise α, or give all "
        "texts one suffix length."
    )


def _strata_support(strata: Sequence[Stratum]) -> str:
    alpha, enough = strata[0].alpha, [each for each in strata if each.test.can_claim]
    needs = f"α = {alpha:g} needs {controls_needed(alpha):,} controls of like length"
    if not enough:
        return f"Nothing can be claimed: {needs}. {too_few_of_any_length(strata)}"
    return (
        f"{needs}. There are enough in {len(enough):,} of {len(strata):,} strata of length, which "
        f"hold {_candidates(enough):,} of the {_candidates(strata):,} candidates."
    )


def _stratum_support(stratum: Stratum, is_named: bool) -> str:
    alpha, count = stratum.alpha, len(stratum.test.controls)
    controls = counted(count, "distinct control" if stratum.guarded else "control")
    if is_named:
        controls += f" with suffixes of {stratum.suffix_lengths} tokens"
    least = f"With {controls}, the least p-value is {shown_p(1 / (count + 1))}"
    if (needed := controls_needed(alpha)) > count:
        return (
            f"{least}, so nothing can be claimed: α = {alpha:g} needs {needed:,} controls, "
            f"which is {needed - count:,} more."
        )
    candidates = len(stratum.test.candidates)
    fewest = math.ceil((controls_needed(alpha, max(candidates, 1)) + 1) / (count + 1))
    if fewest > 1:
        return (
            f"{least}, enough for α = {alpha:g}. For any of the {candidates:,} candidates to "
            f"survive as a list, {fewest:,} must be flagged; a single one needs "
            f"{controls_needed(alpha, candidates):,} controls."
        )
    return f"{least}, enough for α = {alpha:g}."


def census_support(pairs: Sequence[tuple[int, Sequence[int]]], options: CensusOptions) -> Support:
    """Takes the characters of each document, with those of each of its distinct controls."""
    tested = [(length, controls) for length, controls in pairs if controls]
    if not tested:
        return Support(f"With no control, no claim will be made. {CHOOSING_A_CONTROL}", True)
    if options.rules != GUARDED:
        return Support(CENSUS_RULES[options.rules], True)

    tests = [_best_case(length, controls, options) for length, controls in tested]
    worst = max(range(len(tests)), key=lambda place: tests[place].p_value)
    possible = is_significant(q_values([each.p_value for each in tests]), options.alpha)
    length, controls = tested[worst]
    statement = _document_support(tests[worst], length, sum(controls), options.alpha)
    if len(tests) > 1:
        statement = (
            f"The controls allow a verdict for {possible.sum():,} of {len(tests):,} documents. One "
            f"that alone is memorized needs p ≤ {options.alpha:g} / {len(tests):,}. "
            f"For the one that they support least: {statement[0].lower()}{statement[1:]}"
        )
    return Support(statement, bool(possible.any()))


def _best_case(
    length: int, controls: Sequence[int], options: CensusOptions
) -> BlockTest | PoolTest:
    """The test of a document that beats every control, in every block."""
    window = round(_CHARACTERS_PER_TOKEN * options.length)
    block = block_length(window)
    windows, blocks = _counts(length, window, options.stride, block)
    theirs = np.array([_counts(each, window, options.stride, block) for each in controls])
    windows, blocks = (min(each, options.sample or each) for each in (windows, blocks))
    if len(controls) >= controls_needed(options.alpha):
        ratio = length_ratio(length, np.array(controls), windows, theirs[:, 0])
        return PoolTest(0, len(controls), ratio)
    pooled = pooled_blocks(theirs[:, 1].tolist(), sum(controls), block)
    return BlockTest(blocks, blocks, pooled, block)


@functools.lru_cache(maxsize=4096)
def _counts(characters: int, window: int, stride: int, block: int) -> tuple[int, int]:
    """A text's windows, and its blocks that hold one."""
    start = np.arange(0, max(characters - window, 0) + 1, stride)
    return len(start), len(block_maxima(start, start + window, np.zeros(len(start)), block))


def _document_support(
    test: BlockTest | PoolTest, length: int, characters: int, alpha: float
) -> str:
    least, is_enough = shown_p(test.p_value), is_significant(test.p_value, alpha)
    if isinstance(test, PoolTest):
        statement = f"With {test.controls:,} controls, the least p-value is {least} (certified)"
        if is_enough:
            return f"{statement}, enough for α = {alpha:g}."
        return (
            f"{statement}, so nothing can be claimed: α = {alpha:g} needs "
            f"{test.controls_needed(alpha) - test.controls:,} more controls of their length, or "
            f"that each be as long as the document ({length:,} characters)."
        )

    statement = (
        f"With {characters:,} characters of control for a document of {length:,}, the least "
        f"p-value is about {least} (conditional)"
    )
    if not is_enough:
        more = max((test.characters_needed(alpha, characters) or 0) - characters, test.block_length)
        return (
            f"{statement}, so nothing can be claimed: α = {alpha:g} needs about "
            f"{rounded_up(more):,} more characters of control."
        )
    statement += (
        f". α = {alpha:g} needs a high score in {test.passing_needed(alpha):,} of the document's "
        f"{counted(test.blocks, 'block')}"
    )
    if test.passing_needed(alpha) > 1:
        one = BlockTest(1, test.blocks, test.control_blocks, test.block_length)
        more = (one.characters_needed(alpha, characters) or 0) - characters
        statement += f"; one would do with {rounded_up(more):,} more characters of control"
    return f"{statement}."
