"""The page of a sweep."""

from jaxmem.core.run_files import TABLE
from jaxmem.report.formatting import counted
from jaxmem.report.page import MOST_ROWS, Page, Section
from jaxmem.report.statements import below_controls
from jaxmem.report.sweep.plots import panels_of, plot_sections
from jaxmem.report.sweep.text import legend, shown_rows
from jaxmem.results.summary import Headline, RocHeadline
from jaxmem.results.sweep import Outcome, Sweep
from jaxmem.stats.rates import percent

_MOST_FINDINGS = 4


def _finding(title: str, entries: list[tuple[Outcome, Headline]]) -> str:
    name = entries[0][1].shares[0]
    ranked = sorted((getattr(line, name), str(outcome.cell.model)) for outcome, line in entries)
    (least, bottom), (most, top) = ranked[0], ranked[-1]
    bound = "at least " if entries[0][1].is_lower_bound else ""
    low, high = (bound + percent(each) for each in (least, most))
    span = f"goes from {low} in {bottom} to {high} in {top}"
    where = f"in {top}" if len(ranked) == 1 else f"in all {len(ranked)} models"
    stated = span if least < most else f"is {high} {where}"
    finding = f"The {name.replace('_', ' ')} {stated} ({title})."
    highest = next(line for outcome, line in entries if str(outcome.cell.model) == top)
    if verdict := highest.verdict:
        finding += f" The verdict in {top} is “{verdict}”."
    return finding


def _below_controls(outcomes: list[Outcome]) -> list[str]:
    aucs = {
        f"{each.cell}, {line.label}": line.auc
        for each in outcomes
        for line in each.lines
        if isinstance(line, RocHeadline) and line.is_below_controls and line.auc is not None
    }
    return [below_controls(dict(list(aucs.items())[:_MOST_FINDINGS]))] if aucs else []


def page(sweep: Sweep) -> Page:
    done = [each for each in sweep.outcomes if each.provenance]
    findings = [_finding(*panel) for panel in list(panels_of(done).items())[:_MOST_FINDINGS]]
    findings += _below_controls(done)
    header, *rows = shown_rows(sweep.outcomes)
    sections = plot_sections(done) + [
        Section(
            "Every cell, continued" if start else "Every cell",
            "" if start else f"{TABLE} has these rows, with every interval and each run's folder.",
            table=[header, *rows[start : start + MOST_ROWS]],
        )
        for start in range(0, len(rows), MOST_ROWS)
    ]
    if sweep.failures:
        failed = f"{counted(len(sweep.failures), 'cell')} of {len(sweep.outcomes):,} failed."
        findings.append(failed)
        table = [["cell", "error"], *map(list, list(sweep.failures.items())[:MOST_ROWS])]
        sections.append(Section("Failures", f"{failed} {TABLE} lists them all.", table=table))
    models = {each.cell.model for each in sweep.outcomes}
    return Page(
        f"A sweep of {counted(len(models), 'model')}",
        finding=[*findings, *sweep.warnings] or ["No cell has enough controls for a claim."],
        compared_with=legend(done),
        limits=[
            "Whether two models truly differ: jaxmem report on their folders gives a paired test.",
            "More than each run shows alone: see its own report for its controls and limits.",
        ],
        sections=sections,
        provenance={str(each.cell): each.provenance for each in done if each.provenance},
    )
