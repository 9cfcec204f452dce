"""The plots and the page of a `calibrate` run."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from jaxmem.options import ScoreOptions
from jaxmem.report import breakdown, plots, terminal, words
from jaxmem.report.extraction import curves_section, quoted
from jaxmem.report.page import Page, Section
from jaxmem.results.calibration import Calibration, Stratum
from jaxmem.results.groups import TOP_CONTROLS, Selection
from jaxmem.stats.conformal import ConformalTest, controls_needed
from jaxmem.stats.rates import percent


def _leading(calibration: Calibration) -> list[Stratum]:
    """The headline measures' strata, in order; within a measure, the most candidates first."""
    measures = calibration.candidates.scores.headline_measures
    strata = [each for each in calibration.strata if each.measure in measures]
    return sorted(
        strata,
        key=lambda s: (
            not len(s.test.candidates),
            measures.index(s.measure),
            -len(s.test.candidates),
        ),
    )


def plotted(calibration: Calibration) -> list[Stratum]:
    usable = (s for s in _leading(calibration) if len(s.test.candidates) and len(s.test.controls))
    return list(usable)[: plots.MOST_PANELS]


def alpha_sweep(calibration: Calibration) -> Figure:
    strata = plotted(calibration)
    model = calibration.candidates.scores.provenance["model"]["name"]
    figure, axes = plots.panels(list(map(str, strata)), model)
    for ax, stratum in zip(axes, strata, strict=True):
        sweep = stratum.test.sweep
        levels = sweep.certified_level
        ax.fill_between(levels, sweep.low, sweep.high, color=plots.CANDIDATE, alpha=0.15, lw=0)
        ax.plot(levels, sweep.calibrated_rate, color=plots.CANDIDATE, label="calibrated rate")
        ax.plot(levels, sweep.raw_rate, color=plots.INK, ls="--", lw=1, label="raw rate")
        ax.plot(levels, sweep.attained_level, color=plots.CONTROL, lw=1, label="level attained")
        ax.axvline(calibration.alpha, color=plots.INK, ls=":", lw=1, label="α chosen")
        ax.set(xscale="log", xlabel="false-positive level, α")
        ax.xaxis.set_major_formatter(lambda level, _: f"{100 * level:g}%")
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())
        plots.label_percent(ax, "share of candidates")
    return plots.add_legend(figure)


def _finding(stratum: Stratum, options: ScoreOptions) -> str:
    test = stratum.test
    if not len(test.candidates):
        return f"No candidates are left to test ({stratum})."
    if not test.rank:
        return (
            f"Nothing can be claimed ({stratum}): a false-positive level of {percent(test.alpha)} "
            f"needs {controls_needed(test.alpha):,} controls, and there are {len(test.controls):,}."
        )
    meaning = (
        "There is evidence of memorization, provided that the controls are well matched"
        if test.calibrated_rate.low > 0
        else "As a group, these texts show no more than chance would give"
    )
    controls = np.count_nonzero(test.controls > test.log_threshold)
    return (
        f"{meaning} ({stratum}). {test.raw_rate.count:,} of {len(test.candidates):,} candidates "
        f"{'were generated' if test.greedy else 'passed the threshold'}, against {controls:,} of "
        f"{len(test.controls):,} controls. Less the expected false positives, the rate is "
        f"{words.with_interval(test.calibrated_rate)}. Taken one by one, {test.memorized.sum():,} "
        f"are flagged at the {percent(test.alpha)} level, and {stratum.extractable:,} of those can "
        f"be extracted {words.within_budget(options)}."
    )


def _findings(calibration: Calibration) -> list[str]:
    first, *others = _leading(calibration)
    options, blind = calibration.candidates.scores.options, calibration.blind_baseline
    findings = [_finding(first, options)]
    if len(alike := [each for each in (first, *others) if each.measure == first.measure]) > 1:
        flagged = np.concatenate([each.test.memorized for each in alike])
        findings.append(
            f"Over all suffix lengths, {flagged.sum():,} of {len(flagged):,} are flagged."
        )
    verbatim = first.measure._replace(epsilon=0), first.lengths
    findings += [
        _finding(each, options) for each in others if (each.measure, each.lengths) == verbatim
    ]
    if notes := terminal.prompt_notes(calibration, first.measure):
        findings.append(" ".join(notes))
    return findings + [words.blind_verdict(blind)] * blind.get("distinguishable", True)


