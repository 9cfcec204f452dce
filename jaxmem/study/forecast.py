"""Says what triage would save a census that will take long."""

import os

from jaxmem.core.columns import CANDIDATE
from jaxmem.core.options import GUARDED, CensusOptions
from jaxmem.models.mesh import platform
from jaxmem.models.model import Model
from jaxmem.report.formatting import counted, wrapped
from jaxmem.study.screening import chunk_shape

_LONG = 600  # seconds
_CORE_FLOPS, _ACCELERATOR_FLOPS = 6e10, 2e14  # a second, as a census typically reaches
_CHARACTERS_PER_TOKEN = 4
_TOKENS_TO_EXIT = 4  # of a suffix of prose, under a decoding that truncates
_TREE_TOKENS = 200  # that a near-verbatim search of prose runs, beyond its prefix
_SCREEN_COST = 1.5  # of a token in triage's pass, which needs the logits of nearly every one


def triage_forecast(model: Model, texts: list[tuple[str, int]], options: CensusOptions) -> str:
    """From each new text's role and characters. Empty if the census is short, or gains little.

    It counts the tokens that each way runs on prose, and assumes a typical speed for the devices.
    """
    exits = all(each.truncates for each in options.decodings) and not options.per_token
    window = options.prefix + _TOKENS_TO_EXIT if exits else options.length
    if options.epsilon:
        window += len(options.decodings) * options.prefix + _TREE_TOKENS
    size, targets = chunk_shape(model, options)
    character = _SCREEN_COST * size / targets / _CHARACTERS_PER_TOKEN

    exact = triaged = 0.0
    for role, characters in texts:
        windows, is_document = characters / options.stride, role == CANDIDATE
        tokens = window * (min(windows, options.sample or windows) if is_document else windows)
        screened = character * characters + min(window * options.triage_audit, tokens)
        exact += tokens
        triaged += screened if is_document or options.rules == GUARDED else tokens

    forward = model.outline(options.precision) or model.forward(options.precision)
    is_cpu = platform(forward.mesh) == "cpu"
    rate = _CORE_FLOPS * (os.cpu_count() or 1) if is_cpu else _ACCELERATOR_FLOPS * forward.replicas
    seconds = exact * forward.token_flops / rate
    if seconds < _LONG or exact < 2 * triaged:
        return ""
    return wrapped(
        f"This exact census will take roughly {_duration(seconds)}. With --triage it would take "
        f"roughly {_duration(seconds * triaged / exact)}, if little of the text is memorized. "
        "Every score would still be exact, and coverage would be a lower bound."
    )


def _duration(seconds: float) -> str:
    minutes = max(seconds / 60, 1)
    count, unit = (minutes, "minute") if minutes < 120 else (minutes / 60, "hour")
    return counted(round(float(f"{count:.1g}")), unit)
