"""A probe: its figures, what it compiles and keeps, and the params that it takes."""

import gc
import re
import weakref
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from flax import nnx
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxmem
from examples import watch_training
from jaxmem import JaxmemError, Probe
from jaxmem.models import forward as forwards
from jaxmem.models.own import split
from jaxmem.models.precision import Precision
from jaxmem.text.tokenizer import Tokenizer
from tests import oracle, tiny
from tests.support.checkpoints import load
from tests.support.compiling import programs_compiled
from tests.support.wrapped import TABLE, wrap_one

PREFIX, SUFFIX = 4, 8
CUT = {"prefix": PREFIX, "suffix": SUFFIX}
RANDOM = np.random.default_rng(0).integers(1, tiny.VOCABULARY, (24, PREFIX + SUFFIX))


@pytest.fixture(scope="module")
def rows(twin):
    """Texts that the model generates greedily, that it samples, and that it cannot produce."""
    greedy = oracle.generate(twin, RANDOM[:6, :PREFIX], SUFFIX)
    sampled = oracle.generate(twin, RANDOM[6:18, :PREFIX], SUFFIX, top_k=3)
    return np.concatenate([greedy, sampled, RANDOM[:6, ::-1]])


def expected_figures(twin, rows, budget=1e5):
    def log_probs(decoding):
        return np.array([oracle.log_prob(twin, row, PREFIX, decoding) for row in rows])

    return {
        "greedy_rate": np.mean(log_probs("greedy") == 0),
        "rate": np.mean(1 - (1 - np.exp(log_probs("top_k=40"))) ** budget >= 0.95),
        "mean_loss": log_probs("temperature=1").mean() / SUFFIX,
    }


def test_the_figures_are_those_of_transformers_and_of_calibrate(model, twin, rows):
    options = CUT | {"metric": ["loss", "min_k"], "alpha": 0.1, "budget": 1e9}
    found = Probe(model, rows, RANDOM, **options)()
    assert {type(value) for value in found.values()} == {float}

    expected = expected_figures(twin, rows, 1e9)
    assert 0 < expected["greedy_rate"] < expected["rate"] < 1
    expected |= {f"control_{k}": v for k, v in expected_figures(twin, RANDOM, 1e9).items()}
    losses = [
        [oracle.log_prob(twin, r, PREFIX, "temperature=1") for r in x] for x in (rows, RANDOM)
    ]
    expected["auc_loss"] = scipy.stats.mannwhitneyu(*losses).statistic / 24**2
    tested = jaxmem.calibrate(model, rows, RANDOM, **options)
    expected |= {
        "auc": tested.auc(metric="extraction"),
        "auc_min_k": tested.auc(metric="min_k"),
        "calibrated_rate": tested.rate(metric="extraction"),
        "calibrated_rate_loss": tested.rate(metric="loss"),
        "calibrated_rate_min_k": tested.rate(metric="min_k"),
        "mean_min_k": tested.candidates.scores.metric("min_k").mean(),
        "control_mean_min_k": tested.controls.scores.metric("min_k").mean(),
    }
    assert found == pytest.approx({k: float(v) for k, v in expected.items()}, abs=1e-5)


def test_nothing_is_compiled_when_every_text_comes_to_be_memorized(model, twin, monkeypatch):
    starts = np.random.default_rng(1).integers(1, tiny.VOCABULARY, (150, PREFIX))
    rows = oracle.generate(twin, starts, 20)
    # A model this small would never exit early, and an accelerator's steps follow its free memory.
    monkeypatch.setattr("jaxmem.scoring.plan.StepPlan._is_small", lambda *_: False)
    monkeypatch.setattr("jaxmem.scoring.shapes.platform", lambda _: "gpu")
    probe, weights = Probe(model, rows, prefix=PREFIX, suffix=20), model.decoder.arrays()
    untrained = weights | {"head.output.weight": -weights["head.output.weight"]}
    with programs_compiled() as first:
        assert probe(untrained) == {"greedy_rate": 0, "rate": 0}
    monkeypatch.setattr(forwards, "free_bytes", lambda _: 10**5)
    on_host = jax.tree.map(np.asarray, weights)
    with programs_compiled() as later:
        for params in (weights, on_host, nnx.state(model.decoder), model.decoder, None):
            assert probe(params)["greedy_rate"] == 1
    assert first
    assert later == []


