"""Conversations, in the forms in which data sets publish them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmem.core.errors import JaxmemError

_SHAREGPT_ROLES = {"human": "user"} | dict.fromkeys(("gpt", "chatgpt", "bing", "bard"), "assistant")
_TEXT_PARTS = ("text", "input_text", "output_text")


@dataclass(frozen=True)
class Conversation:
    turns: list[dict[str, Any]]  # each with a role and a content, as chat templates take them

    @classmethod
    def of(cls, messages: Iterable[Any], where: str) -> "Conversation":
        return cls([_turn(each, f"{where}: message {n}") for n, each in enumerate(messages)])

    @property
    def replies(self) -> list[str]:
        return [turn["content"] for turn in self.turns if turn["role"] == "assistant"]


def is_conversation(value: Any) -> bool:
    return _is_list(value) and len(value) > 0 and isinstance(value[0], Mapping)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)


def _turn(message: Any, where: str) -> dict[str, Any]:
    given = dict(message) if isinstance(message, Mapping) else {}
    if given.get("role") is None and isinstance(given.get("from"), str) and "value" in given:
        speaker = given.pop("from")
        given["role"] = _SHAREGPT_ROLES.get(speaker.lower(), speaker.lower())
        given["content"] = given.pop("value")
    if _is_list(given.get("content")):
        given["content"] = "".join(_text_of(part, where) for part in given["content"])
    turn = {"content": ""} | {key: value for key, value in given.items() if value is not None}
    are_texts = all(isinstance(turn.get(key), str) for key in ("role", "content"))
    if "content" not in given or not are_texts:
        raise JaxmemError(f"{where} needs a role and a content, or from and value, both texts")
    return turn


def _text_of(part: Any, where: str) -> str:
    if isinstance(part, Mapping) and part.get("type", "text") in _TEXT_PARTS:
        part = part.get("text")
    if not isinstance(part, str):
        raise JaxmemError(f"{where} has a part that is not text, such as a picture")
    return part
