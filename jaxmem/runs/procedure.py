"""Whether two runs scored alike. Scores from different procedures are never compared."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxmem.core.decoding import Decoding
from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import ScoreOptions

_ALWAYS = ("decoding", "prefix", "suffix", "bos", "offset", "per_document", "stride", "epsilon")
_PROMPTS = ("template", "chat", "target", "search_steps")
_SEARCH = ("search_width", "search_tokens")
_NEAR = ("distance", "estimator", "floor")
_BY_ESTIMATOR = {
    "beam": ("beam_width",),
    "sample": ("samples",),
    "unbiased": ("beam_width", "replicates"),
}


def procedure(settings: dict[str, Any], *, near: bool) -> dict[str, Any]:
    """The settings that decide a score, in a form that does not depend on order or spelling."""
    # A run that is older than a prompt rule did not use it.
    settings = {name: getattr(ScoreOptions, name) for name in _PROMPTS} | settings
    names = _ALWAYS + _PROMPTS + _SEARCH * bool(settings["search_steps"])
    names += (_NEAR + _BY_ESTIMATOR[settings["estimator"]]) * near
    prefix = settings["prefix"]
    unordered = {
        "decoding": set(map(Decoding.parse, settings["decoding"])),
        "suffix": set(settings["suffix"]),
        "prefix": prefix if isinstance(prefix, int) else tuple(sorted(prefix)),
        "target": tuple(sorted(settings["target"])),
    }
    return {name: settings.get(name) for name in names} | unordered


def check_same_settings(name: str, earlier: dict[str, Any], options: ScoreOptions) -> None:
    now = dataclasses.asdict(options)
    if ("stride" in earlier) != ("stride" in now):
        raise JaxmemError(f"the run of {name} is {'a' if 'stride' in earlier else 'no'} census")
    before, after = (procedure(each, near=bool(options.epsilon)) for each in (earlier, now))
    for setting in after:
        if before.get(setting) != after[setting]:
            raise JaxmemError(
                f"{name} was scored by another procedure: {setting} was "
                f"{earlier.get(setting, before.get(setting))}, and is {now[setting]} here"
            )


def check_same_model(records: Sequence[tuple[str, dict[str, Any]]]) -> None:
    """Takes names with their provenance. A run of token ids has no tokenizer to differ in."""
    for part in ("model", "tokenizer"):
        seen = {record[part]["fingerprint"]: name for name, record in records if record[part]}
        if len(seen) > 1:
            raise JaxmemError(f"{' and '.join(seen.values())} differ in their {part}'s fingerprint")