def test_texts_are_tokenised_and_the_reference_is_scored_once(folder, saved, monkeypatch):
    model, texts = load(folder), [tiny.LICENCE[at:][:200] for at in range(900, 2000, 200)]
    options = CUT | {"metric": "zlib", "reference": load(saved("gpt2")[1])}
    scores = jaxmem.score(model, texts, **options)
    probe = Probe(model, iter(texts), **options)
    first = probe()
    for name in ("zlib", "reference"):
        assert first[f"mean_{name}"] == pytest.approx(scores.metric(name).mean(), abs=1e-6)
    for owner, name in [(Tokenizer, "heads"), (type(model), "describe"), (type(model), "forward")]:
        monkeypatch.setattr(owner, name, None)
    assert probe() == first


def test_pairs_of_several_lengths_get_one_calibrated_rate(model):
    def pairs(rows):
        return [(row[:3], row[3 : 5 if n % 3 else 9]) for n, row in enumerate(rows)]

    seen, unseen = pairs(RANDOM), pairs(RANDOM[:, ::-1])
    options = {"decoding": "temperature=1", "alpha": 0.3}
    tested = jaxmem.calibrate(model, seen, unseen, **options)
    expected = (2 * float(tested.rate(suffix=2)) + float(tested.rate(suffix=6))) / 3
    assert Probe(model, seen, unseen, **options)()["calibrated_rate"] == pytest.approx(expected)


def test_a_tied_head_follows_the_embedding_in_every_form_of_params(saved):
    model = load(saved("gpt2")[1])
    probe, table = Probe(model, RANDOM, metric="loss", **CUT), "embedding.tokens.weight"
    before, weights = probe(), model.decoder.arrays()
    found = probe(weights | {table: weights[table] / 2})
    assert found != before == probe()
    model.decoder.weights()[table][...] /= 2
    assert found == probe() == probe(nnx.state(model.decoder)) == probe(model.decoder)
    expected = jaxmem.score(model, RANDOM, metric="loss", **CUT).metric("loss").mean()
    assert found["mean_loss"] == pytest.approx(expected, abs=1e-6)


def bigram_loss(table, rows=RANDOM):
    log_probs = scipy.special.log_softmax(np.asarray(table, float), axis=1)
    return log_probs[rows[:, PREFIX - 1 : -1], rows[:, PREFIX:]].mean()


@pytest.mark.parametrize("is_loaded", [False, True])
def test_params_may_be_donated_and_are_not_kept(model, is_loaded):
    params = model.decoder.arrays() if is_loaded else {"table": TABLE, "scale": jnp.array(1.0)}
    params = jax.tree.map(lambda x: jnp.asarray(x).copy(), params)
    if not is_loaded:
        model = wrap_one(lambda p, tokens: p["scale"] * p["table"][tokens], params)
    probe = Probe(model, RANDOM, metric="loss", **CUT)
    step = jax.jit(lambda p: jax.tree.map(lambda x: x * np.float32(0.5), p), donate_argnums=0)
    losses = [probe(params)["mean_loss"]]
    donated, params = params, step(params)
    with pytest.raises(JaxmemError, match="was deleted, as by a step that donates"):
        probe(donated)
    assert Probe(model, RANDOM, **CUT)(params)["rate"] == 0  # a second, of a model that is stale

    gc.collect()
    gc.disable()  # a cycle would hold the memory for as long as the collector pleased
    try:
        count, watched = len(jax.live_arrays()), list(map(weakref.ref, params.values()))
        with programs_compiled() as compiled:
            losses.append(probe(params)["mean_loss"])
        assert len(jax.live_arrays()) == count
        del params
        assert not any(each() is not None for each in watched)
    finally:
        gc.enable()
    assert compiled == []
    assert is_loaded or losses == pytest.approx([bigram_loss(TABLE), bigram_loss(TABLE / 4)])


class Network(nnx.Module):
    def __init__(self):
        self.table, self.scale = nnx.Param(jnp.asarray(TABLE)), nnx.BatchStat(jnp.ones(()))
        self.dropout = nnx.Dropout(0.5, deterministic=True, rngs=nnx.Rngs(0))

    def __call__(self, tokens):
        return self.dropout(self.table[...][tokens] * self.scale[...])


