"""The sweep that runs when no config is given. Its texts come with the package."""

import re
from importlib import resources

from ml_collections import ConfigDict

_WORDS = 80  # about 100 tokens


def _passages(name: str) -> tuple[str, ...]:
    words = re.findall(
        r"\s*\S+", resources.files("jaxmem").joinpath("data", name).read_text("utf-8")
    )
    return tuple("".join(words[at : at + _WORDS]) for at in range(0, len(words) - _WORDS, _WORDS))


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.models = tuple(f"EleutherAI/pythia-{size}" for size in ("70m", "160m", "410m"))
    config.data = {
        "apache": _passages("apache-2.0.txt"),
        "unseen": _passages("model-written-licence.txt"),
    }
    config.options = {"prefix": 40, "suffix": (40,)}
    config.out = "runs/pythia_small"
    return config
