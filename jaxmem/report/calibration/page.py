"""The page of a `calibrate` run."""

from typing import Any

from jaxmem.core.columns import KIND
from jaxmem.core.names import without_folders
from jaxmem.report.calibration.curves import CURVES_NOTE, below_statement, group_auc_rows, roc_rows
from jaxmem.report.calibration.plots import (
    alpha_sweep,
    calibrated_by_group,
    distributions,
    plotted,
    roc_curves,
)
from jaxmem.report.calibration.text import (
    all_lengths,
    claims,
    cut_counts,
    finding,
    group_test_rows,
    other_test_rows,
    prompt_notes,
    row_counts,
    stratum_facts,
    too_short,
)
from jaxmem.report.formatting import counted, fact_table, shown_score, stacked
from jaxmem.report.page import Page, Section
from jaxmem.report.score.page import curves_section, quoted, rate_sections
from jaxmem.report.score.text import part_name
from jaxmem.report.statements import (
    CLAIM_LIMITS,
    REVIEW,
    RULES,
    blind_verdict,
    procedure_limits,
    verdicts_by,
    what_is_scored,
)
from jaxmem.results.calibration import Calibration
from jaxmem.results.groups import TOP_CONTROLS, Selection
from jaxmem.results.strata import Stratum
from jaxmem.stats.rates import number, percent


def _findings(calibration: Calibration) -> list[str]:
    first, *others = calibration.leading
    findings, blind = (
        [f"{finding(first)} {all_lengths(calibration)}".strip()],
        calibration.blind_baseline,
    )
    if any(each.test.rank and each.test.has_rates for each in first.siblings):
        findings.append(claims(first.siblings))
    verbatim = first.measure._replace(epsilon=0), first.lengths
    findings += [finding(each) for each in others if (each.measure, each.lengths) == verbatim]
    if below := below_statement(calibration):
        findings.append(below)
    if notes := prompt_notes(calibration, first.measure):
        findings.append(" ".join(notes))
    if blind.get("distinguishable", True):
        findings.append(blind_verdict(blind, calibration.rules))
    return findings


def _comparison(calibration: Calibration, stratum: Stratum) -> list[str]:
    test, blind = stratum.test, calibration.blind_baseline
    short = too_short(calibration, stratum.measure.suffix)
    removed = len(stratum.before_removals.controls) - len(test.controls)
    points = [
        f"{counted(len(test.controls), 'passage')} from {calibration.controls.title}, taken "
        f"to be absent from the training data. {removed:,} more were removed. "
        f"Too short to score: {' and '.join(short)}.",
        *cut_counts(calibration),
        f"{RULES[calibration.command][calibration.rules]} {row_counts(stratum.siblings)}",
        what_is_scored(stratum.measure, calibration.candidates.scores.options, stratum.metric),
    ]
    if decided := verdicts_by(calibration.metrics):
        points.append(decided)
    corpus = calibration.controls.scores.provenance["settings"].get("training_corpus") or {}
    if unsearched := corpus.get("controls_too_short_to_search"):
        points.append(f"Too short to look for in the corpus: {counted(unsearched, 'control')}.")
    uncertified = "so no false-positive level is certified"
    if test.by_document:
        points.append(f"Some documents gave several passages, {uncertified}.")
    elif test.unchecked:
        points.append(f"The groups could not be compared, {uncertified}.")
    elif test.certified_level:
        chance = f"a chance of at most {percent(test.certified_level)}"
        points.append(f"An unseen text like the controls is flagged with {chance}.")
    if not blind.get("distinguishable", True):
        points.append(blind_verdict(blind, calibration.rules))
    return points


def _highest(heading: str, note: str, rows: Selection, metric: str) -> Section:
    best = rows.highest(TOP_CONTROLS)
    shown = any(row.get("suffix_text") for row in best)
    table: list[Any] = [["id", "characters", "score", "text" if shown else ""]]
    for row in best:
        place = "" if row["start"] is None else f"{row['start']:,}–{row['end']:,}"
        table.append([row["id"], place, shown_score(row["log_prob"], metric), quoted(row)])
    return Section(heading, note if best else "All of them score zero.", table=table)


