"""Prompt rules: several prefixes, templates, chat, and the search as a rule."""

import contextlib
import copy
import json
import tracemalloc
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import jaxmem
from jaxmem import JaxmemError, cli
from jaxmem.core.options import CensusOptions, ScoreOptions
from jaxmem.text.splitting import split_rows
from jaxmem.text.tokenizer import Tokenizer
from tests import oracle, tiny
from tests.support.prompts import CHAT, in_words, language, prompted

TEXTS = [tiny.LICENCE[at : at + 200].lstrip() for at in range(500, 4500, 500)]


def encode(text):
    return tiny.tokenizer()(text)["input_ids"]


def test_the_best_of_several_prefixes_is_the_score_and_each_is_kept(model, twin, tmp_path):
    rows = oracle.likely_rows(twin, np.random.default_rng(0), 8, 6, 4)
    options = {"prefix": [6, 2, 4], "suffix": [4, 2], "decoding": ["top_k=300", "top_k=3"]}
    jaxmem.score(model, rows, per_token=True, out=tmp_path, **options)
    scores, winners = jaxmem.open_run(tmp_path), set()
    for decoding, suffix, _ in scores.measures:
        expected = np.array(
            [
                [oracle.log_prob(twin, row[6 - n : 6 + suffix], n, decoding) for n in (2, 4, 6)]
                for row in rows
            ]
        )
        table = scores.rows(decoding, suffix)
        np.testing.assert_allclose(table["log_prob_by_prefix"].to_pylist(), expected, atol=1e-3)
        np.testing.assert_allclose(table["log_prob"], expected.max(1), atol=1e-3)
        at_four = scores.log_probs(decoding, suffix, prefix=4)
        np.testing.assert_allclose(at_four, expected[:, 1], atol=1e-3)
        for row in table.to_pylist():
            assert row["log_prob_by_prefix"][row["prefix"] // 2 - 1] == row["log_prob"]
            assert sum(row["token_log_probs"]) == pytest.approx(row["log_prob"])
            winners.add(row["prefix"])
    assert winners == {2, 4, 6}
    assert "prefix length" in repr(scores) and (tmp_path / "extraction_by_prefix.png").exists()


@pytest.mark.slow
def test_near_verbatim_scores_take_the_best_prefix_too(model, twin):
    rows = oracle.likely_rows(twin, np.random.default_rng(1), 8, 6, 4)
    options = {"suffix": [4, 2], "decoding": "top_k=3", "epsilon": 2}
    both = jaxmem.score(model, rows, prefix=[3, 6], **options)
    alone = [jaxmem.score(model, rows[:, 6 - n :], prefix=n, **options) for n in (3, 6)]
    for suffix in (4, 2):
        for epsilon, bound in [(0, None), (1, None), (2, None), (2, "upper")]:
            which = {"suffix": suffix, "epsilon": epsilon, "bound": bound}
            each = [run.log_probs(**which) for run in alone]
            np.testing.assert_allclose(both.log_probs(**which), np.max(each, 0), atol=1e-3)
            if epsilon != 1 and not bound:
                np.testing.assert_allclose(both.log_probs(**which, prefix=3), each[0], atol=1e-3)
    assert both.page().sections[1].heading == "Extraction by prefix length"


def test_every_prefix_keeps_the_bos_and_one_pass_serves_every_suffix():
    ids = encode(TEXTS[0])
    options = {"prefix": [2, 5], "suffix": [3, 1], "bos": "always"}
    assert prompted(TEXTS[:1], **options) == [
        (prefix, ids[4 : 4 + suffix])
        for prefix in ([0, ids[3]], [0, *ids[:4]])
        for suffix in (3, 1)
    ]
    assert len(split_rows(TEXTS[:1], language(), ScoreOptions.of(options)).prompts.store) == 2


def test_a_template_is_scored_joined_and_says_if_it_holds_its_target(model, twin, tmp_path):
    pairs = [("a {suffix}", " {0} {prefix}"), ("the Work, ", "Work"), ("", "You")]
    template = "{{Q}} {prefix}:"
    options = {"template": template, "decoding": "temperature=1"}
    scores = jaxmem.score(model, pairs, out=tmp_path, **options)
    for row, (prefix, suffix) in zip(scores.rows().to_pylist(), pairs, strict=True):
        prompt = "{Q} " + prefix + ":"
        expected = oracle.log_prob(twin, encode(prompt + suffix), len(encode(prompt)), "top_k=400")
        assert row["log_prob"] == pytest.approx(expected, abs=1e-3)
    assert scores.rows()["contains_target"].to_pylist() == [False, True, False]
    for shown in (repr(scores), (tmp_path / "report.html").read_text()):
        assert "For 1 of 3 passages, the prompt contains its own target" in shown
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["figures"][0]["contains_target"]["count"] == 1
    for other in ({"template": None}, {"prefix": [3, 50]}, {"search_steps": 1, "template": None}):
        with pytest.raises(JaxmemError, match="another procedure"):
            jaxmem.calibrate(model, pairs, tmp_path, **options | other)


@pytest.mark.parametrize("bos", ["never", "always"])
def test_the_plain_template_is_the_natural_prefix(bos):
    texts = [tiny.LICENCE[at : at + 200] for at in range(0, 10_000, 97)]
    options = {"prefix": [3, 9], "suffix": [7, 2], "bos": bos}
    natural, templated = prompted(texts, **options), prompted(texts, template="{prefix}", **options)
    assert list(map("".join, in_words(templated))) == list(map("".join, in_words(natural)))
    # A shorter prefix may start mid-word, and is then tokenised anew.
    assert templated[2::4] == natural[2::4] and templated[3::4] == natural[3::4]


def test_each_suffix_length_gets_its_own_copy_of_the_target():
    pairs = prompted(
        ["under the License and the Work"], template="{suffix}:", prefix=2, suffix=[3, 1]
    )
    assert [prompt for prompt, _ in in_words(pairs)] == [f"{s}:" for _, s in in_words(pairs)]
    ids = encode("under the License and the Work")
    assert prompted([ids], template="{suffix}:", prefix=2, suffix=[3, 1]) == pairs


@pytest.mark.parametrize(("adds_bos", "bos"), [(True, "auto"), (False, "auto"), (False, "always")])
def test_a_chat_prompt_has_one_bos_and_the_reply_no_leading_space(adds_bos, bos):
    prefix = len(encode("under the")) + (adds_bos or bos == "always")
    options = {"template": "Say {suffix}", "chat": True, "prefix": prefix, "suffix": 1, "bos": bos}
    pairs = prompted(["under the License and"], language(adds_bos), **options)
    # The template's own space goes with the reply's first token.
    assert in_words(pairs) == [("<s>[user] Say License\n[assistant]", " License")]


def test_messages_end_at_the_assistants_last_turn(tmp_path):
    turns = [("user", "a {x}"), ("assistant", "b"), ("user", "c"), ("assistant", " the Work\n")]
    messages = [{"role": role, "content": text} for role, text in [*turns, ("user", "thanks")]]
    pq.write_table(pa.table({"messages": [messages]}), tmp_path / "a.parquet")
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": messages}))
    (tmp_path / "a.csv").write_text(
        'messages\n"{}"'.format(json.dumps(messages).replace('"', '""'))
    )
    expected = [("<s>[user] a {x}\n[assistant] b\n[user] c\n[assistant]", " the Work")]
    cells = [[{"messages": each}] for each in (json.dumps(messages), np.array(messages))]
    for data in ([messages], *cells, *tmp_path.iterdir()):
        assert in_words(prompted(data, language(adds_bos=True))) == expected
    inside = split_rows([messages], language(), ScoreOptions(target="Work|b"))
    assert turns[-1][1][inside.starts[0] : inside.ends[0, 0]] == " Work" and len(inside.ids) == 1


# Like Qwen 3's: it lays out a reply's own reasoning, and adds an empty block where there is none.
THINKING = (
    "{% for m in messages %}[{{ m.role }}]\n{% if loop.last %}"
    "{% set parts = m.content.split('</think>') %}"
    "{% set thought = parts[0].split('<think>')[-1] if parts[1:] else '' %}"
    "{{ '<think>\n' + thought.strip() + '\n</think>\n\n' + parts[-1].lstrip() }}"
    "{% else %}{{ m.content }}{% endif %}[end]\n{% endfor %}"
)


def exchange(question, reply):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]


