"""The launcher's commands: the flags that each takes, and its one call to the API."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import jaxmem
from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError
from jaxmem.core.names import escaped
from jaxmem.core.options import (
    ANALYSIS_OPTIONS,
    CalibrateOptions,
    CensusOptions,
    ScoreOptions,
    option,
)
from jaxmem.core.run_files import REPORT
from jaxmem.core.storage import is_remote, is_taken, locate
from jaxmem.training.options import PlantOptions

_TEXTS = (
    "The texts: a table (JSON, JSONL, CSV, TSV, Excel, Parquet, Arrow or .npy), a document (text, "
    "PDF, DOCX, HTML or EPUB), or a folder or glob of either. A census takes documents."
)


@dataclass(frozen=True)
class Command:
    run: Callable[..., None]
    summary: str
    fields: list[dataclasses.Field]
    required: tuple[str, ...] = ()
    positional: str = ""
    uses_model: bool = True
    passed_on: tuple[str, ...] = ()  # how the flags start that `run` gets as they were typed


@dataclass(frozen=True)
class _Inputs:
    """The arguments that the API takes besides its options."""

    model: str | None = option(
        None, "A name on the Hugging Face hub, or a folder, perhaps in a bucket."
    )
    revision: str | None = option(None, "A branch, tag or commit on the hub, such as step1000.")
    data: str | None = option(None, _TEXTS)
    suffixes: str | None = option(
        None, "A file of suffixes, one for each row of the data, which then holds the prefixes."
    )
    controls: str | None = option(
        None,
        "Like the data, but unseen. Either may be a finished run. For a census, a folder or glob "
        "is a pool of controls.",
    )
    control_suffixes: str | None = option(None, "As suffixes, for the controls.")
    pairs: str | None = option(None, "A table of documents, with the columns data and controls.")
    exclude: str | None = option(None, "A table of what to remove: id, or start and end; reason.")
    training_corpus: str | None = option(
        None,
        "Counts each suffix's repetitions in these texts, and removes the controls that they "
        "contain.",
    )
    out: str | None = option(None, "The folder to write. An unfinished run there is resumed.")


@dataclass(frozen=True)
class _SweepInputs:
    config: str | None = option(None, "A file with get_config(). By default, three small Pythias.")
    out: str | None = option(None, "The folder to write, in place of the config's.")
    dry_run: bool = option(False, "Print the plan and its memory needs. No weights are fetched.")


@dataclass(frozen=True)
class _ReportInputs:
    data: str | None = option(None, "The run's original data, if it has moved.")
    suffixes: str | None = option(None, "Its original file of suffixes, if that has moved.")
    controls: str | None = option(None, "Its original controls, if they have moved.")
    control_suffixes: str | None = option(None, "As suffixes, for the controls.")
    model: str | None = option(
        None, "The run's model, if it has moved and guarded rules need its tokenizer."
    )
    out: str | None = option(None, "The new folder to write. By default, DIR-report-1.")


def _fields(kind: type, names: Sequence[str] = ()) -> list[dataclasses.Field]:
    return [field for field in dataclasses.fields(kind) if field.name in names or not names]


def _show(result: Any) -> None:
    if hosts.is_first():
        print(result, flush=True)  # a failure on several hosts skips the flush at exit


def _announce(result: Any, out: str) -> None:
    _show(f"{result}\n\nThe report is {escaped(str(locate(out) / REPORT))}")


def _unused_folder(stem: str) -> str:
    names = (f"{stem}-{number}" for number in itertools.count(1))
    return hosts.on_first(lambda: next(name for name in names if not is_taken(locate(name))))


def _scoring(command: str) -> Callable[..., None]:
    def run(out: str, model: str | None = None, **given: Any) -> None:
        _announce(getattr(jaxmem, command)(model, out=out, progress=hosts.is_first(), **given), out)

    return run


def _demo(**given: Any) -> None:
    def embedded(name: str) -> Any:
        return jaxmem.Document(
            name, resources.files("jaxmem").joinpath("data", name).read_text("utf-8")
        )

    defaults = {"model": "EleutherAI/pythia-160m", "stride": 20, "show_text": True}
    documents = {
        "data": embedded("apache-2.0.txt"),
        "controls": embedded("model-written-licence.txt"),
    }
    _scoring("census")(**defaults | documents | {"out": _unused_folder("runs/demo")} | given)


def _report(*runs: str, out: str = "", **given: Any) -> None:
    names = ("data", "suffixes", "controls", "control_suffixes")
    originals = {name: given.pop(name) for name in names if name in given}
    if originals.keys() & {"controls", "control_suffixes"} and not any(map(_has_controls, runs)):
        raise JaxmemError(
            "--controls names a run's own controls, and this run has none; "
            "to test a run against controls, give it to calibrate or census as --data"
        )
    first = runs[0].rstrip("/") if is_remote(runs[0]) else locate(runs[0]).resolve()
    out = out or _unused_folder(f"{first}-report")
    files = list(originals.values())
    _announce(jaxmem.reanalyse(*runs, originals=files, out=out, progress=True, **given), out)


def _has_controls(run: str) -> bool:
    from jaxmem.runs.folder import read_summary
    from jaxmem.text.lists import CONTROL

    return any(group["role"] == CONTROL for group in read_summary(locate(run)).get("groups", ()))


def _plant(model: str, **given: Any) -> None:
    _show(jaxmem.plant(model, progress=True, **given))


def _sweep(*arguments: str, config: str | None = None, **given: Any) -> None:
    from jaxmem.sweeps.config import parse_overrides

    result = jaxmem.sweep(config, parse_overrides(arguments), progress=True, **given)
    if isinstance(result, jaxmem.Sweep):
        _announce(result, str(result.out))
        if result.failures:
            raise JaxmemError(f"{len(result.failures)} of {len(result.outcomes)} cells failed")
    else:
        _show(result)


_BASIC = ("model", "revision", "data", "out")
_CONTROLLED = ("controls", "exclude", "training_corpus")
COMMANDS = {
    "score": Command(
        _scoring("score"),
        "Score texts, and report their (n, p)-discoverable extraction rates.",
        _fields(_Inputs, (*_BASIC, "suffixes", "training_corpus")) + _fields(ScoreOptions),
        required=("model", "data", "out"),
    ),
    "calibrate": Command(
        _scoring("calibrate"),
        "Test texts against matched ones that the model never saw.",
        _fields(_Inputs, (*_BASIC, *_CONTROLLED, "suffixes", "control_suffixes"))
        + _fields(CalibrateOptions),
        required=("data", "controls", "out"),
    ),
    "census": Command(
        _scoring("census"),
        "Find how much of a document, or of each in a folder, is memorized, against a control.",
        _fields(_Inputs, (*_BASIC, *_CONTROLLED, "pairs")) + _fields(CensusOptions),
        required=("out",),
    ),
    "plant": Command(
        _plant,
        "Fine-tune a model on a random part of the texts, to see what it then leaks.",
        _fields(_Inputs, (*_BASIC, "suffixes")) + _fields(PlantOptions),
        required=("model", "data", "out"),
    ),
    "sweep": Command(
        _sweep,
        "Run a grid of models, data sets and procedures. A flag such as --config.data.NAME=PATH, "
        "--config.models=M or --config.options.sample=N overrides a field of the config. "
        "--rules sets those of every calibrate and census cell.",
        _fields(_SweepInputs) + _fields(CalibrateOptions, ("rules",)),
        passed_on=("--config.", "--noconfig."),
    ),
    "report": Command(
        _report,
        "Analyse finished runs again, or compare them, without the model. Flags that are left out "
        "keep the run's values. --show_text, a new --group_by and --rules=guarded read the "
        "run's original files.",
        _fields(_ReportInputs)
        + _fields(_Inputs, ("exclude",))
        + _fields(CalibrateOptions, ANALYSIS_OPTIONS),
        positional="DIR [DIR ...]",
        uses_model=False,
    ),
    "demo": Command(
        _demo,
        "Take a census of the Apache-2.0 licence in Pythia-160m, against a model-written licence.",
        _fields(_Inputs, ("model", "revision", "out")) + _fields(CensusOptions),
    ),
}