def test_an_nnx_module_or_its_state_is_scored_in_the_mode_that_the_probe_was_made_in():
    model = wrap_one(Network.__call__, network := Network())
    probe = Probe(model, RANDOM, metric="loss", **CUT)
    network.train()
    network.table[...] *= 2
    network.scale[...] *= 3
    trained = nnx.state(network, nnx.Param)
    for params in (None, network, nnx.state(network), trained, nnx.to_pure_dict(trained)):
        assert probe(params)["mean_loss"] == pytest.approx(bigram_loss(6 * TABLE))
    network.eval()
    scores = jaxmem.score(model, RANDOM, metric="loss", **CUT)
    assert scores.metric("loss").mean() == pytest.approx(bigram_loss(6 * TABLE))


def buffers(arrays):
    return [
        s.data.unsafe_buffer_pointer()
        for x in jax.tree.leaves(arrays)
        for s in x.addressable_shards
    ]


@pytest.mark.parametrize(
    ("shape", "inner", "kind", "has_head"),
    [
        ((2, 2), "b", AxisType.Auto, True),
        ((2, 2), "a", AxisType.Explicit, False),
        ((2, 2), ("a", "b"), AxisType.Auto, False),
    ],
)
def test_a_functions_split_params_are_used_where_they_lie(shape, inner, kind, has_head):
    mesh = jax.make_mesh(shape, ("a", "b"), axis_types=(kind,) * 2, devices=jax.devices()[::-1])
    rng, odd = np.random.default_rng(0), tiny.VOCABULARY + 1
    whole = {"up": rng.normal(size=(odd, 64)), "down": rng.normal(size=(64, odd)) / 8}
    specs = {"up": P(None, inner), "down": P(inner)}
    params = {k: jax.device_put(v, NamedSharding(mesh, specs[k])) for k, v in whole.items()}

    def features(params, tokens):
        return jax.nn.one_hot(tokens, odd) @ params["up"]

    def head(params, x):
        rows = P("b") if kind == AxisType.Explicit else None  # which names the function's own mesh
        return jnp.matmul(x, params["down"], out_sharding=rows)

    function = features if has_head else lambda p, tokens: head(p, features(p, tokens))
    with jax.set_mesh(mesh), mock.patch.object(split, "_logits", wraps=split._logits) as program:
        model = jaxmem.wrap(function, params, context=32, head=head if has_head else None)
        probe = Probe(model, RANDOM[:7], metric="loss", **CUT)
        expected = bigram_loss(whole["up"] @ whole["down"], RANDOM[:7])
        assert probe()["mean_loss"] == pytest.approx(expected, abs=1e-5)
        halved = jax.jit(lambda p: jax.tree.map(lambda x: x / 2, p))(params)
        with programs_compiled() as compiled:
            assert probe(halved)["mean_loss"] > expected
    assert compiled == []
    assert buffers(program.call_args.args[1]) == buffers(halved)
    with jax.set_mesh(mesh):
        text = split._logits.lower(*program.call_args.args).compile().as_text()
    assert not re.search(rf"f32\[({odd},64|64,{odd})\]", text)  # no device has a whole matrix
    if kind == AxisType.Auto:  # a command gathers them
        scores = jaxmem.score(model, RANDOM[:7], metric="loss", **CUT)
        assert scores.metric("loss").mean() == pytest.approx(expected, abs=1e-5)


def test_a_split_models_weights_are_used_where_they_lie(saved):
    twin, folder = saved(vocab_size=401)
    model = jaxmem.load(folder, model_shards=2)
    probe, expected = Probe(model, RANDOM, metric="loss", **CUT), expected_figures(twin, RANDOM)
    own = NamedSharding(jax.make_mesh((4,), ("fsdp",)), P())
    resplit = {
        name: jax.device_put(x, own.update(spec=P(None, "fsdp")) if x.ndim == 2 else own)
        for name, x in model.decoder.arrays().items()
    }
    for params in (model.decoder.arrays(), resplit):
        with mock.patch.object(forwards, "embed", wraps=forwards.embed) as embed:
            assert probe(params) == pytest.approx(expected, abs=1e-5)
        assert buffers(embed.call_args.args[0]) == buffers(params["embedding.tokens.weight"])


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_an_accelerator_takes_two_passes_without_a_trial(model, rows, twin, platform, monkeypatch):
    monkeypatch.setattr("jaxmem.models.pretrained.platform", lambda _: platform)
    unbound = model.unbound("auto")
    assert unbound.forward(jax.tree.leaves(model.decoder)).precision is Precision.SPLIT
    found = Probe(model, rows, metric="loss", **CUT)()
    assert found == pytest.approx(expected_figures(twin, rows), abs=1e-3)


