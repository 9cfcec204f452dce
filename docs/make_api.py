"""Writes docs/api.md from the signatures and docstrings of the public names. Run `make docs`."""

import functools
import inspect
import re
import textwrap
import types
import typing
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jaxmem

PAGE = Path(__file__).with_name("api.md")

INTRODUCTION = """\
<!-- Written by `make docs` from the docstrings. Edit those, and not this page. -->

# API reference

The names on this page are jaxmem's public interface. The launcher's flags have the names of the
keywords: `decoding="top_p=0.9"` is `--decoding=top_p=0.9`. `help(jaxmem.score)` and
`jaxmem score --help` list all that one function takes.

The examples assume `import jaxmem`, `import numpy as np`, and that the files they name exist."""

# The members that are meant for users. The others serve the reports, and may change.
MEMBERS = {
    "Calibration": (
        "rate auc true_positive_rate roc exposure metrics test table plot plot_roc "
        "plot_by_group save"
    ),
    "Census": (
        "verdict p_value q_value coverage passages log_threshold log_global_threshold ranked "
        "triage_loss table plot save"
    ),
    "Comparison": "entries score_entries changed save",
    "Document": "read",
    "HeatMap": "paint coverage passages",
    "Model": "describe",
    "Past": "extend",
    "Planting": "model members controls held_out losses curve plot scoring",
    "Scores": (
        "rate greedy_rate max_rate log_probs log10_queries metric too_short labels rows plot "
        "plot_by save"
    ),
    "Sweep": "rows failures same_weights",
}

_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises|Example):\n", re.MULTILINE)
_MOST_PARAMETERS = 8  # a longer signature shows only its required and positional ones
_COLUMNS = ("name", "type", "default", "meaning")


class Entry(NamedTuple):
    """A documented parameter, as the cells of its row."""

    name: str
    type: str
    default: str
    meaning: str


def _sections(thing: Any) -> dict[str, str]:
    """A docstring's parts by their headings. The first has the heading ""."""
    docstring = inspect.cleandoc(thing.__doc__ or "")
    if inspect.isclass(thing) and docstring.startswith(f"{thing.__name__}("):
        docstring = ""  # a dataclass without one gets its signature
    about, *parts = _SECTION.split(docstring)
    bodies = (textwrap.dedent(body).strip() for body in parts[1::2])
    sections = dict(zip(parts[::2], bodies, strict=True))
    about, prompt, example = about.partition(">>>")
    if prompt:
        sections["Example"] = prompt + example
    return {"": about.strip(), **sections}


def _items(section: str) -> dict[str, str]:
    """The `name: text` entries of a section."""
    _, *parts = re.split(r"^\*?(\w+): ", section, flags=re.MULTILINE)
    unwrapped = (re.sub(r"(?<=\w-)\n +", "", text) for text in parts[1::2])  # at a hyphen
    texts = (" ".join(text.split()) for text in unwrapped)
    return dict(zip(parts[::2], texts, strict=True))


def _plain_type(annotation: Any) -> str:
    """Empty unless it is built from Python's scalars. The docstrings describe the other types."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation in (bool, int, float, str):
        return annotation.__name__
    if origin is typing.Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin is Iterable and _plain_type(arguments[0]):
        return "several"
    if origin in (typing.Union, types.UnionType):
        parts = [_plain_type(each) for each in arguments if each is not types.NoneType]
        return " or ".join(parts) if all(parts) else ""
    return ""


def _default(parameter: inspect.Parameter) -> str:
    if parameter.default in (parameter.empty, None):
        return ""
    values = parameter.default if isinstance(parameter.default, tuple) else [parameter.default]
    return ", ".join(f"`{each:g}`" if isinstance(each, float) else f"`{each!r}`" for each in values)


def _entries(function: Callable[..., Any]) -> list[Entry]:
    parameters = inspect.signature(function).parameters
    entries = []
    for name, meaning in _items(_sections(function).get("Args", "")).items():
        parameter = parameters[name]
        kind = _plain_type(parameter.annotation)
        entries.append(Entry(f"`{name}`", kind, _default(parameter), meaning))
    return entries


def _call(name: str, function: Callable[..., Any]) -> str:
    """The signature, without its annotations."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    if len(parameters) <= _MOST_PARAMETERS:
        # A default that is an object, such as Layout(format='auto', ...), is too long to show.
        return name + re.sub(r"=\w+\(.*?\)", "=...", str(inspect.Signature(parameters)))
    main = [p for p in parameters if p.kind != p.KEYWORD_ONLY or p.default is p.empty]
    return f"{name}{inspect.Signature(main)}".removesuffix(")") + ", ...)"


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [[cell.replace("|", r"\|") for cell in row] for row in (header, *rows)]
    if len(lines) == 1:
        return ""
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _closing(sections: dict[str, str]) -> list[str]:
    blocks = [f"{name}: {sections[name]}" for name in ("Returns", "Raises") if name in sections]
    if "Example" in sections:
        # ruff would reformat a `pycon` block, and the page would then differ from this script's.
        blocks.append(f"```python-console\n{sections['Example']}\n```")
    return blocks


