"""The launcher: flags, then one call to the API."""

import dataclasses
import itertools
import logging
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import jaxmem
from jaxmem import flags
from jaxmem.errors import JaxmemError
from jaxmem.options import ScoreOptions, option


@dataclass(frozen=True)
class _Output:
    out: str | None = option(None, "The run folder to write. An existing run is never replaced.")


@dataclass(frozen=True)
class _Model:
    model: str | None = option(None, "A name on the Hugging Face hub, or a folder.")
    revision: str | None = option(None, "A branch, tag or commit on the hub, such as step1000.")


@dataclass(frozen=True)
class _Data:
    data: str | None = option(
        None, "JSONL, Parquet, CSV, TSV, a .npy of token ids, or a folder or glob of text files."
    )


def _score(model: str, out: str, revision: str | None = None, **options: Any) -> None:
    _enable_compilation_cache()
    print(jaxmem.score(model, out=out, revision=revision, progress=True, **options))
    print(f"\nSaved in {out}")


def _demo(model: str = "EleutherAI/pythia-160m", out: str | None = None, **options: Any) -> None:
    licence = resources.files("jaxmem").joinpath("data/apache-2.0.txt").read_text("utf-8")
    paragraphs = licence.split("\n\n")
    passages = ["\n\n".join(paragraphs[start:]) for start in range(len(paragraphs))]
    folders = (f"runs/demo-{number}" for number in itertools.count(1))
    _score(model, out or next(f for f in folders if not Path(f).exists()), data=passages, **options)


@dataclass(frozen=True)
class _Command:
    run: Callable[..., None]
    summary: str
    options: tuple[type, ...]
    required: tuple[str, ...] = ()


_COMMANDS = {
    "score": _Command(
        _score,
        "Score texts, and report their (n, p)-discoverable extraction rates.",
        (_Model, _Data, _Output, ScoreOptions),
        required=("model", "data", "out"),
    ),
    "demo": _Command(
        _demo,
        "Score Pythia-160m on passages of the Apache-2.0 licence.",
        (_Model, _Output, ScoreOptions),
    ),
}


def _enable_compilation_cache() -> None:
    """Keeps compiled programs in the user's own cache, unless JAX has been given another."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxmem", "xla")
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _dispatch(arguments: Sequence[str]) -> None:
    name, *rest = arguments or ["--help"]
    if name == "--version":
        return print(metadata.version("jaxmem"))
    if name in ("-h", "--help", "help"):
        commands = "\n".join(f"  {n:<10} {command.summary}" for n, command in _COMMANDS.items())
        return print(f"usage: jaxmem COMMAND [--help] [flags]\n\n{commands}")
    if name not in _COMMANDS:
        raise JaxmemError(f"there is no command {name!r}; try {', '.join(_COMMANDS)}")

    command = _COMMANDS[name]
    fields = [field for options in command.options for field in dataclasses.fields(options)]
    if {"-h", "--help"} & set(rest):
        usage = " ".join(["jaxmem", name, *(f"--{flag}=..." for flag in command.required)])
        return print(f"usage: {usage} [flags]\n\n{command.summary}\n\n{flags.describe(fields)}")
    given, positional = flags.parse(fields, rest)
    if positional:
        raise JaxmemError(f"unexpected argument {positional[0]!r}; put a glob in quotes")
    if missing := [f"--{flag}" for flag in command.required if not given.get(flag)]:
        raise JaxmemError(f"{name} needs {', '.join(missing)}")
    return command.run(**given)


def main(arguments: Sequence[str] | None = None) -> None:
    # transformers would otherwise announce that PyTorch is absent, and the hub every request.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        _dispatch(sys.argv[1:] if arguments is None else arguments)
    except (JaxmemError, OSError) as error:
        sys.exit(f"jaxmem: {' '.join(str(error).splitlines())}")
    except KeyboardInterrupt:
        sys.exit(130)
