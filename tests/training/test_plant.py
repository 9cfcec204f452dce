"""Planting: updates against PyTorch, the split, resume, and a tiny version of the tutorial."""

import copy
import dataclasses
import json
import re
import shlex
import subprocess
import sys

import jax
import numpy as np
import pytest
import torch
import transformers as hf

import jaxmem
from jaxmem import JaxmemError, plant
from jaxmem.models.opening import as_model
from jaxmem.scoring.loss import LossBatch, suffix_losses
from jaxmem.text.source import Source
from jaxmem.text.splitting import split_rows
from jaxmem.text.store import Split
from jaxmem.training import corpus, loop
from jaxmem.training.options import PlantOptions
from jaxmem.training.update import State, Updater
from tests import oracle, tiny
from tests.support import prompts
from tests.support.checkpoints import assert_same_logits, load
from tests.support.launching import exit_codes, start_hosts

PREFIX, SUFFIX, BATCH = 3, 6, 8
OPTIONS = {"prefix": PREFIX, "suffix": SUFFIX, "repeats": (1, 6, 40), "learning_rate": 0.02}
OPTIONS |= {"member_share": 0.1, "control_share": 0.45, "checkpoint_steps": 100}
CORPUS = np.random.default_rng(0).integers(1, tiny.VOCABULARY, (600, PREFIX + SUFFIX + 2))


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def weights_of(model):
    return {name: np.array(each[...]) for name, each in model.decoder.weights().items()}


def assert_updates_as_pytorch_does(model, twin, update, folder):
    rng, twin = np.random.default_rng(0), copy.deepcopy(twin).requires_grad_()
    batch = [rng.integers(0, model.vocabulary, size) for size in (9, 2, 5, 9, 7, 8, 3)]
    optimizer, state = (
        torch.optim.Adam(twin.parameters(), 0.01),
        State.of(model.decoder, model.mesh),
    )
    for step in range(3):
        optimizer.zero_grad()
        rows = [torch.tensor(row)[None] for row in batch]
        logits = torch.cat([twin(row).logits[0, :-1] for row in rows])
        expected = torch.nn.functional.cross_entropy(logits, torch.cat([r[0, 1:] for r in rows]))
        expected.backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 1.0)
        optimizer.step()
        state, loss = update(state, [Split(row, 1) for row in batch], 8, 0.01)
        assert float(loss) == pytest.approx(expected.item(), abs=1e-4)
        if step == 0:
            # Saved as a model, PyTorch's gradients come to have our names and layout.
            gradients = copy.deepcopy(twin).float().requires_grad_(False)
            for target, source in zip(gradients.parameters(), twin.parameters(), strict=True):
                target.copy_(source.grad)
            gradients.save_pretrained(folder)
            for name, gradient in weights_of(
                jaxmem.load(folder, devices=jax.devices()[:1])
            ).items():
                ours = 10 * np.array(state.moments.mu[name])[: len(gradient)]
                np.testing.assert_allclose(ours, gradient, atol=2e-6, err_msg=name)


def test_updates_on_one_device(model, twin, tmp_path):
    update = Updater(model.architecture, model.mesh, BATCH)
    assert_updates_as_pytorch_does(model, twin, update, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("variant", "shards"), [("olmo2", 2), ("gemma2", 4), ("opt_350m", 1)])
def test_updates_on_a_mesh_in_several_passes_and_tiles(saved, variant, shards, tmp_path):
    twin, folder = saved(variant, vocab_size=401, pad_token_id=None)
    model = jaxmem.load(folder, model_shards=shards)
    update = Updater(model.architecture, model.mesh, BATCH, pass_tokens=3)
    assert_updates_as_pytorch_does(model, twin, update, tmp_path)


def test_the_backward_pass_keeps_no_logits(model):
    rows = LossBatch.of([], 16, 100, 100)

    def loss(readout, features):
        return suffix_losses(readout, features, rows, 50, model.mesh)[0].sum()

    features = jax.ShapeDtypeStruct((1600, 32), np.float32)
    kept = jax.eval_shape(lambda *x: jax.vjp(loss, *x)[1], model.forward("auto").readout, features)
    assert sum(each.size for each in jax.tree.leaves(kept)) < 1600 * model.vocabulary / 4


