"""Whether two runs scored alike. Scores from different procedures are never compared."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jaxmem.core.errors import JaxmemError
from jaxmem.core.fields import Changes, listed
from jaxmem.core.options import RunOptions, Settings, WindowOptions
from jaxmem.core.provenance import Provenance, ReferenceRecord
from jaxmem.metrics import EXTRACTION


def procedure(settings: Settings, *, near: bool) -> dict[str, Any]:
    """The options that decide a score, in a form that does not depend on order or spelling."""
    used = settings if near else replace(settings, epsilon=None)
    found = {
        name: frozenset(listed(getattr(settings, name)))
        for name, field in used.fields(Changes.SCORES).items()
        if not used.lacks(field)
    }
    return found | {"decoding": frozenset(settings.decodings)}


def check_same_settings(name: str, earlier: Provenance, options: RunOptions) -> None:
    was_census = earlier["data"]["unit"] == "window"
    if was_census != isinstance(options, WindowOptions):
        raise JaxmemError(f"the run of {name} is {'a' if was_census else 'no'} census")
    then, now = Settings.recorded(earlier["settings"]), Settings.recorded(options.settings())
    if missing := set(now.metric) - {EXTRACTION, *then.metric}:
        raise JaxmemError(f"{name} was scored without the metric {min(missing)}")
    before, after = (procedure(each, near=bool(options.epsilon)) for each in (then, now))
    for setting in after:
        if before.get(setting) != after[setting]:
            raise JaxmemError(
                f"{name} was scored by another procedure: {setting} was "
                f"{getattr(then, setting)}, and is {getattr(now, setting)} here"
            )


def check_same_model(records: Sequence[tuple[str, Provenance]]) -> None:
    """Takes names with their provenance. A run of token ids has no tokenizer to differ in."""
    for part in ("model", "tokenizer"):
        seen = {own["fingerprint"]: name for name, record in records if (own := record[part])}
        if len(seen) > 1:
            raise JaxmemError(f"{' and '.join(seen.values())} differ in their {part}'s fingerprint")


def check_same_reference(records: Sequence[tuple[str, ReferenceRecord]]) -> None:
    seen = {(each["fingerprint"], each["tokenizer"]): name for name, each in records}
    if len(seen) > 1:
        raise JaxmemError(f"{' and '.join(seen.values())} differ in their reference model")
