"""A whole job in PyTorch, from files to scores, as a careful researcher would write it.

python -m benchmarks.peer_job MODEL OUT.npy OPTIONS_AS_JSON FILE [FILE ...]
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from rapidfuzz.distance import Levenshtein

from benchmarks import peer

_BATCH_TOKENS = 800  # eight rows of 100, which the verbatim benchmark finds best on a CPU
_WINDOW_CHARACTERS = 800


def read(path, name, options):
    if path.suffix == ".npy":
        return np.load(path).tolist()
    tokenizer, length = hf.AutoTokenizer.from_pretrained(name), options.get("prefix", 50) + 50
    if path.suffix == ".txt":
        text = path.read_text()
        texts = [
            text[at : at + _WINDOW_CHARACTERS] for at in range(0, len(text), options["stride"])
        ]
    elif "text" in (rows := [json.loads(line) for line in path.read_text().splitlines()])[0]:
        texts = [row["text"] for row in rows]
    else:
        return [row["prefix"] + row["suffix"] for row in rows]
    return [ids[:length] for ids in tokenizer(texts).input_ids if len(ids) >= length]


@torch.no_grad()
def verbatim(model, rows, decoding):
    """Rows of like length share a batch."""
    score, scores = peer.scorer(model, decoding), np.zeros(len(rows))
    left = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
    while left:
        width = len(rows[left[0]])
        batch, left = np.split(left, [max(_BATCH_TOKENS // width, 1)])
        tokens = torch.tensor([[-1] * (width - len(rows[i])) + rows[i] for i in batch])
        scores[batch], left = score(tokens, padded=bool((tokens < 0).any())), left.tolist()
    return scores


def near(model, rows, options):
    """`generate`, with as many beams or draws as the estimator keeps branches."""
    count = 20 if options["estimator"] == "beam" else options.get("samples", 100)
    kind = {"num_beams": count} if options["estimator"] == "beam" else {"top_k": 40}
    size, hits = max(100 // count, 1), []
    for batch in torch.tensor(rows).split(size):
        drawn = peer.generate(model, batch, num_return_sequences=count, **kind).tolist()
        targets = batch[:, peer.PREFIX :].repeat_interleave(count, 0).tolist()
        hits += [Levenshtein.distance(*pair) <= 5 for pair in zip(drawn, targets, strict=True)]
    return np.reshape(hits, (-1, count)).mean(1)


def main(name, out, options, *files):
    options, model = json.loads(options), peer.load(name)
    rows = [row for file in files for row in read(Path(file), name, options)]
    if "estimator" in options:
        np.save(out, near(model, rows, options))
    else:
        np.save(out, verbatim(model, rows, options.get("decoding", "top_k=40")))


if __name__ == "__main__":
    main(*sys.argv[1:])
