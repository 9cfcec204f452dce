import json
import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from scipy.special import log_softmax

import jaxmem
from examples import own_model as example
from jaxmem import JaxmemError
from jaxmem.models.cache import Step
from jaxmem.models.own.forward import apply_function, run_plain
from jaxmem.models.own.model import wrap
from tests import tiny
from tests.support.wrapped import TABLE, bigram, wrap_one

VOCABULARY = tiny.VOCABULARY


class Attentive(linen.Module):
    @linen.compact
    def __call__(self, tokens):
        x = linen.Embed(VOCABULARY, 8)(tokens) + linen.Embed(32, 8)(jnp.arange(tokens.shape[1]))
        x += linen.MultiHeadAttention(2)(x, mask=linen.make_causal_mask(tokens))
        return linen.Dense(VOCABULARY)(x)


class Recurrent(eqx.Module):
    table: jax.Array
    slot: eqx.nn.GRUCell
    mlp: eqx.nn.MLP  # whose activations are leaves, but not arrays

    def features(self, tokens):
        def advance(state, token):
            return (self.slot(self.table[token], state),) * 2

        return jax.vmap(lambda row: jax.lax.scan(advance, jnp.zeros(8), row)[1])(tokens)

    def head(self, features):
        return 9 * jax.vmap(self.mlp)(features)


def linen_model():
    network = Attentive()
    variables = jax.jit(network.init)(jax.random.key(0), np.zeros((1, 2), int))
    return wrap(network.apply, variables, context=32), lambda row: network.apply(variables, row)


def equinox_model():
    key = jax.random.key(0)
    layers = eqx.nn.GRUCell(8, 8, key=key), eqx.nn.MLP(8, VOCABULARY, 8, 1, key=key)
    network = Recurrent(jnp.array(TABLE[:, :8]), *layers)
    model = wrap(Recurrent.features, network, context=32, head=Recurrent.head)
    return model, lambda row: jax.vmap(network.head)(network.features(row))


@pytest.fixture(scope="module")
def network():
    return example.Transformer(nnx.Rngs(0))


@pytest.fixture(scope="module")
def cached(network):
    return wrap(example.Transformer.__call__, network, context=32, cached=True)


def assert_scores_follow(model, function):
    """On rows of unlike lengths, which follow the model's best few tokens and then may stray."""
    function, rng = jax.jit(function), np.random.default_rng(0)
    rows = rng.integers(0, VOCABULARY, (10, 30))
    prefixes, expected = rng.integers(1, 10, len(rows)), np.zeros(len(rows))
    for at in range(1, 30):
        logits = np.asarray(function(rows), float)[:, at - 1]
        for i in np.flatnonzero((prefixes <= at) & (at < prefixes + 20)):
            best, rank = np.argsort(-logits[i]), 9 if rng.random() < 0.04 else rng.integers(3)
            rows[i, at] = best[rank]
            expected[i] += log_softmax(logits[i, best[:5]])[rank] if rank < 5 else -np.inf
    assert 0 < np.isfinite(expected).sum() < len(rows)
    pairs = [
        {"prefix": r[:p], "suffix": r[p : p + 20]} for r, p in zip(rows, prefixes, strict=True)
    ]
    scores = jaxmem.score(model, pairs, decoding="top_k=5")
    np.testing.assert_allclose(scores.log_probs(), expected, atol=1e-3)


@pytest.mark.parametrize("make", [linen_model, equinox_model])
def test_a_plain_function_scores_as_when_called_directly(make):
    model, function = make()
    assert_scores_follow(model, function)
    with pytest.raises(JaxmemError, match="cached"):
        model.forward("auto").new_cache(8)


def test_a_cached_function_scores_as_when_called_without_a_cache(cached, network):
    assert cached.forward("auto").slot_bytes == 2 * 2 * example.WIDTH * 4
    assert_scores_follow(cached, network)


def test_a_cached_function_gets_a_tree_as_its_mask(cached, network):
    """A prefix of three tokens in the cache, then two branches of two tokens in one step."""
    forward, rows = cached.forward("auto"), cached.mesh.size
    cache = forward.new_cache(8)

    def step(*fields):
        return Step(*(np.array([field] * rows) for field in fields))

    forward.features(step([5, 6, 7], *[[0, 1, 2]] * 4), cache, keep=1)
    ancestors = np.hstack([np.ones((4, 3)), np.kron(np.eye(2), np.tri(2))]).astype(bool)
    places = [0, 1, 2, 3, 4, 3, 4]
    tree = step([8, 9, 10, 11], places[3:], places, [3, 4, 5, 6], range(7), ancestors)
    expected = network(np.array([[5, 6, 7, 8, 9], [5, 6, 7, 10, 11]]))[:, 3:].reshape(4, -1)
    np.testing.assert_allclose(forward.features(tree, cache, keep=4)[:4], expected, atol=1e-4)


