"""The ids are those of a model's own files, however its tokenizer comes in."""

import hashlib
import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import sentencepiece
import tokenizers
import transformers as hf
from tokenizers import normalizers, pre_tokenizers

import jaxmem
from jaxmem import JaxmemError
from jaxmem.models.opening import as_model
from jaxmem.models.tokenizer_files import as_tokenizer
from jaxmem.text.pipelines import encode_alike
from jaxmem.text.tokenizer import ID
from jaxmem.text.windows import WindowCutter
from tests import tiny
from tests.support.checkpoints import adapted, without
from tests.support.wrapped import wrap_one

_RNG = np.random.default_rng(0)
TEXTS = [tiny.random_text(_RNG, 20) for _ in range(60)]
TEXTS += ["1.\n\n2. the\n\n3", " the <unk> Work </s>", "<|endoftext|><|padding|>", tiny.LICENCE]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def ids_of(tokenizer, texts=TEXTS):
    return [tokenizer.apply_bos(each, "auto")[:, ID].tolist() for each in tokenizer.whole(texts)]


def in_file(file, texts=TEXTS):
    return [each.ids for each in tokenizers.Tokenizer.from_file(str(file)).encode_batch(texts)]


def publish(folder, named, adds_bos=False, **settings):
    """Writes a pipeline that the class `named` would not build, and gives its file."""
    style = "sentencepiece" if named == "LlamaTokenizer" else "byte_level"
    written = tiny.tokenizer(style, adds_bos).backend_tokenizer.to_str()
    pipeline = tokenizers.Tokenizer.from_str(written)
    if style == "sentencepiece":  # as Llama 2 has it
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        pipeline.normalizer, pipeline.pre_tokenizer = normalizers.Sequence(steps), None
    else:
        steps = [pre_tokenizers.Split("e", "isolated"), pipeline.pre_tokenizer]
        pipeline.pre_tokenizer = pre_tokenizers.Sequence(steps)
    pipeline.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": named} | settings))
    return folder / "tokenizer.json"


@pytest.fixture
def gpt2(saved, tmp_path):
    """A model's folder, with no tokenizer yet."""
    return without(saved("gpt2")[1], tmp_path / "model", "token*")


@pytest.mark.parametrize("adds_bos", [False, True])
@pytest.mark.parametrize(
    "named", ["GPT2Tokenizer", "GPTNeoXTokenizer", "LlamaTokenizer", "ByT5Tokenizer", None]
)
def test_the_ids_and_the_bos_are_the_files_whatever_class_is_named(gpt2, named, adds_bos):
    texts = [text for text in TEXTS if not text.startswith("<s>")]
    expected = in_file(publish(gpt2, named, adds_bos), texts)
    assert hf.AutoTokenizer.from_pretrained(gpt2)(texts[:9])["input_ids"] != expected[:9]
    assert ids_of(as_model(gpt2, None).tokenizer, texts) == expected
    (gpt2 / "config.json").unlink()
    assert ids_of(as_tokenizer(gpt2), texts) == expected


@pytest.mark.parametrize("named", ["GPT2Tokenizer", "LlamaTokenizer"])
def test_a_census_cuts_the_files_windows(gpt2, named):
    file, text = publish(gpt2, named), "".join(TEXTS[:12])
    windows = WindowCutter(as_tokenizer(gpt2), text, 20, "auto").cut(range(len(text)))
    expected = in_file(file, [text[start:] for start in range(len(text))])
    assert [each[:, ID].tolist() for each in windows] == [ids[:20] for ids in expected]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_adapters_saved_models_and_wrapped_functions_keep_the_files_ids(gpt2, tmp_path):
    expected = in_file(file := publish(gpt2, "GPT2Tokenizer"))
    adapted(gpt2, tmp_path / "adapter")
    jaxmem.save(jaxmem.load(tmp_path / "adapter"), tmp_path / "saved")
    assert (tmp_path / "saved" / file.name).read_bytes() == file.read_bytes()
    models = [as_model(tmp_path / name, None) for name in ("model", "adapter", "saved")]
    models += [wrap_one(tokenizer=each) for each in (gpt2, hf.AutoTokenizer.from_pretrained(gpt2))]
    assert [ids_of(model.tokenizer) for model in models] == [expected] * 5
    assert len({model.tokenizer.fingerprint for model in models}) == 1

    own = in_file(publish(tmp_path / "adapter", "LlamaTokenizer"))
    assert ids_of(as_model(tmp_path / "adapter", None).tokenizer) == own != expected


def test_what_a_user_changes_in_a_tokenizer_stays(gpt2):
    (the,) = in_file(publish(gpt2, "GPT2Tokenizer", bos_token="<s>"), ["the"])
    given = hf.AutoTokenizer.from_pretrained(gpt2)
    given.add_tokens(["<new>"])
    given.add_bos_token = True
    new = given.convert_tokens_to_ids("<new>")
    assert ids_of(as_tokenizer(given), ["the<new>"]) == [[0, *the, new]]
    spaced = hf.AutoTokenizer.from_pretrained(gpt2, add_prefix_space=True)
    assert ids_of(as_tokenizer(spaced)) == spaced(TEXTS)["input_ids"]


def test_a_token_that_only_the_settings_add_is_kept(gpt2):
    added = {str(tiny.VOCABULARY): {"content": "<turn>", "special": True}}
    publish(gpt2, "GPT2Tokenizer", added_tokens_decoder=added)
    assert ids_of(as_tokenizer(gpt2), ["<turn>"]) == [[tiny.VOCABULARY]]