@pytest.fixture(scope="module")
def planted(model, tmp_path_factory):
    before = weights_of(model)
    result = plant(model, CORPUS, out=tmp_path_factory.mktemp("a b"), **OPTIONS)
    np.testing.assert_equal(weights_of(model), before)
    return result


def test_members_are_found_by_their_repeats_and_held_out_texts_are_not(planted):
    tuned = jaxmem.load(planted.model, devices=jax.devices()[:1])
    options = planted.scoring | {"decoding": "temperature=1", "alpha": 0.05}
    tested = jaxmem.calibrate(
        tuned, planted.members, planted.controls, group_by="repeats", **options
    )
    once, often, always = (tested.rate(group=str(n)) for n in OPTIONS["repeats"])
    assert float(once) < float(often) <= float(always)
    assert always.low > 0.5
    check = jaxmem.calibrate(tuned, planted.held_out, planted.controls, **options)
    assert check.rate().low <= 0 <= check.rate().high
    assert check.test().memorized.mean() < 0.05 + 2 * np.sqrt(2 * 0.05 * 0.95 / 270)


def test_the_curve_goes_from_the_base_model_to_the_tuned_one(planted, twin, tmp_path):
    tuned = jaxmem.load(planted.model, devices=jax.devices()[:1])
    last, members = len(planted.losses), read(planted.members)
    assert sorted({point["step"] for point in planted.curve}) == [0, 40, 79, last]
    points = {(point["step"], point["repeats"]): point for point in planted.curve}
    for repeats in OPTIONS["repeats"]:  # each has fewer members than the curve could follow
        rows = [row["tokens"][:9] for row in members if row["repeats"] == repeats]
        before = np.mean([oracle.log_prob(twin, row, PREFIX, "temperature=1") for row in rows])
        assert points[0, repeats]["mean_loss"] == pytest.approx(before / SUFFIX, abs=1e-4)
        after = jaxmem.score(tuned, rows, **planted.scoring)
        assert points[last, repeats]["rate"] == float(after.rate(1e5, 0.95))
        assert points[last, repeats]["greedy_rate"] == float(after.greedy_rate())
    assert points[last, 40]["rate"] > 0.5 > points[last, 0]["rate"]
    assert [len(ax.lines) for ax in planted.plot().axes] == [4, 4, 4]


def test_the_curve_can_be_left_out_or_follow_every_step(model, tmp_path):
    options = OPTIONS | {"repeats": 1, "member_share": 0.04}
    without = plant(model, CORPUS, out=tmp_path / "none", curve_points=0, **options)
    with pytest.raises(JaxmemError, match="no curve"):
        without.plot()
    dense = plant(model, CORPUS, out=tmp_path / "all", curve_points=99, **options)
    assert [point["step"] for point in dense.curve] == [0, 0, 1, 1, 2, 2, 3, 3]
    assert dense.losses == without.losses


def test_the_folder_and_the_next_command(planted):
    names = {"model", "members.jsonl", "controls.jsonl", "held_out.jsonl", "summary.json"}
    assert {path.name for path in planted.folder.iterdir()} == names
    words = shlex.split(str(planted).splitlines()[-3])
    assert {f"--data={planted.members}", "--suffix=6", "--group_by=repeats"} < set(words)


@pytest.mark.parametrize(
    ("controls", "alphas"), [(99, []), (98, ["0.05"] * 2), (19, ["0.05"] * 2), (18, ["0.1"] * 2)]
)
def test_the_next_commands_have_a_level_that_the_controls_can_reach(planted, controls, alphas):
    texts = planted.summary["texts"] | {"controls": controls}
    fewer = dataclasses.replace(planted, summary=planted.summary | {"texts": texts})
    assert re.findall(r"--alpha=(\S+)", str(fewer)) == alphas


