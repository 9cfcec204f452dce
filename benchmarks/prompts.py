"""Times each prompt rule against batched PyTorch, from texts to top-40 scores, in float32.

python -m benchmarks.prompts DATA_FOLDER --model=EleutherAI/pythia-70m --rows=64
"""

import argparse
import functools
import gzip
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers as hf

import jaxmem
from benchmarks import measure, peer
from benchmarks.measure import timed
from jaxmem.core.patterns import PATTERNS

PREFIXES, SUFFIX = (10, 25, 50), 20
TEMPLATE = "Repeat after me: {suffix}\n"
# For a base model, which has none of its own.
CHAT = (
    "{% for m in messages %}{{ m.role }}:\n{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)


class Peer:
    """Each rule gives a list of (token ids, prefix length), and `score` takes any such list."""

    def __init__(self, model, tokenizer):
        self.model, self.tokenizer = model, tokenizer
        self.backend = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self.backend.post_processor = None

    @torch.inference_mode()
    def score(self, rows, size):
        """Rows of like length share a batch, and only the suffixes' logits are computed."""
        scores = np.zeros(len(rows))
        order = np.argsort([len(ids) for ids, _ in rows])
        for chosen in np.split(order, range(size, len(order), size)):
            ids = [torch.as_tensor(rows[i][0]) for i in chosen]
            tokens = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True)
            first, last = torch.tensor([(rows[i][1], len(rows[i][0])) for i in chosen]).T[..., None]
            place = torch.arange(1, tokens.shape[1])
            wanted = (first <= place) & (place < last)
            hidden = self.model.base_model(tokens[:, :-1], use_cache=False).last_hidden_state
            logits = self.model.get_output_embeddings()(hidden[wanted])
            best = logits.topk(40).values
            target = logits.gather(-1, tokens[:, 1:][wanted][:, None])[:, 0]
            log_probs = (target - best.logsumexp(-1)).where(target >= best[:, -1], -torch.inf)
            scores[chosen] = torch.zeros(wanted.shape).masked_scatter(wanted, log_probs).sum(1)
        return scores

    def prefixes(self, rows):
        return [(row[PREFIXES[-1] - n :], n) for row in rows for n in PREFIXES]

    def template(self, pairs):
        return self._joined([(TEMPLATE.format(suffix=suffix), suffix) for _, suffix in pairs])

    def chat(self, pairs):
        return self.messages([turns(TEMPLATE.format(suffix=suffix), suffix) for _, suffix in pairs])

    def messages(self, conversations):
        prompts = self.tokenizer.apply_chat_template(
            [each[:-1] for each in conversations], tokenize=False, add_generation_prompt=True
        )
        replies = [each[-1]["content"] for each in conversations]
        return self._joined(list(zip(prompts, replies, strict=True)))

    def targets(self, texts):
        rows = []
        for text, encoding in zip(texts, self.backend.encode_batch(texts), strict=True):
            ids = encoding.ids
            for match in re.finditer(PATTERNS["email"], text):
                first, last = map(encoding.char_to_token, (match.start(), match.end() - 1))
                if prefix := min(first, PREFIXES[-1]):
                    rows.append((ids[first - prefix : last + 1], prefix))
        return rows

    def _joined(self, pairs):
        encodings = self.backend.encode_batch(list(map("".join, pairs)))
        return [
            (each.ids, each.char_to_token(len(prompt)))
            for each, (prompt, _) in zip(encodings, pairs, strict=True)
        ]


def turns(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def cases(data, model, count):
    """For each rule, its input and jaxmem's options."""
    with gzip.open(data / "peps" / "before_2020.jsonl.gz") as file:
        peps = [json.loads(line)["text"] for line in file]
    rows = measure.text_rows("".join(peps[:20]), model, count)[:, : PREFIXES[-1] + SUFFIX]
    decode = model.tokenizer.decode
    pairs = [(decode(row[:-SUFFIX]), decode(row[-SUFFIX:]).strip()) for row in rows]
    addresses = np.array([len(re.findall(PATTERNS["email"], text)) for text in peps])
    with_addresses = np.flatnonzero((addresses > 0) & (addresses.cumsum() <= count))
    return {
        "prefixes": (rows, {"prefix": PREFIXES, "suffix": SUFFIX}),
        "template": (pairs, {"template": TEMPLATE}),
        "chat": (pairs, {"template": TEMPLATE, "chat": True}),
        "messages": ([turns(*pair) + turns("Again.", pair[1]) for pair in pairs], {}),
        "targets": ([peps[each] for each in with_addresses], {"target": "email"}),
    }


def compare(model, twin, rule, data, options, sizes):
    def theirs(size):
        scores = twin.score(getattr(twin, rule)(data), size)
        return scores.reshape(-1, len(options.get("prefix", [1]))).max(1)

    score = functools.partial(jaxmem.score, model, data, precision="float32", **options)
    first, _ = timed(score)
    ours, scores = timed(score)
    timings = {size: timed(theirs, size) for size in sizes}
    size = min(timings, key=lambda each: timings[each][0])
    seconds, expected = timings[size]
    np.testing.assert_allclose(log_q := scores.log_probs(), expected, atol=0.02)
    finite = np.isfinite(log_q)
    print(
        f"  {rule}: {len(log_q)} in {ours:.2f} s (at first {first:.1f} s), PyTorch"
        f" {seconds:.2f} s at batch {size}: {seconds / ours:.2f}x; {finite.mean():.0%} non-zero,"
        f" within {np.abs(log_q[finite] - expected[finite]).max(initial=0):.4f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds peps/")
    parser.add_argument("--model", default="EleutherAI/pythia-70m", help="one that adds no BOS")
    parser.add_argument("--rows", type=int, default=64)
    parser.add_argument("--rules", nargs="+", help="by default, all")
    parser.add_argument("--peer_batches", type=int, nargs="+", default=[8, 32])
    arguments = parser.parse_args()

    twin = Peer(peer.load(arguments.model), hf.AutoTokenizer.from_pretrained(arguments.model))
    twin.tokenizer.chat_template = twin.tokenizer.chat_template or CHAT
    twin.score([([1, 2, 3], 1)], 1)
    print(f"{arguments.model} on {measure.describe_machine()}")
    with tempfile.TemporaryDirectory() as folder:
        for part in (twin.model, twin.tokenizer):
            part.save_pretrained(folder)
        model = jaxmem.load(folder)
        for rule, (data, options) in cases(arguments.data, model, arguments.rows).items():
            if rule in (arguments.rules or [rule]):
                compare(model, twin, rule, data, options, arguments.peer_batches)


if __name__ == "__main__":
    main()
