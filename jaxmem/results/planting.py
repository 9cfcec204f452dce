"""What `jaxmem.plant` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxmem.core.errors import JaxmemError
from jaxmem.core.run_files import CONTROLS, FILES, HELD_OUT, MEMBERS, MODEL_FOLDER
from jaxmem.results.result import Shown
from jaxmem.training.options import SCORED_BY

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Planting(Shown):
    """A fine-tuned model, the texts that it saw, and two sets like them that it did not."""

    command, kind = "plant", "planting"

    folder: Path
    summary: dict[str, Any]  # the contents of `summary.json`

    @property
    def model(self) -> Path:
        """The fine-tuned model's folder, for `jaxmem.load`."""
        return self.folder / MODEL_FOLDER

    @property
    def members(self) -> Path:
        """The file of the texts that it was trained on."""
        return self.folder / FILES[MEMBERS]

    @property
    def controls(self) -> Path:
        """The file of unseen texts to test them against."""
        return self.folder / FILES[CONTROLS]

    @property
    def held_out(self) -> Path:
        """The file of other unseen texts, with which to check the test's level."""
        return self.folder / FILES[HELD_OUT]

    @property
    def losses(self) -> list[float]:
        """The mean loss of a token in each update's batch, in nats."""
        return self.summary["losses"]

    @property
    def curve(self) -> list[dict[str, float]]:
        """A probe's figures, by `step` and by `repeats`, which is 0 for the controls."""
        return self.summary.get("curve", [])

    def plot(self) -> "Figure":
        """The curve: extraction rates and likelihood against the updates."""
        if not self.curve:
            raise JaxmemError("this planting recorded no curve")
        return self._report("plots").curve(self)

    @property
    def scoring(self) -> dict[str, Any]:
        """The options with which `calibrate` scores the tokens that were planted."""
        return {name: self.summary["provenance"]["settings"][name] for name in SCORED_BY}