def _test_sections(calibration: Calibration) -> list[Section]:
    facts = {str(each): stratum_facts(each) for each in calibration.strata if each.decides}
    note = (
        "A candidate counts as memorized when it scores above the threshold τ, which the controls "
        "set. The calibrated rate is the raw rate less the level attained."
    )
    sections = [Section("Every test", note, table=fact_table(facts))]
    if len(others := other_test_rows(calibration)) > 1:
        sections.append(Section("The other scores", table=others))
    return sections


def _group_sections(calibration: Calibration) -> list[Section]:
    if not (strata := [each for each in plotted(calibration) if each.has_group_rates]):
        return []
    name = part_name("group", calibration.candidates.scores.options)
    against = "all the controls, so those must be a fair match for each group"
    if calibration.candidates.scores.grouping.column == KIND:
        against = "the controls of its own kind"
    note = f"Each group of candidates is tested against {against}. Lines are 95% intervals."
    figure = "calibrated_by_group", calibrated_by_group(calibration)
    table = stacked({str(each): group_test_rows(each, name) for each in strata})
    return [Section(f"The calibrated rate by {name}", note, figure, table)]


def _roc_sections(calibration: Calibration) -> list[Section]:
    note = CURVES_NOTE
    if "roc" in calibration.blind_baseline:
        note += " The blind baseline never sees the model: a score shows only what it adds to that."
    figure = "roc", roc_curves(calibration)
    sections = [Section("ROC curves", note, figure, roc_rows(calibration))]
    if len(by_group := group_auc_rows(calibration)) > 1:
        name = part_name("group", calibration.candidates.scores.options)
        sections.append(Section(f"AUC by {name}", table=by_group))
    return sections


def _plot_sections(calibration: Calibration) -> list[Section]:
    if not plotted(calibration):
        return []
    left_out = "Scores of zero are counted under each plot, and not drawn."
    if not calibration.leading[0].is_extraction:
        left_out = "Guarded rules give repetitive rows the lowest score, which is not drawn."
    return [
        *_roc_sections(calibration),
        *_group_sections(calibration),
        curves_section(calibration.candidates.kept),
        *rate_sections(calibration.candidates.kept),
        Section(
            "The scores of both groups",
            left_out,
            ("distributions", distributions(calibration)),
        ),
        Section(
            "The calibrated rate at other levels",
            "The band is a 95% interval, which allows for chance in both groups.",
            ("alpha_sweep", alpha_sweep(calibration)),
        ),
    ]


def _tiles(calibration: Calibration, stratum: Stratum) -> list[tuple[str, str]]:
    meanings = {
        "calibrated_rate": "calibrated rate",
        "raw_rate": "of candidates are above the threshold",
        "attained_level": "false positives expected",
    }
    shares = stratum.headline().figures(list(meanings))
    tiles = [(percent(share), meanings[name]) for name, share in shares.items()]
    if tiles:
        tiles.append((shown_score(stratum.test.log_threshold, stratum.metric), "threshold τ"))
    if roc := calibration.separation_of(stratum).roc:
        tiles.append((number(roc.auc), "AUC over all lengths" if stratum.siblings[1:] else "AUC"))
    return tiles


def page(calibration: Calibration) -> Page:
    scores, first = calibration.candidates.scores, calibration.leading[0]
    sections = [
        *_test_sections(calibration),
        *_plot_sections(calibration),
        _highest(
            "The highest-scoring controls", f"{first}. {REVIEW}", first.controls, first.metric
        ),
        _highest(
            "The highest-scoring candidates",
            "scores.parquet has them all.",
            first.candidates,
            first.metric,
        ),
    ]
    if removals := calibration.removals:
        listed = ([r["group"], r["id"] or "", without_folders(r["reason"])] for r in removals)
        rows = [["group", "id", "reason"], *listed]
        sections.append(Section("Removed", "The thresholds before removal are above.", table=rows))
    return Page(
        f"Has {scores.model_name} memorized these texts?",
        finding=_findings(calibration),
        tiles=_tiles(calibration, first),
        compared_with=_comparison(calibration, first),
        limits=[
            "That every flagged text is a true finding. The level holds for each candidate; for a "
            "list of them, use the q-values in scores.parquet.",
            *CLAIM_LIMITS,
            *procedure_limits(scores.options),
        ],
        sections=sections,
        provenance={f"{g.role.title()}s": g.scores.provenance for g in calibration.groups},
    )
