"""A corpus, split at random into members, controls and held-out texts."""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxmem.core.errors import JaxmemError
from jaxmem.core.run_files import CONTROLS, FILES, HELD_OUT, MEMBERS
from jaxmem.text.conversations import Conversation
from jaxmem.text.records import Pair, Record
from jaxmem.text.sequences import Language, Sequences, check_ids, check_length
from jaxmem.text.source import Source
from jaxmem.text.store import Split, TokenStore
from jaxmem.text.tokenizer import ID
from jaxmem.training.options import PlantOptions


@dataclass
class Text:
    """A row, and the later rows whose scored tokens are the same.

    They become one row. Copies would all get the same score, and no test would keep its level.
    """

    index: int  # into the store of the scored sequences
    duplicates: list[str]
    part: str = HELD_OUT
    repeats: int = 0


def split_corpus(sequences: Sequences, options: PlantOptions) -> dict[int, Text]:
    """By row. Only the seed and the number of distinct texts decide which falls where."""
    firsts: dict[bytes, int] = {}
    texts: dict[int, Text] = {}
    rows, indices = sequences.rows.tolist(), sequences.indices.tolist()
    for name, row, index in zip(sequences.ids, rows, indices, strict=True):
        # Where a pair's prefix ends makes no difference to training.
        first = firsts.setdefault(Split(sequences.store[index].tokens, 0).digest(), row)
        if first == row:
            texts[row] = Text(index, [])
        else:
            texts[first].duplicates.append(name)

    members = round(options.member_share * len(texts))
    controls = round(options.control_share * len(texts))
    if members < len(options.repeats) or not 0 < controls < len(texts) - members:
        raise JaxmemError(
            f"{len(texts)} distinct texts are long enough: too few for a member at each of "
            f"{len(options.repeats)} numbers of repeats, a control and a held-out text"
        )
    drawn = np.random.default_rng([options.seed, 0]).permutation(list(texts)).tolist()
    for place, row in enumerate(drawn[:members]):
        texts[row].part, texts[row].repeats = MEMBERS, options.repeats[place % len(options.repeats)]
    for row in drawn[members : members + controls]:
        texts[row].part = CONTROLS
    return texts


def write_parts(source: Source, texts: dict[int, Text], folder: Path) -> None:
    with contextlib.ExitStack() as stack:
        files = {
            part: stack.enter_context((folder / name).open("w", encoding="ascii"))
            for part, name in FILES.items()
        }
        for record in source:
            if text := texts.get(record.row):
                row = {"id": record.id, "repeats": text.repeats, "duplicates": text.duplicates}
                line = json.dumps(row | _cells(record), default=np.ndarray.tolist)
                print(line, file=files[text.part])


def _cells(record: Record) -> dict[str, Any]:
    if isinstance(content := record.content, Conversation):
        return {"messages": content.turns}
    if isinstance(content, Pair):
        return content._asdict()
    return {"text" if isinstance(content, str) else "tokens": content}


def training_tokens(
    sequences: Sequences,
    members: list[Text],
    folder: Path,
    language: Language,
    options: PlantOptions,
) -> TokenStore:
    """The members in order, with every token but the first as a target."""
    if options.train_tokens and sequences.suffixes is None:
        raise JaxmemError("train_tokens is for whole texts: a pair is trained on as it is")
    store = TokenStore()
    for text, record in zip(members, Source(folder / FILES[MEMBERS]), strict=True):
        tokens, content = sequences.store[text.index].tokens, record.content
        if (count := options.train_tokens) and isinstance(content, str):
            tokens = language.tokenizer.heads([content], count, options.bos)[0][:, ID]
        elif count and isinstance(content, np.ndarray):
            tokens = content[:count]
        check_ids(tokens, language, f"the text {record.id}")
        check_length(len(tokens), language, f"the prefix and suffix of {record.id}")
        store.add(Split(tokens, 1))
    return store
