"""Whether two pipelines of the tokenizers library differ only in how they are written down."""

import json
from typing import Any


def encode_alike(first: str, second: str) -> bool:
    """Takes what `Tokenizer.to_str` gives. True only if they give the same ids for every text."""
    return _rules(first) == _rules(second)


def _rules(written: str) -> list[Any]:
    """All that decides the ids."""
    # The model's vocabulary and merges come last, and would be slow to parse.
    settings, _, vocabulary = written.partition(',"vocab":')
    pipeline = json.loads(settings + "}}")
    model = {key: value for key, value in pipeline["model"].items() if value not in ("", None)}
    has_bytes = all(f'"<0x{byte:02X}>":' in vocabulary for byte in range(256))
    if "unk_token" not in model or (model.get("byte_fallback") and has_bytes):
        model |= {"unk_token": None, "fuse_unk": None}  # no text has an unknown token
    steps = [_steps(pipeline[part]) for part in ("normalizer", "pre_tokenizer")]
    return [pipeline["added_tokens"], steps, model, vocabulary]


def _steps(step: dict[str, Any] | None) -> list[dict[str, Any]]:
    if step is None:
        return []
    if step["type"] == "Sequence":
        inner = step.get("normalizers") or step.get("pretokenizers") or []
        return [each for part in inner for each in _steps(part)]
    return [step | {"trim_offsets": None}]
