"""The page of a `calibrate` run."""

from typing import Any

from jaxmem.core.columns import KIND
from jaxmem.core.names import without_folders
from jaxmem.metrics import EXTRACTION, REFERENCE
from jaxmem.report.calibration.curves import CURVES_NOTE, below_statement, group_auc_rows, roc_rows
from jaxmem.report.calibration.plots import (
    alpha_sweep,
    calibrated_by_group,
    distributions,
    plotted,
    roc_curves,
    with_group_rates,
)
from jaxmem.report.calibration.text import (
    claims,
    cut_counts,
    finding,
    group_test_rows,
    length_rows,
    other_test_rows,
    overall_facts,
    prompt_notes,
    row_counts,
    too_short,
)
from jaxmem.report.formatting import counted, fact_table, shown_score, stacked
from jaxmem.report.page import Page, Section
from jaxmem.report.score.page import curves_section, quoted, rate_sections
from jaxmem.report.score.text import part_name
from jaxmem.report.statements import (
    CLAIM_LIMITS,
    REFERENCE_LIMIT,
    REVIEW,
    RULES,
    blind_verdict,
    procedure_limits,
    verdicts_by,
    what_is_scored,
)
from jaxmem.results.calibration import Calibration
from jaxmem.results.groups import TOP_CONTROLS, Selection
from jaxmem.results.overall import Overall
from jaxmem.stats.conformal import ConformalTest
from jaxmem.stats.rates import number, percent


def _findings(calibration: Calibration) -> list[str]:
    first, *others = calibration.leading()
    findings, blind = [finding(first)], calibration.blind_baseline
    if first.test.can_claim and first.test.has_rates:
        findings.append(claims(first.strata))
    findings += [finding(o) for o in others if o.measure == first.measure._replace(epsilon=0)]
    if first.metric == REFERENCE:
        findings.append(REFERENCE_LIMIT)
    if below := below_statement(calibration):
        findings.append(below)
    if notes := prompt_notes(calibration, first.measure):
        findings.append(" ".join(notes))
    if blind.get("distinguishable", True):
        findings.append(blind_verdict(blind, calibration.rules))
    return findings


def _comparison(calibration: Calibration, overall: Overall) -> list[str]:
    test, blind = overall.test, calibration.blind_baseline
    short = too_short(calibration, overall.measure.suffix)
    removed = sum(len(s.before_removals.controls) for s in overall.strata) - len(test.controls)
    points = [
        f"{counted(len(test.controls), 'passage')} from {calibration.controls.title}, taken "
        f"to be absent from the training data. {removed:,} more were removed. "
        f"Too short to score: {' and '.join(short)}.",
        *cut_counts(calibration),
        f"{RULES[calibration.command][calibration.rules]} {row_counts(overall.strata)}",
        what_is_scored(overall.measure, calibration.candidates.scores.options, overall.metric),
    ]
    if decided := verdicts_by(calibration.metrics):
        points.append(decided)
    corpus = calibration.controls.scores.provenance["settings"].get("training_corpus") or {}
    if unsearched := corpus.get("controls_too_short_to_search"):
        points.append(f"Too short to look for in the corpus: {counted(unsearched, 'control')}.")
    uncertified = "so no false-positive level is certified"
    if test.by_document:
        points.append(f"Some documents gave several passages, {uncertified}.")
    elif overall.strata[0].is_unchecked:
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
    deciding = [each for each in calibration.overall if each.decides]
    facts = {str(each): overall_facts(each) for each in deciding}
    note = (
        "A candidate counts as memorized when it scores above the threshold τ, which the controls "
        "set. The calibrated rate is the raw rate less the level attained."
    )
    sections = [Section("Every test", note, table=fact_table(facts))]
    if by_length := {str(each): length_rows(each) for each in deciding if each.is_pooled}:
        note = "Each candidate is compared with the controls of like length."
        sections.append(Section("By length", note, table=stacked(by_length)))
    if len(others := other_test_rows(calibration)) > 1:
        sections.append(Section("The other scores", table=others))
    return sections


def _group_sections(calibration: Calibration) -> list[Section]:
    if not (results := with_group_rates(calibration)):
        return []
    name = part_name("group", calibration.candidates.scores.options)
    against = "all the controls, so those must be a fair match for each group"
    if calibration.candidates.scores.grouping.column == KIND:
        against = "the controls of its own kind"
    note = f"Each group of candidates is tested against {against}. Lines are 95% intervals."
    figure = "calibrated_by_group", calibrated_by_group(calibration)
    table = stacked({str(each): group_test_rows(each, name) for each in results})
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
    if calibration.metrics[0] != EXTRACTION:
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


def _tiles(calibration: Calibration, overall: Overall) -> list[tuple[str, str]]:
    meanings = {
        "calibrated_rate": "calibrated rate",
        "raw_rate": "of candidates are above the threshold",
        "attained_level": "false positives expected",
    }
    shares = overall.headline().figures(list(meanings))
    tiles = [(percent(share), meanings[name]) for name, share in shares.items()]
    if tiles and isinstance(test := overall.test, ConformalTest):
        tiles.append((shown_score(test.log_threshold, overall.metric), "threshold τ"))
    if (separation := calibration.separation_of(overall)) and separation.roc:
        tiles.append((number(separation.roc.auc), "AUC"))
    return tiles


def page(calibration: Calibration) -> Page:
    scores, first = calibration.candidates.scores, calibration.leading()[0]
    candidates, controls = first.rows
    sections = [
        *_test_sections(calibration),
        *_plot_sections(calibration),
        _highest("The highest-scoring controls", f"{first}. {REVIEW}", controls, first.metric),
        _highest(
            "The highest-scoring candidates",
            "scores.parquet has them all.",
            candidates,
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
