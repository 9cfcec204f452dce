"""The line in which a command says how it read each input."""

import sys
from typing import Any

from jaxmem.core import hosts
from jaxmem.core.names import escaped
from jaxmem.core.provenance import DataRecord
from jaxmem.report.formatting import counted
from jaxmem.results.result import RunResult
from jaxmem.text.documents import path_of

_COUNTS = {
    "drawn": "drawn",
    "rows_without_target": "with no target",
    "too_short": "too short",
    "cut": "cut at the context",
}


def announce(role: str, data: DataRecord, progress: bool) -> None:
    say(f"{role}: {how_read(data)}", progress)


def announce_list(role: str, table: DataRecord | None, progress: bool) -> None:
    """For a table of exclusions or of pairs, if there is one."""
    if table:
        say(f"{role}: {_file(table)}: {counted(table['rows'], 'row')}", progress)


def announce_run(role: str, given: Any, run: RunResult, progress: bool) -> None:
    name = path_of(given) or "a result from Python"
    say(f"{role}: {name} (a finished {run.command} run): its saved scores", progress)


def say(line: str, progress: bool) -> None:
    if progress and hosts.is_first():
        print(escaped(line), file=sys.stderr)


def how_read(data: DataRecord) -> str:
    """One line, from the data's provenance."""
    line = _file(data)
    if "suffixes" in data:
        line += f" with suffixes from {_file(data['suffixes'])}"
    if "characters" in data:  # a document of a census
        dropped = sum(each["end"] - each["start"] for each in data["dropped"])
        counts = [counted(data["characters"], "character"), f"{dropped:,} left out"]
    else:
        counts = [counted(data["rows"], "row"), f"{data['empty']:,} empty"]
        counts += [f"{data.get(key):,} {words}" for key, words in _COUNTS.items() if key in data]
    return f"{line}: {', '.join(counts)}"


def _file(data: DataRecord) -> str:
    facts = [data.get("format") or "from Python"]
    if data.get("files", 0) > 1:
        facts.append(f"{data['files']:,} files")
    if columns := data.get("columns"):
        noun = "column" if len(columns) == 1 else "columns"
        facts.append(f"{noun} {' and '.join(map(repr, columns))}")
    if name := data.get("id_column"):
        facts.append(f"documents by {name!r}")
    if part := data.get("membership"):
        facts.append(f"{'members' if part['is_member'] else 'non-members'} by {part['column']!r}")
    return f"{data['path'] or data.get('name') or 'rows'} ({', '.join(facts)})"