def test_each_kind_of_tokenizer_gives_the_same_scores(tmp_path):
    tokenizer = tiny.tokenizer(adds_bos=True)
    tokenizer.save_pretrained(tmp_path)
    ids = tokenizer(tiny.LICENCE)["input_ids"][:8]
    expected = log_softmax(TABLE, axis=-1)[ids[3:-1], ids[4:]].sum()
    for each in (tokenizer, tokenizer.backend_tokenizer, tmp_path):
        model = wrap_one(tokenizer=each)
        scores = jaxmem.score(model, [tiny.LICENCE], prefix=4, suffix=4, decoding="temperature=1")
        np.testing.assert_allclose(scores.log_probs(), [expected], atol=1e-4)
    assert model.end_tokens == (0,)


def test_a_row_one_longer_than_the_context_gives_the_function_no_more_than_that():
    def positional(table, tokens):
        return table[tokens] + table[:11][: tokens.shape[1]]  # a wider input would not broadcast

    row = np.arange(12)
    pairs = [{"prefix": row[:5], "suffix": row[5:end]} for end in (12, 8)]
    scores = jaxmem.score(wrap_one(positional, context=11), pairs, decoding="temperature=1")
    by_token = log_softmax(2 * TABLE[:11], axis=-1)[row[4:-1], row[5:]]
    np.testing.assert_allclose(scores.log_probs(), [by_token.sum(), by_token[:3].sum()], atol=1e-4)


def test_the_fingerprint_follows_the_params_and_the_program():
    def fingerprint(*arguments, **keywords):
        return json.loads(json.dumps(wrap_one(*arguments, **keywords).describe()))["fingerprint"]

    first = fingerprint()
    assert first == fingerprint(bigram, TABLE.copy(), devices=jax.devices()[1:3])
    assert first != fingerprint(bigram, TABLE + (TABLE[7, 7] == TABLE))
    assert first != fingerprint(lambda table, tokens: 2 * table[tokens])


def test_products_are_true_float32_on_any_device():
    """A CPU ignores the setting, so only the lowered program can show it."""
    model = wrap_one(lambda t, tokens: jax.jit(jnp.dot)(t[tokens], t), head=lambda t, x: x @ t)
    forward, step = model.forward("auto"), Step(*[np.zeros((1, 4), np.int32)] * 3)
    body = apply_function.lower(run_plain, forward.function, step, None, 4, model.mesh)
    head = jax.jit(lambda readout: readout.logits(TABLE)).lower(forward.readout)
    products = re.findall("dot_general.*", body.as_text() + head.as_text())
    assert ["HIGHEST" in product for product in products] == [True, True]


def forgets_positions(table, tokens, past):
    return past.mask @ past.extend(table[tokens] * jnp.arange(tokens.shape[1])[:, None])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"function": lambda t, x: t[x] + t[x].mean(1, keepdims=True)}, "later tokens"),
        ({"function": lambda t, x: t[x[:, -1]]}, r"\(rows, time, vocabulary\)"),
        ({"function": lambda t, x: (t[x], None)}, "not tuple"),
        ({"function": lambda t, x: jnp.log(t[x])}, "NaN"),
        ({"function": forgets_positions, "cached": True}, "change with the cache"),
        ({"function": lambda t, x, past: t[x], "cached": True}, "past.extend"),
        ({"cached": True}, "TypeError: bigram"),
        ({"tokenizer": str.split}, "the tokenizer must be"),
        ({"context": None}, "context"),
    ],
)
def test_mistakes_are_caught_before_any_score(mistake, message):
    with pytest.raises(JaxmemError, match=message):
        wrap_one(**mistake)


def test_what_a_function_cannot_do_is_refused():
    with pytest.raises(JaxmemError, match=r"jaxmem\.wrap"):
        jaxmem.score(bigram, [[1, 2]])
    with pytest.raises(JaxmemError, match="a tokenizer"):
        jaxmem.score(wrap_one(), ["some text"], prefix=1, suffix=1)
    with pytest.raises(JaxmemError, match="float16"):
        jaxmem.score(wrap_one(), [[1, 2]], prefix=1, suffix=1, precision="float16")


def test_the_example_finds_what_it_trained_on(capsys):
    example.main()
    assert capsys.readouterr().out == "trained on: 100% extracted\nheld out: 0% extracted\n"
