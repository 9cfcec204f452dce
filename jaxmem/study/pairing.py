"""Which documents a census has, and which controls go with each."""

import os
from collections.abc import Sequence
from typing import Any

from jaxmem.core.columns import CANDIDATE, CONTROL
from jaxmem.core.errors import JaxmemError
from jaxmem.core.provenance import DataRecord
from jaxmem.results.census import Pairing, controls_of
from jaxmem.results.survey import characters_kept, identity, left_out
from jaxmem.runs.folder import is_run
from jaxmem.study.pending import Input, PendingGroup, inputs_of
from jaxmem.study.study import Study
from jaxmem.text.documents import find_documents, path_of
from jaxmem.text.lists import describe_list, read_pairs
from jaxmem.text.source import Data


def pair_up(
    data: Any, controls: Any, pairs: Data | None, out: Any
) -> tuple[list[Input], tuple[Pairing, ...], DataRecord | None]:
    """An input for each document and each distinct control, their pairs, and any table of those."""
    listed = [(data, controls)] if pairs is None else read_pairs(pairs)
    if not listed or (len(listed) > 1 and any(control is None for _, control in listed)):
        raise JaxmemError("pairs must list at least one document, and a control for each")
    inputs: list[Input] = []
    places: dict[Any, range] = {}

    def indices(role: str, data: Any) -> range:
        key = role, os.fspath(data) if isinstance(data, str | os.PathLike) else id(data)
        if key not in places:
            start = len(inputs)
            inputs.extend(inputs_of(role, data, several=True))
            places[key] = range(start, len(inputs))
        elif role == CANDIDATE:
            raise JaxmemError(f"{str(data)[:120]} is in more than one pair")
        return places[key]

    pairings: list[Pairing] = []
    for documents, pool in (_expanded(*each, out) for each in listed):
        first, *others = documents
        tested = list(indices(CANDIDATE, first))  # stored runs have the controls after the first
        against = [index for each in pool for index in indices(CONTROL, each)]
        tested += [index for each in others for index in indices(CANDIDATE, each)]
        pairings += [(index, *against) if against else (index, None) for index in tested]
    return inputs, tuple(pairings), None if pairs is None else describe_list(pairs, len(listed))


def _expanded(data: Any, controls: Any, out: Any) -> tuple[list[Any], list[Any]]:
    """The documents and their controls. Where one lies within the other, the larger gives way."""

    def find(given: Any, besides: Sequence[Any] = ()) -> list[Any]:
        if given is None:
            return []
        is_finished = path_of(given) and is_run(given)
        return [given] if is_finished else find_documents(given, [*besides, out])

    documents, pool = find(data), find(controls)
    if len(pool) > len(documents):
        return documents, find(controls, documents)
    return find(data, pool), pool


def check_documents_differ(pending: Sequence[PendingGroup], pairings: Sequence[Pairing]) -> None:
    """Refuses documents and controls that are largely the same texts."""
    texts = [identity(each.described) for each in pending]
    tested: dict[tuple[int, ...], set[str]] = {}
    for pairing in pairings:
        tested.setdefault(controls_of(pairing), set()).add(texts[pairing[0]])
    for pool, documents in tested.items():
        controls = {texts[index] for index in pool}
        if 2 * len(shared := documents & controls) > min(len(documents), len(controls)):
            name = pending[texts.index(min(shared))].described["name"]
            raise JaxmemError(
                f"{len(shared):,} of {len(documents):,} documents, such as {name}, are also among "
                f"their {len(controls):,} controls; controls must be other text"
            )


def lengths(study: Study, pairings: Sequence[Pairing]) -> list[tuple[int, list[int]]]:
    """The characters of each document, with those of each of its distinct controls."""
    texts = [identity(each.described) for each in study.pending]
    kept = [
        int(characters_kept(each.described, left_out(each.described, exclusions)))
        for each, exclusions in zip(study.pending, study.exclusions, strict=True)
    ]
    pools = {
        pool: list({texts[index]: kept[index] for index in pool if kept[index]}.values())
        for pool in set(map(controls_of, pairings))
    }
    return [(max(kept[each[0]], 1), pools[controls_of(each)]) for each in pairings]
