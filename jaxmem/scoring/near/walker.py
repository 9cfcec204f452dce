"""Walks many sequences' trees at once, so that their branches fill the model's steps."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from jaxmem.core.decoding import Decoding
from jaxmem.core.errors import JaxmemError
from jaxmem.models.forward import Forward
from jaxmem.scoring.near.expand import Expander
from jaxmem.scoring.near.walk import TreeSearch, Walk
from jaxmem.scoring.shapes import Capacity, ceil_div
from jaxmem.scoring.slots import FreeSlots, cache_size
from jaxmem.scoring.verbatim import redoing_overflows
from jaxmem.text.store import TokenStore

_MOST_WALKS = 64  # in a replica, for each 256 tokens of its step


def walk_trees(
    forward: Forward,
    store: TokenStore,
    suffixes: np.ndarray,
    decoding: Decoding,
    search: TreeSearch,
    batch_size: int | None = None,
    indices: np.ndarray | None = None,
) -> Iterator[tuple[int, Walk]]:
    """Yields the finished walks of `indices`: by default, all whose entry in `suffixes` is not 0.

    A search that cannot be done is refused at once, before the first is asked for.
    """
    if not forward.slot_bytes:
        raise JaxmemError("near-verbatim scores need a model with a cache")
    capacity = Capacity.of(forward)
    indices = np.flatnonzero(suffixes) if indices is None else indices
    least, wanted = search.slots(int(store.prefixes[indices].max()), int(suffixes.max()))
    if least * forward.slot_bytes > 2 * capacity.cache_bytes << forward.halvings:
        raise JaxmemError(
            f"one sequence's beam would take {least * forward.slot_bytes / 1e9:.1f} GB of cache; "
            "lower beam_width or replicates"
        )
    most_walks = ceil_div(_MOST_WALKS * capacity.suffix_tokens, 256)
    at_once = min(most_walks, ceil_div(len(indices), forward.replicas))
    slots = cache_size(forward, capacity, least=least, useful=wanted * at_once)

    def run(forward: Forward, indices: np.ndarray) -> Iterator[tuple[int, Walk]]:
        expander = Expander(forward, slots, decoding, search, batch_size)
        # Longest first, so that neighbours' prefixes need little padding.
        pending = deque(indices[np.argsort(-store.prefixes[indices], kind="stable")].tolist())
        free = [FreeSlots(slots) for _ in range(forward.replicas)]
        live: list[list[Walk]] = [[] for _ in free]  # by replica
        while pending or any(live):
            new: list[list[Walk]] = [[] for _ in free]
            while pending:
                split = store[pending[0]].cut(suffixes[pending[0]])
                count = min(search.slots(split.prefix, split.suffix)[1], slots)
                replica = max(range(len(free)), key=lambda each: len(free[each]))
                if count > len(free[replica]):
                    break
                walk = Walk(pending.popleft(), split, search, free[replica].take(count))
                new[replica].append(walk)
                live[replica].append(walk)
            expander.run_prefixes(new)

            work = [[(walk, walk.next_branches()) for walk in share] for share in live]
            expansions = expander.expand(work)
            for replica, share in enumerate(work):
                for walk, branches in share:
                    walk.advance(branches, expansions[walk])
                    if walk.done:
                        free[replica].give_back(walk.slots)
                        yield walk.index, walk
            live = [[walk for walk in share if not walk.done] for share in live]

    return redoing_overflows(run, forward, indices, lambda walk: walk.broken)