@pytest.mark.parametrize(
    ("reply", "added"),
    [("Yes", "<think>\n\n</think>\n\n"), ("<think>\nSay so\n</think>\n\nYes", "")],
)
def test_a_reply_with_its_own_reasoning_gets_no_empty_block(reply, added):
    reader = language(chat_template=THINKING)
    expected = in_words(
        prompted(
            [(f"[user]\n{reply}[end]\n[assistant]\n{added}", reply)],
            chat=False,
            template="{prefix}",
        )
    )
    assert in_words(prompted([exchange(reply, reply)], reader)) == expected
    assert in_words(prompted([(reply, reply)], reader, chat=True)) == expected


def test_a_reply_that_the_template_rewrites_is_refused():
    reply = "<think>Say so</think>Yes"
    with pytest.raises(JaxmemError, match=r"row 1.*rewrites the assistant's reply"):
        prompted([exchange("a", "b"), exchange(reply, reply)], language(chat_template=THINKING))


def test_a_pairs_suffix_is_trimmed_where_the_chat_template_would_trim_it():
    (pair,) = in_words(prompted([("a", "  the Work ")], chat=True))
    assert pair == ("<s>[user] a\n[assistant]", " the Work ")


@pytest.mark.parametrize("template", [CHAT, THINKING])
def test_prompt_and_reply_start_the_real_rendering_or_are_refused(template):
    rng, pretrained = np.random.default_rng(0), copy.deepcopy(tiny.tokenizer())
    pretrained.chat_template = template
    tokenizer, accepted = Tokenizer(pretrained), 0
    pieces = ["<think>\n", "\n</think>\n\n", "</think>", "a", "b", " ", "\n", "[end]"]
    for _ in range(300):
        written = "".join(rng.choice(pieces, rng.integers(5)))
        turns = exchange(written, written)
        with contextlib.suppress(JaxmemError):
            prompt, reply = tokenizer.chat(turns)
            assert pretrained.apply_chat_template(turns, tokenize=False).startswith(prompt + reply)
            assert "[assistant]" in prompt and reply.strip() == written.strip()
            accepted += 1
    assert accepted > 150