def _function(name: str, function: Callable[..., Any], shared: Iterable[Entry]) -> list[str]:
    sections, entries = _sections(function), _entries(function)
    call = _call(f"jaxmem.{name}", function)
    returned = inspect.signature(function).return_annotation
    if inspect.isclass(returned) and returned.__name__ in jaxmem.__all__:
        call += f" -> {returned.__name__}"
    own = _table(_COLUMNS, (each for each in entries if each not in shared))
    blocks = [f"### {name}", f"```text\n{call}\n```", sections[""], own]
    if others := ", ".join(each.name for each in entries if each in shared):
        blocks.append(textwrap.fill(f"Its [shared options](#shared-options): {others}.", 100))
    return blocks + _closing(sections)


def _member(owner: type, name: str) -> tuple[str, str]:
    member = getattr(owner, name)
    is_attribute = isinstance(member, property | functools.cached_property)
    sections = _sections(member)
    arguments = (f"`{key}`: {text}" for key, text in _items(sections.get("Args", "")).items())
    about = " ".join([*sections[""].split(), *arguments])
    return f"`{name if is_attribute else _call(name, member)}`", about


def _class(name: str, owner: type) -> list[str]:
    sections = _sections(owner)
    rows = [(f"`{key}`", text) for key, text in _items(sections.get("Attributes", "")).items()]
    rows += [_member(owner, each) for each in MEMBERS.get(owner.__name__, "").split()]
    blocks = [f"### {name}", sections[""]]
    if "Args" in sections:  # users make one themselves
        blocks.insert(1, f"```text\n{_call(f'jaxmem.{owner.__name__}', owner)}\n```")
        blocks.append(_table(_COLUMNS, _entries(owner)))
    return [*blocks, _table(("member", "meaning"), rows), *_closing(sections)]


def _shared_options(functions: dict[str, Any]) -> dict[Entry, list[str]]:
    """Each entry that several functions have alike, with their names."""
    takers = defaultdict(list)
    for name, function in functions.items():
        for entry in _entries(function):
            takers[entry].append(name)
    return {entry: names for entry, names in takers.items() if len(names) > 1}


def _link(name: str, thing: Any) -> str:
    anchor = name.lower().replace(".", "")
    return f"[{name}](#class-{anchor})" if inspect.isclass(thing) else f"[{name}](#{anchor})"


def page() -> str:
    public = {name: getattr(jaxmem, name) for name in sorted(jaxmem.__all__)}
    functions = {name: each for name, each in public.items() if inspect.isfunction(each)}
    parts: dict[str, dict[str, Any]] = {
        "Functions": functions,
        "Classes": {name: each for name, each in public.items() if inspect.isclass(each)},
        "Statistics": {
            f"stats.{name}": getattr(jaxmem.stats, name) for name in sorted(jaxmem.stats.__all__)
        },
    }
    shared = _shared_options(functions)

    blocks = [INTRODUCTION]
    for title, things in parts.items():
        links = ", ".join(_link(name, thing) for name, thing in things.items())
        blocks.append(f"**{title}:** {links}")
    for title, things in parts.items():
        blocks.append(f"## {title}")
        for name, thing in things.items():
            if inspect.isclass(thing):
                blocks += _class(f"class {name}", thing)
            else:
                blocks += _function(name, thing, shared)
    in_order = sorted(shared, key=lambda entry: entry.name.strip("`"))
    rows = ((*entry, ", ".join(shared[entry])) for entry in in_order)
    blocks += ["## Shared options", _table((*_COLUMNS, "taken by"), rows)]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
