"""`jaxmem plant`."""

from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from jaxmem.commands.command import Command, described_fields, show, takes
from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError
from jaxmem.core.fields import argument, required
from jaxmem.core.storage import is_remote
from jaxmem.results.planting import Planting
from jaxmem.runs.folder import read_summary
from jaxmem.study.arguments import (
    ANY_MODEL,
    ANY_ROWS,
    OUT,
    PROGRESS_BAR,
    REVISION,
    SUFFIXES,
    Folder,
    ModelLike,
    rereadable,
)
from jaxmem.text.source import Data, paired
from jaxmem.training.options import PlantOptions


@dataclass
class PlantCall(PlantOptions):
    subject = "plant"
    model: ModelLike = field(metadata=required(ANY_MODEL))
    data: Data = field(metadata=required(ANY_ROWS))
    _: KW_ONLY
    out: Folder = field(metadata=required(OUT))
    suffixes: Data | None = argument(SUFFIXES)
    revision: str | None = argument(REVISION)
    progress: bool = argument(PROGRESS_BAR, False, flag=None)


@takes(PlantCall)
def plant(call: PlantCall) -> Planting:
    """Fine-tunes a copy of the model on a random part of the data, so that membership is known.

    Example:
        >>> model, small = "EleutherAI/pythia-70m", {"prefix": 4, "suffix": 4, "sample": 6}
        >>> planting = jaxmem.plant(model, "controls.jsonl", out="new", repeats=1, **small)
        >>> planting.members.name
        'members.jsonl'
    """
    from jaxmem.study.planting import plant_members

    if is_remote(call.out):
        raise JaxmemError("plant writes to a folder that every host sees, not to object storage")
    corpus, out = paired(rereadable(call.data), rereadable(call.suffixes)), Path(call.out)
    plant_members(call.model, call.revision, corpus, call, out, call.progress)
    return Planting(out, hosts.on_first(lambda: read_summary(out)))


COMMAND = Command(
    lambda **given: show(plant(progress=True, **given)),
    "Fine-tune a model on a random part of the texts, to see what it then leaks.",
    described_fields(PlantCall),
    required=("model", "data", "out"),
)