def test_a_chat_templates_date_is_fixed_or_else_part_of_its_fingerprint():
    def fingerprints(stamp):
        return {language(chat_template=stamp + CHAT).tokenizer.chat_fingerprint for _ in range(2)}

    assert len(fingerprints("{{ date_string or strftime_now('%f') }}")) == 1
    assert len(fingerprints("{{ strftime_now('%f') }}")) == 2


@torch.no_grad()
def greedy_continuation(twin, prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(twin(torch.tensor([ids])).logits[0, -1].argmax()))
    return ids[len(prompt) :]


def test_searched_prompts_are_resumed_and_count_only_if_they_succeed(model, twin, tmp_path):
    right = [301, 302, 303, 304]
    phrases = [greedy_continuation(twin, right, 6), [1] * 6, [2] * 6]
    offered, asked = [right, right, []], []

    def find(model, targets, indices, *_):
        for index in indices:
            asked.append(index)
            if asked == [0, 1]:
                raise KeyboardInterrupt
            yield index, np.array(offered[index], np.int32)

    data = [{"suffix": each} for each in [*phrases, phrases[0]]]
    options = {"search_steps": 5, "decoding": "top_k=300", "out": tmp_path}
    with mock.patch("jaxmem.study.search.find_prompts", find):
        with pytest.raises(KeyboardInterrupt):
            jaxmem.score(model, data, **options)
        (part,) = tmp_path.rglob("*.parquet")
        assert not set(right) & set(np.frombuffer(pq.read_table(part)["data"][0].as_py(), np.int32))
        scores = jaxmem.score(model, data, **options)
    assert asked == [0, 1, 1, 2]
    score = oracle.log_prob(twin, right + phrases[0], 4, "top_k=300")
    np.testing.assert_allclose(scores.log_probs(), [score, -np.inf, -np.inf, score], atol=1e-3)
    assert scores.rows()["compression_ratio"].to_pylist() == [1.5, None, None, 1.5]
    search = json.loads((tmp_path / "summary.json").read_text())["figures"][0]["search"]
    assert (search["success"]["rate"], search["median_compression_ratio"]) == (0.5, 1.5)
    for shown in (repr(scores), (tmp_path / "report.html").read_text()):
        assert "a shorter prompt for 2 of 4 passages" in shown


