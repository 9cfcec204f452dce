"""`jaxmem demo`."""

from importlib import resources
from typing import Any

from jaxmem.commands.census import CensusCall, census
from jaxmem.commands.command import Command, described_fields, showing, unused_folder
from jaxmem.text.documents import Document

_SUPPLIED = ("data", "controls", "pairs", "exclude", "training_corpus")


def _embedded(name: str) -> Document:
    return Document(name, resources.files("jaxmem").joinpath("data", name).read_text("utf-8"))


def _demo(**given: Any) -> None:
    usual = {
        "model": "EleutherAI/pythia-160m",
        "data": _embedded("apache-2.0.txt"),
        "controls": _embedded("model-written-licence.txt"),
        "stride": 20,
        "show_text": True,
        "out": unused_folder("runs/demo"),
    }
    showing(census)(**usual | given)


COMMAND = Command(
    _demo,
    "Take a census of the Apache-2.0 licence in Pythia-160m, against a model-written licence.",
    [each for each in described_fields(CensusCall) if each.name not in _SUPPLIED],
)