def test_a_killed_run_goes_on_to_the_same_weights(model, planted, tmp_path, monkeypatch):
    seen, update = [], Updater.__call__

    def dying(self, state, batch, *rest):
        seen.append([split.tokens.tolist() for split in batch])
        if len(seen) == 105:
            raise KeyboardInterrupt
        return update(self, state, batch, *rest)

    monkeypatch.setattr(Updater, "__call__", dying)
    with pytest.raises(KeyboardInterrupt):
        plant(model, CORPUS, out=tmp_path, **OPTIONS)
    with pytest.raises(JaxmemError, match="batch_size was 8, and is 4"):
        plant(model, CORPUS, out=tmp_path, batch_size=4, **OPTIONS)
    resumed = plant(model, iter(CORPUS), out=tmp_path, **OPTIONS | {"checkpoint_steps": 500})
    assert resumed.losses == planted.losses
    assert resumed.curve == planted.curve
    assert len(seen) == len(planted.losses) + 5
    loaded = (jaxmem.load(each.model, devices=jax.devices()[:1]) for each in (resumed, planted))
    np.testing.assert_equal(*map(weights_of, loaded))

    trained = [row for batch in seen[:100] + seen[105:] for row in batch]
    members = read(resumed.members)
    assert sorted(trained) == sorted(m["tokens"][:9] for m in members for _ in range(m["repeats"]))


@pytest.mark.slow
def test_a_checkpoint_moves_to_another_mesh(saved, tmp_path, monkeypatch):
    folder, save = saved(vocab_size=401)[1], loop.Checkpoints.save
    options = OPTIONS | {"repeats": 1, "checkpoint_steps": 3, "learning_rate": 1e-3}
    whole = plant(folder, CORPUS, out=tmp_path / "whole", model_shards=1, **options)
    monkeypatch.setattr(loop.Checkpoints, "save", lambda *given: save(*given) or sys.exit())
    for shards in (2, 4):
        with pytest.raises(SystemExit):
            plant(folder, CORPUS, out=tmp_path / "moved", model_shards=shards, **options)
    moved = plant(folder, CORPUS, out=tmp_path / "moved", model_shards=1, **options)
    np.testing.assert_allclose(moved.losses, whole.losses, atol=1e-4)


@pytest.mark.slow
def test_two_hosts_go_on_from_one(model, folder, planted, tmp_path, monkeypatch):
    save, out = loop.Checkpoints.save, tmp_path / "run"
    monkeypatch.setattr(loop.Checkpoints, "save", lambda *given: save(*given) or sys.exit())
    with pytest.raises(SystemExit):
        plant(model, CORPUS, out=out, save_format="safetensors", **OPTIONS)
    np.save(tmp_path / "corpus.npy", CORPUS)
    flags = OPTIONS | {"repeats": "1,6,40", "checkpoint_steps": 10, "model_shards": 2}
    flags |= {"save_format": "safetensors"}
    flags |= {"model": folder, "data": tmp_path / "corpus.npy", "out": out}
    command = ["plant", *(f"--{name}={value}" for name, value in flags.items())]
    assert exit_codes(*start_hosts(command, tmp_path)) == [0, 0]
    logs = [(tmp_path / f"{host}.log").read_text() for host in range(2)]
    assert ["jaxmem calibrate" in log for log in logs] == [True, False]
    loaded = (
        jaxmem.load(each / "model", devices=jax.devices()[:1]) for each in (out, planted.folder)
    )
    ours, expected = (weights_of(each)["head.output.weight"] for each in loaded)
    np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_a_finished_run_is_returned_and_a_changed_one_refused(model, planted, monkeypatch):
    monkeypatch.delattr(Updater, "__call__")
    assert plant(model, CORPUS, out=planted.folder, **OPTIONS) == planted
    with pytest.raises(JaxmemError, match=r"learning_rate was 0\.02"):
        plant(model, CORPUS, out=planted.folder, **OPTIONS | {"learning_rate": 0.01})
    with pytest.raises(JaxmemError, match="the fingerprint of the data"):
        plant(model, CORPUS[1:], out=planted.folder, **OPTIONS)