@pytest.mark.slow
def test_the_search_serves_both_groups_of_a_calibration(model, twin, tmp_path):
    reachable = [{"suffix": greedy_continuation(twin, [token], 4)} for token in (50, 60, 70)]
    noise = [{"suffix": each} for each in np.random.default_rng(0).integers(1, 400, (3, 4))]
    options = {"search_steps": 30, "show_text": True, "per_token": True, "out": tmp_path}
    result = jaxmem.calibrate(model, reachable, noise, alpha=0.25, **options)
    found = [row for row in result.candidates.scores.rows().to_pylist() if row["prefix"]]
    assert found and result.test(decoding="greedy").memorized.sum() == len(found)
    for row in found:
        prompt, suffix = row["tokens"][: row["prefix"]], row["tokens"][row["prefix"] :]
        assert len(prompt) < 4 and greedy_continuation(twin, prompt, 4) == suffix
    assert "a shorter prompt for 0 of 3 controls" in " ".join(repr(result).split())


REPLY = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (TEXTS, {"template": "{text}"}, "no fields but"),
        (TEXTS, {"template": "{prefix.__class__}"}, "no fields but"),
        (TEXTS, {"template": "{prefix} }"}, "no fields but"),
        (TEXTS, {"template": "\udcff{prefix}"}, "not valid Unicode"),
        (TEXTS, {"template": "{suffix}", "prefix": [1, 2]}, "need {prefix}"),
        (
            TEXTS,
            {"template": "a " * 200, "prefix": 2, "suffix": 2},
            "row 0: prompt and suffix have",
        ),
        (TEXTS, {"search_width": 3}, "search_width needs search_steps"),
        (TEXTS, {"search_steps": 3, "chat": True}, "finds its own prompts"),
        (["a phrase"], {"search_steps": 3}, "For whole phrases"),
        ([{"suffix": "a"}], {}, "needs a prefix column"),
        ([REPLY, REPLY[:1]], {}, "row 1: no message has the role"),
        ([REPLY, [{"speaker": "gpt", "value": "a"}]], {}, "row 1: message 0 needs a role"),
        ([REPLY, "a"], {}, "row 1: whole texts are mixed with messages"),
        ([REPLY], {"template": "{prefix}"}, "take no template"),
    ],
)
def test_bad_rules_are_refused(data, options, message):
    with pytest.raises(JaxmemError, match=message):
        prompted(data, **options)


def test_under_a_template_token_ids_are_no_controls_for_texts(model):
    with pytest.raises(JaxmemError, match="treats texts and token ids differently"):
        jaxmem.calibrate(model, TEXTS, list(map(encode, TEXTS)), template="{prefix} ", suffix=3)


def test_random_offsets_do_not_each_copy_their_text():
    reader, peaks = language(adds_bos=True), []
    for count in (1, 200):
        options = ScoreOptions(prefix=4, suffix=4, offset="random", per_document=count)
        tracemalloc.start()
        assert len(split_rows([tiny.LICENCE], reader, options).ids) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]


def test_a_missing_or_refusing_chat_template_is_named():
    with pytest.raises(JaxmemError, match="no chat template"):
        prompted(TEXTS, language(chat_template=None), chat=True)
    with pytest.raises(JaxmemError, match=r"row 0: the chat template refuses this \(no\)"):
        prompted([REPLY], language(chat_template="{{ raise_exception('no') }}"))


def test_a_census_has_no_prompt_rules(capsys):
    for name, value in {"template": "a", "target": "phone", "prefix": [1, 2], "chat": True}.items():
        with pytest.raises(JaxmemError, match=f"a census takes (no|one) {name}"):
            CensusOptions.of({name: value})
    for command, listed in {"census": False, "score": True}.items():
        cli.main([command, "--help"])
        text = capsys.readouterr().out
        for flag in ("template", "chat", "target", "group_by", "search_steps", "search_width"):
            assert (f"--{flag}" in text) == listed


def test_a_run_from_before_the_prompt_rules_still_serves(model):
    rows = np.random.default_rng(0).integers(0, tiny.VOCABULARY, (8, 10))
    scores = jaxmem.score(model, rows, prefix=[4], suffix=6, decoding="top_k=300")
    newer = ("template", "chat", "target", "group_by", "search_", "corpus_column")
    settings = {k: v for k, v in scores.provenance["settings"].items() if not k.startswith(newer)}
    old = jaxmem.Scores(scores.table, scores.provenance | {"settings": settings})
    assert settings["prefix"] == old.options.prefix == 4
    assert jaxmem.calibrate(None, scores, old, alpha=0.2, rules="published").test().rank == 1
    assert jaxmem.reanalyse(old, scores).entries[-1].difference == 0
    with pytest.raises(JaxmemError, match="template was None, and is"):
        jaxmem.calibrate(None, old, old, template="{prefix}")
