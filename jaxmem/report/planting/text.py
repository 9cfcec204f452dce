"""What was planted, and the commands that test it."""

import shlex
from pathlib import Path

from jaxmem.core.options import ScoreOptions, VerdictOptions
from jaxmem.core.run_files import CONTROLS, HELD_OUT, MEMBERS
from jaxmem.results.planting import Planting
from jaxmem.stats.conformal import controls_needed


def text(planting: Planting) -> str:
    counts, tested = planting.summary["texts"], planting.folder / "calibration"
    repeats = planting.summary["provenance"]["settings"]["repeats"]
    return "\n".join(
        [
            f"Planted {counts[MEMBERS]} members (repeats: {', '.join(map(str, repeats))}), "
            f"beside {counts[CONTROLS]} controls and {counts[HELD_OUT]} held-out texts.",
            f"Rows merged as duplicates: {counts['duplicates']}. "
            f"Left out as too short: {counts['too_short']}.",
            f"The loss went from {planting.losses[0]:.2f} to {planting.losses[-1]:.2f} "
            f"in {len(planting.losses)} steps.",
            "\nTest the members:",
            _calibrate(planting, planting.members, planting.controls, tested, group_by="repeats"),
            "Then the held-out texts, of which a share of at most α should be flagged:",
            _calibrate(planting, planting.held_out, tested, planting.folder / "check"),
        ]
    )


def _calibrate(planting: Planting, data: Path, controls: Path, out: Path, **more: str) -> str:
    usual = ScoreOptions()
    scoring = {k: v for k, v in planting.scoring.items() if getattr(usual, k) not in (v, (v,))}
    flags = {"model": planting.model, "data": data, "controls": controls, **scoring, **more}
    flags |= _workable_alpha(planting.summary["texts"][CONTROLS])
    words = (f"--{name}={value}" for name, value in (flags | {"out": out}).items())
    return f"  jaxmem calibrate {shlex.join(words)}"


def _workable_alpha(controls: int) -> dict[str, float]:
    """The flag, if there are too few controls for any verdict at the default α."""
    if controls >= controls_needed(VerdictOptions().alpha):
        return {}
    return {"alpha": next((a for a in (0.05, 0.1, 0.2) if controls >= controls_needed(a)), 0.5)}