def test_params_that_do_not_fit_and_a_diverged_model_are_errors(model):
    probe, weights = Probe(model, RANDOM, **CUT), model.decoder.arrays()
    bias = "head.norm.bias"
    for params, complaint in [
        ({"params": weights}, r"36 missing \(blocks.*; 36 unexpected \(params\.blocks"),
        (3, "36 missing"),
        (weights | {bias: np.zeros(3)}, r"head\.norm\.bias has shape \(3,\), and not \(32,\)"),
        (weights | {bias: weights[bias] * np.nan}, "the model gave NaN"),
        (weights | {bias: weights[bias] * np.inf}, "the model gave NaN"),
    ]:
        with pytest.raises(JaxmemError, match=complaint) as caught:
            probe(params)
        assert "\n" not in str(caught.value)
    with pytest.raises(JaxmemError, match="outside of jit"):
        jax.jit(probe)(weights)
    assert probe(weights) == {"greedy_rate": 0, "rate": 0}
    with pytest.raises(JaxmemError, match="wrap it with its weights as params"):
        Probe(wrap_one(lambda _, tokens: jnp.asarray(TABLE)[tokens], None), RANDOM, **CUT)


def test_a_trained_number_is_refused_rather_than_left_at_its_first_value():
    params = {"table": TABLE, "scale": np.float32(1), "step": 0}
    model = wrap_one(lambda p, tokens: p["scale"] * p["table"][tokens], params)
    probe = Probe(model, RANDOM, **CUT)
    assert probe(params | {"step": 5}) == probe()
    for name, value in {"scale": np.float32(0.5), "step": jnp.array(1)}.items():
        with pytest.raises(JaxmemError, match=f"{name} was a number when the probe was made"):
            probe(params | {name: value})


def test_two_params_with_one_path_are_refused():
    params = {"a": {"b": TABLE}, "a.b": TABLE}
    with pytest.raises(JaxmemError, match=r"two of the params have the path a\.b"):
        Probe(wrap_one(lambda p, tokens: p["a.b"][tokens], params), RANDOM, **CUT)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        *(({name: 2}, f"a probe takes no {name}") for name in ("epsilon", "search_steps", "out")),
        ({"prefx": 2}, "try prefix"),
        ({"suffix": [2, 3]}, "one decoding and one suffix length"),
        ({"decoding": ["top_k=2", "top_p=0.5"]}, "one decoding and one suffix length"),
        ({"precision": "float16"}, "no precision=float16"),
        ({"metric": "lose"}, "metric must be one of"),
        ({"metric": "reference"}, "needs a second model"),
        ({"alpha": 0.1}, "alpha needs controls"),
        ({"controls": RANDOM[:, ::-1]}, "alpha=0.01 needs 99 controls .* there are 24"),
        ({"controls": RANDOM, "alpha": 0.1}, "controls must be other text"),
    ],
)
def test_bad_options_are_refused_at_once(model, options, complaint):
    with pytest.raises(JaxmemError, match=complaint):
        Probe(model, RANDOM, **CUT | options)


def test_a_finished_run_is_refused_as_controls(model):
    with pytest.raises(JaxmemError, match="a probe takes texts"):
        Probe(model, RANDOM, jaxmem.score(model, RANDOM, **CUT), **CUT)


def test_the_example_sees_the_training_texts_come_to_be_extractable(tmp_path, capsys):
    watch_training.main(tmp_path / "plot.png")
    first, *_, last = capsys.readouterr().out.splitlines()
    assert first.startswith("step 0: 0% extracted")
    assert last == "step 36: 100% extracted, AUC 1.00"
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
