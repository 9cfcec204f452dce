"""Whether two runs scored alike. Scores from different procedures are never compared."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxmem.errors import JaxmemError
from jaxmem.options import ScoreOptions
from jaxmem.scoring.decoding import Decoding

_ALWAYS = ("decoding", "prefix", "suffix", "bos", "offset", "per_document", "stride", "epsilon")
_NEAR = ("distance", "estimator", "floor")
_BY_ESTIMATOR = {
    "beam": ("beam_width",),
    "sample": ("samples",),
    "unbiased": ("beam_width", "replicates"),
}


def check_same_settings(name: str, earlier: dict[str, Any], options: ScoreOptions) -> None:
    now = dataclasses.asdict(options)
    if ("stride" in earlier) != ("stride" in now):
        raise JaxmemError(f"the run of {name} is {'a' if 'stride' in earlier else 'no'} census")
    for setting in _ALWAYS + (_NEAR + _BY_ESTIMATOR[options.estimator]) * bool(options.epsilon):
        if _meaning(setting, earlier.get(setting)) != _meaning(setting, now.get(setting)):
            raise JaxmemError(
                f"{name} was scored by another procedure: {setting} was {earlier[setting]}, "
                f"and is {now[setting]} here"
            )


def _meaning(setting: str, value: Any) -> Any:
    if setting == "decoding":
        return set(map(Decoding.parse, value))
    return set(value) if setting == "suffix" else value


def check_same_model(records: Sequence[tuple[str, dict[str, Any]]]) -> None:
    """Takes names with their provenance. A run of token ids has no tokenizer to differ in."""
    for part in ("model", "tokenizer"):
        seen = {record[part]["fingerprint"]: name for name, record in records if record[part]}
        if len(seen) > 1:
            raise JaxmemError(f"{' and '.join(seen.values())} differ in their {part}'s fingerprint")
