"""`jaxmem report`, which is `jaxmem.reanalyse` in Python."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from jaxmem.commands.command import Command, add_help, show, unused_folder
from jaxmem.core.columns import CONTROL
from jaxmem.core.errors import JaxmemError
from jaxmem.core.fields import Changes, argument
from jaxmem.core.options import Settings
from jaxmem.core.storage import is_remote, locate
from jaxmem.results.comparison import Comparison
from jaxmem.results.opening import open_run
from jaxmem.results.result import RunResult
from jaxmem.runs.folder import read_summary, reserve
from jaxmem.study.arguments import EXCLUDE, Folder, ModelLike
from jaxmem.study.notices import announce_list, announce_run
from jaxmem.study.revision import Revision
from jaxmem.text.documents import Document
from jaxmem.text.lists import read_exclusions
from jaxmem.text.source import Data

_ANALYSIS = Settings.fields(Changes.ANALYSIS)


_ORIGINALS = ("data", "suffixes", "controls", "control_suffixes")


@dataclass
class _Flags:
    data: str = argument("The run's original data, if it has moved.")
    suffixes: str = argument("Its original file of suffixes, if that has moved.")
    controls: str = argument("Its original controls, if they have moved.")
    control_suffixes: str = argument("As suffixes, for the controls.")
    model: str = argument("The run's model, if it has moved and guarded rules need its tokenizer.")
    exclude: str = argument(EXCLUDE)
    out: str = argument("The new folder to write. By default, DIR-report-1.")


def reanalyse(
    *runs: RunResult | Folder,
    exclude: Data | None = None,
    originals: Sequence[Data | Document] = (),
    model: ModelLike | None = None,
    out: Folder | None = None,
    progress: bool = False,
    alpha: float | None = None,
    budget: float | None = None,
    confidence: float | None = None,
    group_by: str | None = None,
    rules: Literal["guarded", "published"] | None = None,
    show_text: bool = False,
) -> RunResult | Comparison:
    """Analyses finished runs again, without the weights. Several give a `Comparison`.

    An option that is None keeps the run's value. The original files are read for `show_text`, for
    a new `group_by`, and for what guarded rules need and a run lacks.

    Args:
        runs: Results, or their folders.
        exclude: A table of what to remove, in place of the run's own.
        originals: The runs' input files, if they have moved.
        model: The run's model, if it has moved and guarded rules need its tokenizer.
        out: A new folder to write.
        progress: Say how each input was read.

    Example:
        >>> scores = jaxmem.score("EleutherAI/pythia-70m", "candidates.jsonl", prefix=16, suffix=8)
        >>> again = jaxmem.reanalyse(scores, budget=100, out="within-100")
        >>> again.options.budget
        100.0
    """
    keywords = locals() | {"show_text": bool(show_text)}
    given = {name: keywords[name] for name in _ANALYSIS if keywords[name] is not None}
    if not runs:
        raise JaxmemError("name at least one run")
    checked = Settings.of(given).settings()
    exclusions = None if exclude is None else read_exclusions(exclude)
    revision = Revision({name: checked[name] for name in given}, exclusions, originals, model)
    with contextlib.nullcontext() if out is None else reserve(out) as folder:
        opened = {}
        for number, run in enumerate(runs, 1):
            name = f"run {number}" if isinstance(run, RunResult) else os.fspath(run)
            if name in opened:
                name += f" ({number})"
            opened[name] = run if isinstance(run, RunResult) else open_run(run)
            announce_run("run", run, opened[name], progress)
        if exclusions is not None:
            announce_list("exclude", exclusions.described, progress)
        revision.check_inputs(list(opened.values()))
        revised = {name: revision.of(run) for name, run in opened.items()}
        result = Comparison(revised) if len(revised) > 1 else revised[name]
        if folder:
            result.write(folder)
        return result


add_help(reanalyse, _ANALYSIS.values())


def _report(*runs: str, out: str = "", **given: Any) -> None:
    originals = {name: given.pop(name) for name in _ORIGINALS if name in given}
    if originals.keys() & {"controls", "control_suffixes"} and not any(map(_has_controls, runs)):
        raise JaxmemError(
            "--controls names a run's own controls, and this run has none; "
            "to test a run against controls, give it to calibrate or census as --data"
        )
    first = runs[0].rstrip("/") if is_remote(runs[0]) else locate(runs[0]).resolve()
    out = out or unused_folder(f"{first}-report")
    show(reanalyse(*runs, originals=list(originals.values()), out=out, progress=True, **given), out)


def _has_controls(run: str) -> bool:
    return any(group["role"] == CONTROL for group in read_summary(locate(run)).get("groups", ()))


COMMAND = Command(
    _report,
    "Analyse finished runs again, or compare them, without the model. Flags that are left out "
    "keep the run's values. --show_text, a new --group_by and --rules=guarded read the "
    "run's original files.",
    [*dataclasses.fields(_Flags), *_ANALYSIS.values()],
    positional="DIR [DIR ...]",
    uses_model=False,
)
