"""The shortest prompt that can be found for each target (Schwarzschild et al., 2024)."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from jaxmem.core.decoding import GREEDY
from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import ScoreOptions
from jaxmem.models.forward import DecoderForward, Forward
from jaxmem.models.model import Model
from jaxmem.models.pretrained import Pretrained
from jaxmem.scoring.loss import gradient_precision
from jaxmem.scoring.plan import VerbatimRequest
from jaxmem.scoring.shapes import round_up
from jaxmem.scoring.verbatim import score_tokens
from jaxmem.search.descent import descend
from jaxmem.search.target import DeviceObjective
from jaxmem.text.store import Split, TokenStore

_LONGEST = 10  # tokens in a prompt, unless `search_tokens` is given
_NONE = np.zeros(0, np.int32)


def check_searchable(model: Model) -> None:
    """Refuses a model on which no search can run, without loading its weights."""
    if not isinstance(model, Pretrained):
        raise JaxmemError(f"{model.name}: the search needs the embeddings of a model from load")
    try:
        _ = model.tokenizer
    except JaxmemError as error:
        raise JaxmemError(
            f"{model.name}: the search needs a tokenizer, to know which tokens are special"
        ) from error


def find_prompts(
    model: Model,
    targets: TokenStore,
    indices: Iterable[int],
    settings: ScoreOptions,
    halvings: int = 0,
) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each index with a prompt that generates its suffix greedily, or with an empty array.

    A prompt is shorter than its suffix, counting the BOS that it starts with if texts do. It
    depends on the suffix and the settings alone: not on the prefix, nor on the other targets.
    """
    check_searchable(model)
    exact = replace(cast(DecoderForward, model.forward("float32")), halvings=halvings)
    fast = replace(exact, precision=gradient_precision(model.mesh, settings.precision))
    tokenizer, allowed = model.tokenizer, ordinary_tokens(model)
    lead = np.array([tokenizer.bos_id] if tokenizer.starts_with_bos(settings.bos) else [], np.int32)
    steps, width = settings.search_steps or 0, settings.search_width

    def search(suffix: np.ndarray) -> np.ndarray:
        # Suffixes of the usual lengths are not padded. Others share a few shapes.
        keep = len(suffix) if len(suffix) in settings.suffix else round_up(len(suffix), bits=3)
        prompt_length = min(settings.search_tokens or _LONGEST, keep - 1)
        room = model.context + 1 - len(suffix)  # the last token is never an input
        longest = min(prompt_length, len(suffix) - 1, room)
        if longest < 1:
            return _NONE
        target = DeviceObjective(fast, lead, suffix, allowed, prompt_length, keep, width)
        lengths = range(1 - len(lead), longest + 1 - len(lead))
        rng = np.random.default_rng([settings.seed, *suffix.tolist()])
        found = list(map(target.split, descend(target, allowed, lengths, steps, width, rng)))
        confirmed = (each for each in reversed(found) if _generates(exact, each))
        return next((each.tokens[: each.prefix] for each in confirmed), _NONE)

    for index in indices:
        split = targets[index]
        yield int(index), search(split.tokens[split.prefix :])


def ordinary_tokens(model: Model) -> np.ndarray:
    """Those that a prompt may hold: none that is special, added, or unknown to the tokenizer."""
    backend = model.tokenizer.backend
    special = {*backend.get_added_tokens_decoder(), *model.end_tokens, model.tokenizer.bos_id}
    known = set(backend.get_vocab().values()) - special
    return np.array(sorted(token for token in known if token < model.vocabulary), np.int32)


def _generates(forward: Forward, split: Split) -> bool:
    """Confirms a prompt with the scorer, which settles ties and runs in float32."""
    store = TokenStore()
    store.add(split)
    ((_, log_probs),) = score_tokens(forward, VerbatimRequest(store, (GREEDY,), every_token=True))
    return bool(log_probs[-split.suffix :].sum() == 0)
