"""Whether two pipelines of the tokenizers library differ only in how they are written down."""

import json
from typing import Any

_BYTES = {f"<0x{byte:02X}>" for byte in range(256)}


def encode_alike(first: str, second: str) -> bool:
    """Takes their JSON. True only if they give the same ids for every text."""
    return first == second or _rules(json.loads(first)) == _rules(json.loads(second))


def _rules(pipeline: dict[str, Any]) -> list[Any]:
    """All that decides the ids."""
    model = {key: value for key, value in pipeline["model"].items() if value not in ("", None)}
    if model["type"] == "BPE":
        knows_every_byte = model["byte_fallback"] and model["vocab"].keys() >= _BYTES
        if knows_every_byte or "unk_token" not in model:
            model |= {"unk_token": None, "fuse_unk": None}
    steps = [_steps(pipeline[part]) for part in ("normalizer", "pre_tokenizer")]
    return [pipeline["added_tokens"], steps, model]


def _steps(step: dict[str, Any] | None) -> list[dict[str, Any]]:
    if step is None:
        return []
    if step["type"] == "Sequence":
        inner = step.get("normalizers") or step.get("pretokenizers") or []
        return [each for part in inner for each in _steps(part)]
    return [step | {"trim_offsets": None}]