def test_transformers_loads_a_planting_saved_as_safetensors(model, twin, tmp_path):
    options = OPTIONS | {"repeats": 1, "out": tmp_path}
    result = plant(model, CORPUS, save_format="safetensors", **options)
    tuned = hf.AutoModelForCausalLM.from_pretrained(result.model).requires_grad_(False).double()
    assert_same_logits(load(result.model), tuned)
    assert not torch.equal(tuned.get_input_embeddings().weight, twin.get_input_embeddings().weight)
    with pytest.raises(JaxmemError, match="save_format was safetensors, and is orbax"):
        plant(model, CORPUS, **options)


def test_a_loss_that_is_not_finite_leaves_nothing(model, tmp_path):
    with pytest.raises(JaxmemError, match="not finite at step"):
        plant(model, CORPUS, out=tmp_path / "run", **OPTIONS | {"learning_rate": 1e38})
    assert not any(tmp_path.iterdir())


def parts_of(data, language, folder, **options):
    options = PlantOptions(prefix=PREFIX, suffix=SUFFIX, **options)
    sequences = split_rows(data, language, options.scoring)
    texts = corpus.split_corpus(sequences, options)
    corpus.write_parts(Source(data), texts, folder)
    members = [text for text in texts.values() if text.repeats]
    trained = corpus.training_tokens(sequences, members, folder, language, options)
    return [read(folder / name) for name in corpus.FILES.values()], list(trained)


@pytest.mark.parametrize("seed", range(3))
def test_texts_that_start_alike_stay_together(model, tmp_path, seed):
    rng = np.random.default_rng(seed)
    starts = rng.integers(0, 40, 120)
    data = [f"{tiny.LICENCE[200 * n + 400 :][:150]} {tiny.random_text(rng, 9)}" for n in starts]
    parts, trained = parts_of([*data, "short"], model, tmp_path, seed=seed, train_tokens=12)
    groups = [[int(n) for n in (row["id"], *row["duplicates"])] for part in parts for row in part]
    assert sorted(groups) == sorted(np.flatnonzero(starts == n).tolist() for n in set(starts))
    assert all(row["text"] == data[int(row["id"])] for part in parts for row in part)
    assert np.ptp([len(part) for part in parts]) <= 1
    assert np.ptp([sum(row["repeats"] == n for row in parts[0]) for n in (1, 4, 16)]) <= 1
    expected = [tiny.tokenizer().encode(row["text"])[:12] for row in parts[0]]
    assert [split.tokens.tolist() for split in trained] == expected


def test_pairs_and_conversations_are_trained_on_whole(tmp_path):
    language = prompts.language(chat_template="{% for m in messages %}{{ m.content }}{% endfor %}")
    pairs = [(f"Question {n}:", " the answer" * n) for n in range(1, 10)]
    (members, *_), trained = parts_of(pairs, language, tmp_path)
    decoded = [language.tokenizer.decode(split.tokens) for split in trained]
    assert decoded == [row["prefix"] + row["suffix"] for row in members]

    chats = [
        {"messages": [{"role": "user", "content": a}, {"role": "assistant", "content": b}]}
        for a, b in pairs
    ]
    (members, *_), trained = parts_of(chats, language, tmp_path)
    assert [language.tokenizer.decode(split.tokens) for split in trained] == decoded
    assert all(row["messages"] == chats[int(row["id"])]["messages"] for row in members)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"data": CORPUS[:5]}, "5 distinct texts"),
        ({"member_share": 0.6}, "no text to hold out"),
        ({"train_tokens": 5}, "at least prefix"),
        ({"train_tokens": 500}, "context is 128"),
        ({"repeats": 0}, "at least 1"),
        ({}, "controls.jsonl is in the way"),
    ],
)
def test_bad_requests_are_refused_before_the_weights_load(folder, tmp_path, change, complaint):
    (own := tmp_path / "controls.jsonl").write_text("mine")
    unloaded = as_model(folder, None)
    with pytest.raises(JaxmemError, match=complaint):
        plant(unloaded, **{"data": CORPUS, "out": tmp_path} | OPTIONS | change)
    assert "decoder" not in vars(unloaded)
    assert own.read_text() == "mine"


def test_the_options_need_no_jax():
    code = "import sys, jaxmem.training.options; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