def test_several_leading_tokens_are_not_taken_for_one_bos():
    pipeline = tokenizers.Tokenizer.from_str(tiny.tokenizer().backend_tokenizer.to_str())
    pipeline.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> ! $A", special_tokens=[("<s>", 0), ("!", 1)]
    )
    with pytest.raises(JaxmemError, match="with 2 tokens"):
        ids_of(as_tokenizer(pipeline))


@pytest.mark.parametrize(
    ("training", "settings"),
    [
        ({"model_type": "bpe", "byte_fallback": True, "remove_extra_whitespaces": False}, {}),
        ({"model_type": "bpe", "add_dummy_prefix": False}, {"add_bos_token": False}),
        ({"model_type": "unigram"}, {"add_bos_token": True, "legacy": False}),
        ({"model_type": "bpe"}, None),
    ],
)
def test_a_lone_tokenizer_model_gives_sentencepieces_ids(saved, tmp_path, training, settings):
    folder = without(saved("llama")[1], tmp_path / "model", "token*")
    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(tiny.LICENCE.splitlines()),
            model_writer=file,
            vocab_size=tiny.VOCABULARY,
            minloglevel=2,
            **training,
        )
    if settings is not None:
        named = {"tokenizer_class": "LlamaTokenizer"}
        (folder / "tokenizer_config.json").write_text(json.dumps(named | settings))
    # SentencePiece has no special tokens, and rounding decides a unigram tie: w|ww or ww|w.
    texts = [text.replace("www", "w") for text in TEXTS if "<" not in text and "▁" not in text]
    expected = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")).encode(
        texts, add_bos=(settings or {}).get("add_bos_token", True)
    )
    assert ids_of(as_model(folder, None).tokenizer, texts) == expected


def released_fingerprint(name):
    """As jaxmem 0.2.0 took it, for a tokenizer that adds no BOS."""
    rebuilt = hf.AutoTokenizer.from_pretrained(name)
    rebuilt.backend_tokenizer.post_processor = None
    described = f"{rebuilt.bos_token_id} False {rebuilt.backend_tokenizer.to_str()}"
    return hashlib.sha256(described.encode()).hexdigest()


@pytest.mark.pretrained
@pytest.mark.parametrize(
    ("name", "unchanged"), [("EleutherAI/pythia-70m", True), ("gpt2", True), (SMOL, False)]
)
def test_a_stored_runs_fingerprint_stands_only_where_its_ids_do(name, unchanged):
    tokenizer = as_model(name, None).tokenizer
    assert ids_of(tokenizer) == in_file(huggingface_hub.hf_hub_download(name, "tokenizer.json"))
    assert (tokenizer.fingerprint == released_fingerprint(name)) == unchanged


def test_pipelines_are_alike_only_if_their_ids_are():
    written = json.loads(tiny.tokenizer().backend_tokenizer.to_str())
    splitter, model = written["pre_tokenizer"], written["model"]

    def alike(**change):
        both = (json.dumps(each) for each in (written, written | change))
        return encode_alike(*(tokenizers.Tokenizer.from_str(each).to_str() for each in both))

    assert alike(decoder=None, model=model | {"end_of_word_suffix": "", "fuse_unk": True})
    assert alike(pre_tokenizer={"type": "Sequence", "pretokenizers": [splitter]})
    assert not alike(normalizer={"type": "NFC"})
    assert not alike(pre_tokenizer=splitter | {"add_prefix_space": True})
    assert not alike(added_tokens=[])
    for change in ({"ignore_merges": True}, {"merges": model["merges"][1:]}, {"unk_token": "!"}):
        assert not alike(model=model | change)


def test_a_run_with_other_tokens_opens_but_is_neither_a_control_nor_resumed(gpt2, tmp_path):
    publish(gpt2, "GPT2Tokenizer", bos_token="<s>")
    rebuilt = shutil.copytree(gpt2, tmp_path / "rebuilt")
    hf.AutoTokenizer.from_pretrained(gpt2).save_pretrained(rebuilt)
    options = {"prefix": 3, "suffix": 2}
    old = jaxmem.score(rebuilt, TEXTS[:30], out=tmp_path / "old", **options)
    assert old.provenance["tokenizer"]["fingerprint"] == released_fingerprint(gpt2)
    with pytest.raises(JaxmemError, match="fingerprint of the tokenizer"):
        jaxmem.score(gpt2, TEXTS[:30], out=tmp_path / "old", **options)
    with pytest.raises(JaxmemError, match="tokenizer's fingerprint"):
        jaxmem.calibrate(gpt2, TEXTS[30:], controls=tmp_path / "old", **options)


@pytest.mark.pretrained
def test_smollm2_is_scored_on_its_published_tokens():
    pair = ("Chapter 1\n\n1. One.\n\n2. Two.\n\n3. Three.", "\n\n4. Four.")
    scores = jaxmem.score(SMOL, [pair], decoding=["top_k=40", "greedy"], show_text=True)
    file = huggingface_hub.hf_hub_download(SMOL, "tokenizer.json")
    assert scores.rows(decoding="greedy")["tokens"].to_pylist() == in_file(file, ["".join(pair)])
    assert scores.log_probs(decoding="top_k=40") == pytest.approx([-0.812], abs=1e-3)
    assert scores.log_probs(decoding="greedy") == [0]
