"""What `jaxmem.plant` returns."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from jaxmem.core.options import ScoreOptions
from jaxmem.training.options import SCORED_BY

MEMBERS, CONTROLS, HELD_OUT = "members", "controls", "held_out"
FILES = {part: f"{part}.jsonl" for part in (MEMBERS, CONTROLS, HELD_OUT)}
MODEL_FOLDER = "model"


@dataclass(frozen=True, repr=False)
class Planting:
    """A fine-tuned model, the texts that it saw, and two sets like them that it did not."""

    command: ClassVar[str] = "plant"

    folder: Path
    summary: dict[str, Any]  # the contents of `summary.json`

    @property
    def model(self) -> Path:
        return self.folder / MODEL_FOLDER

    @property
    def members(self) -> Path:
        return self.folder / FILES[MEMBERS]

    @property
    def controls(self) -> Path:
        return self.folder / FILES[CONTROLS]

    @property
    def held_out(self) -> Path:
        return self.folder / FILES[HELD_OUT]

    @property
    def losses(self) -> list[float]:
        """The mean loss of a token in each update's batch, in nats."""
        return self.summary["losses"]

    @property
    def scoring(self) -> dict[str, Any]:
        """The options with which `calibrate` scores the tokens that were planted."""
        return {name: self.summary["provenance"]["settings"][name] for name in SCORED_BY}

    def __repr__(self) -> str:
        counts, repeats = self.summary["texts"], self.summary["provenance"]["settings"]["repeats"]
        tested = self.folder / "calibration"
        return "\n".join(
            [
                f"Planted {counts[MEMBERS]} members (repeats: {', '.join(map(str, repeats))}), "
                f"beside {counts[CONTROLS]} controls and {counts[HELD_OUT]} held-out texts.",
                f"Rows merged as duplicates: {counts['duplicates']}. "
                f"Left out as too short: {counts['too_short']}.",
                f"The loss went from {self.losses[0]:.2f} to {self.losses[-1]:.2f} "
                f"in {len(self.losses)} steps.",
                "\nTest the members:",
                self._calibrate(self.members, self.controls, tested, group_by="repeats"),
                "Then the held-out texts, of which a share of at most α should be flagged:",
                self._calibrate(self.held_out, tested, self.folder / "check"),
            ]
        )

    def _calibrate(self, data: Path, controls: Path, out: Path, **more: str) -> str:
        usual = ScoreOptions()
        scoring = {k: v for k, v in self.scoring.items() if getattr(usual, k) not in (v, (v,))}
        flags = {"model": self.model, "data": data, "controls": controls, **scoring, **more}
        words = (f"--{name}={value}" for name, value in (flags | {"out": out}).items())
        return f"  jaxmem calibrate {shlex.join(words)}"