def _comparison(calibration: Calibration, stratum: Stratum) -> list[str]:
    test, blind = stratum.test, calibration.blind_baseline
    short = (
        f"{g.scores.too_short(stratum.measure.suffix):,} {g.role}s" for g in calibration.groups
    )
    removed = len(stratum.before_removals.controls) - len(test.controls)
    points = [
        f"{words.counted(len(test.controls), 'passage')} from {calibration.controls.name}, taken "
        f"to be absent from the training data. {removed:,} more were removed. "
        f"Too short to score: {' and '.join(short)}.",
        words.procedure(stratum.measure, calibration.candidates.scores.options),
    ]
    corpus = calibration.controls.scores.provenance["settings"].get("training_corpus") or {}
    if unsearched := corpus.get("controls_too_short_to_search"):
        points.append(
            f"Too short to look for in the corpus: {words.counted(unsearched, 'control')}."
        )
    if test.certified_level is None:
        points.append(
            "Some documents gave several passages, so no false-positive level is certified."
        )
    elif test.rank:
        level = percent(test.certified_level)
        points.append(
            f"An unseen text like the controls is flagged with a chance of at most {level}."
        )
    return points + [words.blind_verdict(blind)] * (not blind.get("distinguishable", True))


def _highest(heading: str, note: str, rows: Selection) -> Section:
    best = rows.highest(TOP_CONTROLS)
    shown = any(row.get("suffix_text") for row in best)
    table: list[Any] = [["id", "characters", "score", "text" * shown]]
    for row in best:
        place = "" if row["start"] is None else f"{row['start']:,}–{row['end']:,}"
        table.append([row["id"], place, words.probability(row["log_prob"]), quoted(row)])
    return Section(heading, note if best else "All of them score zero.", table=table)


def _every_test(calibration: Calibration) -> Section:
    facts = {str(each): terminal.stratum_facts(each) for each in calibration.strata}
    note = (
        "A candidate counts as memorized when it scores above the threshold τ, which the controls "
        "set. The calibrated rate is the raw rate less the level attained."
    )
    return Section("Every test", note, table=terminal.side_by_side(facts))


def _plot_sections(calibration: Calibration, model: str) -> list[Section]:
    groups = {
        str(s): (s.test.candidates, s.test.controls, s.test.log_threshold)
        for s in plotted(calibration)
    }
    if not groups:
        return []
    return [
        *breakdown.calibrated_sections(calibration, plotted(calibration)),
        curves_section(calibration.candidates.kept),
        *breakdown.rate_sections(calibration.candidates.kept),
        Section(
            "The scores of both groups",
            "Scores of zero are counted under each plot, and not drawn.",
            ("distributions", plots.score_distributions(groups, model)),
        ),
        Section(
            "The calibrated rate at other levels",
            "The band is a 95% interval, which allows for chance in both groups.",
            ("alpha_sweep", alpha_sweep(calibration)),
        ),
    ]


def _tiles(test: ConformalTest) -> list[tuple[str, str]]:
    return [
        (percent(test.calibrated_rate), "calibrated rate"),
        (percent(test.raw_rate), "of candidates are above the threshold"),
        (percent(test.attained_level), "false positives expected"),
        (words.probability(test.log_threshold), "threshold τ"),
    ]


def calibration_page(calibration: Calibration) -> Page:
    scores, first = calibration.candidates.scores, _leading(calibration)[0]
    model = scores.provenance["model"]["name"]
    sections = [
        _every_test(calibration),
        *_plot_sections(calibration, model),
        _highest("The highest-scoring controls", f"{first}. {words.REVIEW}", first.controls),
        _highest(
            "The highest-scoring candidates", "scores.parquet has them all.", first.candidates
        ),
    ]
    if removals := calibration.removals:
        rows = [list(removals[0]), *([each or "" for each in row.values()] for row in removals)]
        sections.append(Section("Removed", "The thresholds before removal are above.", table=rows))
    return Page(
        f"Has {model} memorized these texts?",
        finding=_findings(calibration),
        tiles=_tiles(first.test) if first.test.has_rates else [],
        compared_with=_comparison(calibration, first),
        limits=[
            "That every flagged text is a true finding. The level holds for each candidate; for a "
            "list of them, use the q-values in scores.parquet.",
            *words.CLAIM_LIMITS,
            *words.procedure_limits(scores.options),
        ],
        sections=sections,
        provenance={f"{g.role.title()}s": g.scores.provenance for g in calibration.groups},
    )
