"""The launcher: flags, then one call to the API."""

import dataclasses
import io
import itertools
import logging
import os
import sys
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import jaxmem
from jaxmem import flags
from jaxmem.errors import JaxmemError
from jaxmem.options import ANALYSIS_OPTIONS, CalibrateOptions, CensusOptions, ScoreOptions, option
from jaxmem.storage import cache_folder

_TABLES = "JSONL, Parquet, CSV, TSV, a .npy of token ids, or a folder or glob of text files"


@dataclass(frozen=True)
class _Inputs:
    """The arguments that the API takes besides its options."""

    model: str | None = option(None, "A name on the Hugging Face hub, or a folder.")
    revision: str | None = option(None, "A branch, tag or commit on the hub, such as step1000.")
    data: str | None = option(None, f"The texts: {_TABLES}. For a census: a text or an EPUB.")
    controls: str | None = option(None, "Like the data, but unseen. Either may be a finished run.")
    pairs: str | None = option(None, "A table of documents, with the columns data and controls.")
    exclude: str | None = option(None, "A table of what to remove: id, or start and end; reason.")
    training_corpus: str | None = option(None, "Removes the controls that these texts contain.")
    out: str | None = option(None, "The folder to write. An existing run is never replaced.")


def _fields(kind: type, names: Sequence[str] = ()) -> list[dataclasses.Field]:
    return [field for field in dataclasses.fields(kind) if field.name in names or not names]


def _announce(result: Any, out: str) -> None:
    print(f"{result}\n\nThe report is {Path(out, 'report.html')}")


def _unused_folder(stem: str) -> str:
    return next(name for n in itertools.count(1) if not Path(name := f"{stem}-{n}").exists())


def _scoring(command: str) -> Callable[..., None]:
    def run(out: str, model: str | None = None, **given: Any) -> None:
        _enable_compilation_cache()
        _announce(getattr(jaxmem, command)(model, out=out, progress=True, **given), out)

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


def _report(*runs: str, data: str = "", controls: str = "", out: str = "", **given: Any) -> None:
    out = out or _unused_folder(f"{Path(runs[0]).resolve()}-report")
    originals = [name for name in (data, controls) if name]
    _announce(jaxmem.reanalyse(*runs, originals=originals, out=out, **given), out)


@dataclass(frozen=True)
class _Command:
    run: Callable[..., None]
    summary: str
    fields: list[dataclasses.Field]
    required: tuple[str, ...] = ()
    positional: str = ""


_BASIC = ("model", "revision", "data", "out")
_COMMANDS = {
    "score": _Command(
        _scoring("score"),
        "Score texts, and report their (n, p)-discoverable extraction rates.",
        _fields(_Inputs, _BASIC) + _fields(ScoreOptions),
        required=("model", "data", "out"),
    ),
    "calibrate": _Command(
        _scoring("calibrate"),
        "Test texts against matched ones that the model never saw.",
        _fields(_Inputs, (*_BASIC, "controls", "exclude", "training_corpus"))
        + _fields(CalibrateOptions),
        required=("data", "controls", "out"),
    ),
    "census": _Command(
        _scoring("census"),
        "Find how much of a document is memorized, against a control document.",
        _fields(_Inputs) + _fields(CensusOptions),
        required=("out",),
    ),
    "report": _Command(
        _report,
        "Analyse finished runs again, or compare them, without the model. Flags that are left out "
        "keep the run's values. With --show_text, --data and --controls name moved files.",
        _fields(_Inputs, ("data", "controls", "exclude", "out"))
        + _fields(CalibrateOptions, ANALYSIS_OPTIONS),
        positional="DIR [DIR ...]",
    ),
    "demo": _Command(
        _demo,
        "Take a census of the Apache-2.0 licence in Pythia-160m, against a model-written licence.",
        _fields(_Inputs, ("model", "revision", "out")) + _fields(CensusOptions),
    ),
}


def _enable_compilation_cache() -> None:
    """Keeps compiled programs in the user's own cache, unless JAX has been given another."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("xla")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _dispatch(arguments: Sequence[str]) -> None:
    name, *rest = arguments or ["--help"]
    if name == "--version":
        return print(metadata.version("jaxmem"))
    if name in ("-h", "--help", "help"):
        listed = (
            f"  {n:<10} {each.summary.split('. ')[0].rstrip('.')}." for n, each in _COMMANDS.items()
        )
        return print("usage: jaxmem COMMAND [--help] [flags]\n", *listed, sep="\n")
    if name not in _COMMANDS:
        raise JaxmemError(f"there is no command {name!r}; try {', '.join(_COMMANDS)}")

    command = _COMMANDS[name]
    if {"-h", "--help"} & set(rest):
        needed = command.positional or " ".join(f"--{flag}=..." for flag in command.required)
        usage = f"usage: jaxmem {name} {needed} [flags]"
        return print(
            usage, textwrap.fill(command.summary, 94), flags.describe(command.fields), sep="\n\n"
        )
    given, positional = flags.parse(command.fields, rest)
    if positional and not command.positional:
        raise JaxmemError(f"unexpected argument {positional[0]!r}; put a glob in quotes")
    missing = [f"--{flag}" for flag in command.required if not given.get(flag)]
    if missing or (command.positional and not positional):
        raise JaxmemError(f"{name} needs {', '.join(missing) or command.positional}")
    return command.run(*positional, **given)


def main(arguments: Sequence[str] | None = None) -> None:
    # transformers would otherwise announce that PyTorch is absent, and the hub every request.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has τ
    try:
        _dispatch(sys.argv[1:] if arguments is None else arguments)
    except (JaxmemError, OSError) as error:
        sys.exit(f"jaxmem: {' '.join(str(error).splitlines())}")
    except KeyboardInterrupt:
        sys.exit(130)
