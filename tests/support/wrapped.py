"""The smallest model that `wrap` takes."""

import jax
import numpy as np

from jaxmem.models.own.model import wrap
from tests import tiny

TABLE = np.random.default_rng(0).normal(size=(tiny.VOCABULARY, tiny.VOCABULARY)).astype(np.float32)


def bigram(table, tokens):
    return table[tokens]


def wrap_one(function=bigram, params=TABLE, tokenizer=None, **keywords):
    keywords = {"context": 32, "devices": jax.devices()[:1]} | keywords
    return wrap(function, params, tokenizer, **keywords)
