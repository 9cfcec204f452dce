"""Trains a small Flax model on half of a text, and measures what it has memorized of each half.

python examples/own_model.py
"""

from importlib import resources

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import jaxmem

VOCABULARY, CONTEXT, WIDTH, HEADS = 512, 32, 64, 4


class Block(nnx.Module):
    def __init__(self, rngs):
        self.attention_norm = nnx.LayerNorm(WIDTH, rngs=rngs)
        self.qkv = nnx.LinearGeneral(WIDTH, (3, HEADS, WIDTH // HEADS), rngs=rngs)
        self.output = nnx.Linear(WIDTH, WIDTH, rngs=rngs)
        self.mlp = nnx.Sequential(
            nnx.LayerNorm(WIDTH, rngs=rngs),
            nnx.Linear(WIDTH, 2 * WIDTH, rngs=rngs),
            nnx.gelu,
            nnx.Linear(2 * WIDTH, WIDTH, rngs=rngs),
        )

    def __call__(self, x, past):
        query, key, value = jnp.unstack(self.qkv(self.attention_norm(x)), axis=2)
        if past is None:
            mixed = jax.nn.dot_product_attention(query, key, value, is_causal=True)
        else:
            key, value = past.extend(key), past.extend(value)
            mixed = jax.nn.dot_product_attention(query, key, value, mask=past.mask[:, None])
        x += self.output(mixed.reshape(x.shape))
        return x + self.mlp(x)


class Transformer(nnx.Module):
    def __init__(self, rngs):
        self.tokens = nnx.Embed(VOCABULARY, WIDTH, rngs=rngs)
        self.positions = nnx.Embed(CONTEXT, WIDTH, rngs=rngs)
        self.blocks = nnx.List([Block(rngs), Block(rngs)])
        self.norm = nnx.LayerNorm(WIDTH, rngs=rngs)

    def __call__(self, tokens, past=None):
        positions = jnp.arange(tokens.shape[1]) if past is None else past.positions
        x = self.tokens(tokens) + self.positions(positions)
        for block in self.blocks:
            x = block(x, past)
        return self.tokens.attend(self.norm(x))


def train_tokenizer(text):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY, show_progress=False)
    tokenizer.train_from_iterator([text], trainer)
    return tokenizer


def licence_halves():
    """A tokenizer, and two sets of passages of one text."""
    text = resources.files("jaxmem").joinpath("data/apache-2.0.txt").read_text("utf-8")
    words = text.split()
    passages = [" ".join(words[start : start + CONTEXT]) for start in range(0, 1280, CONTEXT)]
    return train_tokenizer(text), passages[::2], passages[1::2]


def new_network():
    network = Transformer(nnx.Rngs(0))
    return network, nnx.Optimizer(network, optax.adam(3e-3), wrt=nnx.Param)


@nnx.jit
def train_step(network, optimizer, rows):
    def loss(network):
        logits = network(rows[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, rows[:, 1:]).mean()

    optimizer.update(network, nnx.grad(loss)(network))


def main():
    tokenizer, seen, unseen = licence_halves()
    rows = np.array([tokenizer.encode(text).ids[:CONTEXT] for text in seen])
    network, optimizer = new_network()
    for _ in range(150):
        train_step(network, optimizer, rows)

    model = jaxmem.wrap(Transformer.__call__, network, tokenizer, context=CONTEXT, cached=True)
    for name, texts in {"trained on": seen, "held out": unseen}.items():
        scores = jaxmem.score(model, texts, prefix=16, suffix=16)
        print(f"{name}: {float(scores.rate(n=100, p=0.9)):.0%} extracted")


if __name__ == "__main__":
    main()
