"""One self-contained HTML page. The template escapes every string that it is given."""

import base64
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from matplotlib.figure import Figure

from jaxmem.core.names import public_name
from jaxmem.core.provenance import DataRecord, Provenance
from jaxmem.core.run_files import REPORT

MOST_ROWS = 50


class Span(NamedTuple):
    """Some of a user's text, with a CSS class and a tooltip."""

    text: str
    style: str = ""
    tip: str = ""


TableValue = str | list[Span]


@dataclass
class Section:
    heading: str
    note: str = ""
    figure: tuple[str, Figure] | None = None  # with its file's name
    table: Sequence[Sequence[TableValue]] = ()  # the first row is the header
    text: Sequence[Span] = ()
    most_rows: int = MOST_ROWS


@dataclass
class Page:
    title: str
    finding: list[str]
    compared_with: list[str]
    limits: list[str]
    tiles: list[tuple[str, str]] = field(default_factory=list)  # a figure, and what it is
    sections: list[Section] = field(default_factory=list)
    provenance: dict[str, Provenance] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        """Writes the page, and each figure as PNG and as PDF."""
        images = {}
        for name, figure in (section.figure for section in self.sections if section.figure):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing")  # from a user's file name
                figure.savefig(picture := folder / f"{name}.png")
                figure.set_layout_engine("none")  # the layout is settled, and slow to repeat
                figure.savefig(folder / f"{name}.pdf")
            images[name] = base64.b64encode(picture.read_bytes()).decode()
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("jaxmem.report", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        facts = {title: _facts(each) for title, each in self.provenance.items()}
        html = templates.get_template("page.html").render(page=self, images=images, facts=facts)
        (folder / REPORT).write_text(html, "utf-8", errors="replace")


def _file_name(described: DataRecord) -> str | None:
    return described["path"] and public_name(described["path"])


def _facts(provenance: Provenance) -> dict[str, str]:
    def listed(values: dict[str, Any]) -> str:
        return ", ".join(
            f"{name}={' '.join(map(str, value)) if isinstance(value, list | tuple) else value}"
            for name, value in values.items()
            if value is not None
        )

    model, data = provenance["model"], provenance["data"]
    corpus = provenance["settings"].get("training_corpus")
    reference = provenance.get("reference")
    facts = {
        "Model": public_name(model["name"]),
        "Revision": " ".join(filter(None, (model.get("revision"), model.get("commit")))),
        "Weights": model["fingerprint"],
        "Tokenizer": provenance["tokenizer"] and provenance["tokenizer"]["fingerprint"],
        "Reference model": reference
        and f"{public_name(reference['name'])} {reference['fingerprint']}",
        "Data": " ".join(filter(None, (_file_name(data), data["fingerprint"]))),
        "Suffixes": "suffixes" in data and _file_name(data["suffixes"]),
        "Corpus searched": corpus and listed(corpus | {"path": _file_name(corpus)}),
        "Settings": listed(provenance["settings"] | {"training_corpus": None}),
        "Device": listed(provenance["device"]),
        "Versions": listed(provenance["versions"]),
        "Scored": provenance["created"],
    }
    return {name: value for name, value in facts.items() if value}
