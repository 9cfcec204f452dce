"""Makes a function's keywords and a command's flags from one dataclass of arguments and options."""

import dataclasses
import functools
import inspect
import itertools
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import Field
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar, cast

from jaxmem.core import hosts
from jaxmem.core.fields import Options, is_repeated, item_type, words_of
from jaxmem.core.names import escaped
from jaxmem.core.run_files import REPORT
from jaxmem.core.storage import is_taken, locate

Arguments = ParamSpec("Arguments")
AnyCall = TypeVar("AnyCall", bound=Options)
Returned = TypeVar("Returned")


class Command(NamedTuple):
    """What the launcher needs of a command."""

    run: Callable[..., None]  # takes the flags that were given, as keywords
    summary: str
    flags: Sequence[Field]
    required: tuple[str, ...] = ()
    positional: str = ""
    uses_model: bool = True
    passed_on: tuple[str, ...] = ()  # how the flags start that `run` gets as they were typed


def described_fields(kind: Any) -> list[Field]:
    """Those of a dataclass that have help: its arguments first, and then its options."""
    fields = [each for each in dataclasses.fields(kind) if each.metadata]
    return sorted(fields, key=lambda each: ("flag" not in each.metadata, bool(each.kw_only)))


def takes(
    kind: Callable[Arguments, AnyCall], *, checked: bool = True
) -> Callable[[Callable[[AnyCall], Returned]], Callable[Arguments, Returned]]:
    """Gives a function of one `kind` the parameters of that dataclass, and their help.

    Without `checked`, the function itself must check the options against each other.
    """
    fields = described_fields(kind)
    parameters = inspect.signature(kind).parameters
    shown = [parameters[each.name].replace(annotation=_accepted(each)) for each in fields]

    def decorate(function: Callable[[AnyCall], Returned]) -> Callable[Arguments, Returned]:
        signature = inspect.signature(function).replace(parameters=shown)

        @functools.wraps(function)
        def public(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
            # An unknown keyword is left for `unchecked`, which suggests the right one.
            known = {name: value for name, value in keywords.items() if name in parameters}
            given = signature.bind(*arguments, **known).arguments
            call = cast(type[AnyCall], kind).unchecked(given | keywords)
            return function(call.checked() if checked else call)

        public.__signature__ = signature  # type: ignore[attr-defined]
        public.__annotations__ = {each.name: each.annotation for each in shown}
        public.__annotations__["return"] = signature.return_annotation
        add_help(public, fields)
        return public

    return decorate


def add_help(function: Callable[..., Any], fields: Iterable[Field]) -> None:
    """Adds each field's help to the arguments in a docstring, which stand before its example."""
    about, heading, example = (inspect.getdoc(function) or "").partition("\n\nExample:")
    lines = [about if "Args:" in about else f"{about}\n\nArgs:"]
    for field in fields:
        entry = f"    {field.name}: {field.metadata['help']}"
        lines.append(textwrap.fill(entry, 96, subsequent_indent=" " * 8))
    function.__doc__ = "\n".join(lines) + heading + example


def _accepted(field: Field) -> Any:
    if not is_repeated(field):
        return field.type
    kind = item_type(field) | Iterable[item_type(field)]  # type: ignore[misc]
    return kind | Literal[*words] if (words := words_of(field)) else kind


def show(result: Any, out: Any = None) -> None:
    """Prints a result, and names its report if it has one in `out`."""
    place = f"\n\nThe report is {escaped(str(locate(out) / REPORT))}" if out else ""
    if hosts.is_first():
        print(f"{result}{place}", flush=True)  # a failure on several hosts skips the flush at exit


def showing(function: Callable[..., Any]) -> Callable[..., None]:
    """For a command that takes a model, and writes a report."""

    def run(out: str, model: str | None = None, **given: Any) -> None:
        show(function(model, out=out, progress=True, **given), out)

    return run


def unused_folder(stem: str) -> str:
    names = (f"{stem}-{number}" for number in itertools.count(1))
    return hosts.on_first(lambda: next(name for name in names if not is_taken(locate(name))))
