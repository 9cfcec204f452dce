"""The plots and the page of a `calibrate` run."""

from typing import Any

from matplotlib import ticker
from matplotlib.figure import Figure

from jaxmem.report import plots, terminal, words
from jaxmem.report.extraction import curves_section, quoted
from jaxmem.report.page import Page, Section
from jaxmem.results.calibration import TOP_CONTROLS, Calibration, Stratum
from jaxmem.results.groups import Selection
from jaxmem.stats.conformal import controls_needed
from jaxmem.stats.rates import percent


def _plotted(calibration: Calibration) -> list[Stratum]:
    usable = [s for s in calibration.strata if len(s.test.candidates) and len(s.test.controls)]
    return ([s for s in usable if not s.measure.greedy] or usable)[: plots.MOST_PANELS]


def alpha_sweep(calibration: Calibration) -> Figure:
    strata = _plotted(calibration)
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


def _finding(stratum: Stratum, calibration: Calibration) -> str:
    test, options = stratum.test, calibration.candidates.scores.options
    if not test.rank:
        return (
            f"Nothing can be claimed ({stratum}): a false-positive level of {percent(test.alpha)} "
            f"needs {controls_needed(test.alpha):,} controls, and there are {len(test.controls):,}."
        )
    rate = test.calibrated_rate
    meaning = (
        "That is evidence of memorization"
        if rate.low > 0
        else "That is within what chance would give"
    )
    return (
        f"{test.memorized.sum():,} of {words.counted(len(test.candidates), 'candidate')} "
        f"score higher than unseen text does ({stratum}), and {stratum.extractable:,} of them "
        "can be extracted "
        f"{words.within_budget(options)}. Less the expected false positives, the rate is "
        f"{words.with_interval(rate)}. {meaning}, if the controls are well matched."
    )


def _highest(heading: str, note: str, rows: Selection) -> Section:
    best = rows.highest(TOP_CONTROLS)
    shown = any(row.get("suffix_text") for row in best)
    table: list[Any] = [["id", "characters", "score", "text" * shown]]
    for row in best:
        place = "" if row["start"] is None else f"{row['start']:,}–{row['end']:,}"
        table.append([row["id"], place, words.probability(row["log_prob"]), quoted(row)])
    return Section(heading, note if best else "All of them score zero.", table=table)


def calibration_page(calibration: Calibration) -> Page:
    scores, blind = calibration.candidates.scores, calibration.blind_baseline
    model, plotted = scores.provenance["model"]["name"], _plotted(calibration)
    leading = plotted or calibration.strata
    first = max(leading, key=lambda s: (s.measure == leading[0].measure, len(s.test.candidates)))
    beside = [
        s
        for s in plotted
        if s.measure.epsilon != first.measure.epsilon and s.lengths == first.lengths
    ]
    test, facts = first.test, [terminal.stratum_facts(each) for each in calibration.strata]
    names = max(map(list, facts), key=len)
    sections = [
        Section(
            "Every test",
            "A candidate counts as memorized when it scores above the threshold τ, which the "
            "controls set. The calibrated rate is the raw rate less the level attained.",
            table=[
                ["measure", *names],
                *(
                    [str(s), *(f.get(n, "") for n in names)]
                    for s, f in zip(calibration.strata, facts, strict=True)
                ),
            ],
        ),
        curves_section(scores),
    ]
    if plotted:
        groups = {
            str(s): (s.test.candidates, s.test.controls, s.test.log_threshold) for s in plotted
        }
        sections += [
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
    review = (
        f"These set the threshold ({first}). Check whether they quote older text: that is a reason "
        "to remove one, and a high score alone is not."
    )
    sections += [
        _highest("The highest-scoring controls", review, first.controls),
        _highest(
            "The highest-scoring candidates",
            "scores.parquet has a verdict for each.",
            first.candidates,
        ),
    ]
    if removals := calibration.removals:
        rows = [list(removals[0]), *(list(each.values()) for each in removals)]
        sections.append(
            Section("Removed", "The thresholds before removal are given above.", table=rows)
        )

    guarantee = (
        "An unseen text that is like the controls is flagged with a chance of at most "
        f"{percent(test.certified_level)}."
        if test.certified_level is not None
        else "Some documents gave several passages, so the false-positive level is not certified."
    )
    return Page(
        f"Has {model} memorized these texts?",
        finding=[_finding(each, calibration) for each in [first, *beside[:1]]]
        + [words.blind_verdict(blind)] * blind.get("distinguishable", True),
        tiles=[
            (percent(test.calibrated_rate), "calibrated rate"),
            (percent(test.raw_rate), "of candidates are above the threshold"),
            (percent(test.attained_level), "false positives expected"),
            (words.probability(test.log_threshold), "threshold τ"),
        ]
        if test.has_rates
        else [],
        compared_with=[
            f"{words.counted(len(test.controls), 'passage')} from {calibration.controls.name}, "
            f"taken to be absent from the training data ({len(removals):,} removed).",
            words.procedure(first.measure, scores.options),
            *[guarantee] * bool(test.rank),
            *[words.blind_verdict(blind)] * (not blind.get("distinguishable", True)),
        ],
        limits=[
            "That the other texts were not memorized or trained on. “No claim” is not a clearance.",
            "That every flagged text is a true finding. The level holds for each candidate; for a "
            "list of them, use the q-values in scores.parquet.",
            "Where the model met a text. It may have seen a copy or a quotation.",
            *words.procedure_limits(scores.options),
        ],
        sections=sections,
        provenance={f"{g.role.title()}s": g.scores.provenance for g in calibration.groups},
    )
