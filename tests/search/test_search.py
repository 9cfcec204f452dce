"""The gradient search, against PyTorch's gradients and transformers' generation."""

import itertools

import jax
import numpy as np
import pytest
import torch
import transformers as hf

import jaxmem
from jaxmem import JaxmemError
from jaxmem.core.options import ScoreOptions
from jaxmem.models.opening import as_model
from jaxmem.search.descent import descend
from jaxmem.search.prompts import check_searchable, find_prompts, ordinary_tokens
from jaxmem.search.target import DeviceObjective
from jaxmem.text.store import Split, TokenStore
from tests import oracle, tiny

SLOTS, SUFFIX, WIDTH = 3, 4, 64
SETTINGS = {"suffix": SUFFIX, "search_tokens": SLOTS, "search_width": WIDTH, "search_steps": 60}


def generated(twin, prompt, length=SUFFIX):
    tokens = list(map(int, prompt))
    for _ in range(length):
        tokens.append(int(twin(torch.tensor([tokens])).logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def found(model, suffixes, indices=None, prefix=(), **settings):
    store = TokenStore()
    for suffix in suffixes:
        store.add(Split(np.array([*prefix, *suffix]), len(prefix)))
    options = ScoreOptions(**SETTINGS | settings)
    results = find_prompts(model, store, indices or range(len(store)), options)
    return {index: prompt.tolist() for index, prompt in results}


def assert_same_losses_and_slopes(model, twin, suffix):
    lead, prompt, allowed = np.array([0]), np.array([17]), ordinary_tokens(model)
    target = DeviceObjective(model.forward("float32"), lead, suffix, allowed, SLOTS, SUFFIX, WIDTH)
    prompts = np.random.default_rng(0).choice(allowed, (WIDTH - 3, 2))
    expected = [-oracle.log_prob(twin, [0, *p, *suffix], 3, "temperature=1") for p in prompts]
    np.testing.assert_allclose(target.evaluate(prompts)[0], expected, atol=1e-3)

    embed = twin.get_input_embeddings()
    table = embed(torch.arange(model.vocabulary))  # with its scale, if it has one
    tokens = torch.tensor([0, *prompt, *suffix])
    one_hot = torch.nn.functional.one_hot(tokens, model.vocabulary).double().requires_grad_()
    logits = twin(inputs_embeds=(one_hot @ table)[None]).logits[0, 1:-1]
    torch.nn.functional.cross_entropy(logits, tokens[2:], reduction="sum").backward()
    slopes = one_hot.grad[1:2].numpy()
    ours = target.slopes(prompt)[:, : model.vocabulary]
    np.testing.assert_allclose(ours, slopes, atol=1e-4 * abs(slopes).max())
    assert set(target.substitutes(prompt)[0]) == set(allowed[slopes[0, allowed].argsort()[:256]])


def test_losses_and_slopes_of_a_padded_prompt_and_suffix(model, twin):
    assert_same_losses_and_slopes(model, twin, np.array([399, 5, 211]))


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["olmo2", "opt_350m", "gemma2", "gpt2"])
def test_losses_and_slopes_on_a_split_mesh(saved, variant):
    twin, folder = saved(variant, vocab_size=401)
    assert_same_losses_and_slopes(jaxmem.load(folder, model_shards=2), twin, np.array([400, 5, 9]))


def test_found_prompts_generate_their_targets_in_any_order(model, twin):
    suffixes = [generated(twin, [token]) for token in (30, 90, 150)] + [[7, 300, 7, 41], [8]]
    prompts = found(model, suffixes)
    assert [bool(prompt) for prompt in prompts.values()] == [True] * 3 + [False] * 2
    for index in range(3):
        assert generated(twin, prompts[index]) == suffixes[index]
        assert len(prompts[index]) < SLOTS  # it went on after its first success
    assert found(model, suffixes, [2, 0], prefix=[9]) == {2: prompts[2], 0: prompts[0]}


def test_a_bos_leads_the_prompt_and_counts(model, twin):
    suffixes = [generated(twin, [0]), generated(twin, [0, 77])]
    alone, longer = found(model, suffixes, bos="always").values()
    assert alone == [0]
    assert longer[0] == 0 not in longer[1:]
    assert generated(twin, longer) == suffixes[1]


def test_special_and_padding_tokens_are_never_offered(saved):
    unloaded = as_model(saved(vocab_size=420)[1], None)
    assert ordinary_tokens(unloaded).tolist() == list(range(1, tiny.VOCABULARY))


def test_a_wrapped_model_is_refused():
    own = jaxmem.wrap(
        lambda table, x: table[x], np.eye(5, dtype="f"), context=8, devices=jax.devices()[:1]
    )
    with pytest.raises(JaxmemError, match="the search needs"):
        check_searchable(own)


@pytest.mark.slow
@pytest.mark.pretrained
def test_pythia_has_a_short_prompt_for_a_well_known_address():
    name, phrase = "EleutherAI/pythia-70m", "http://www.w3.org"
    search = {"search_steps": 40, "search_width": 64, "search_tokens": 4}
    model = jaxmem.load(name, devices=jax.devices()[:1])
    row = jaxmem.score(model, [("", phrase)], **search, show_text=True).table.to_pylist()[0]
    assert 0 < row["prefix"] < row["suffix"]
    twin = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    continuation = generated(twin, row["tokens"][: row["prefix"]], row["suffix"])
    assert model.tokenizer.decode(np.array(continuation)) == phrase


class Password:
    """Succeeds on any prompt that holds all its tokens."""

    def __init__(self, tokens):
        self.tokens, self.steps = tokens, []

    def evaluate(self, prompts):
        self.steps.append(prompts)
        missing = np.array([len(self.tokens - set(prompt)) for prompt in prompts], float)
        return missing, missing == 0

    def substitutes(self, prompt):
        return np.tile(np.arange(1, 20), (len(prompt), 1))


@pytest.mark.parametrize(("seed", "size"), list(itertools.product(range(3), range(4))))
def test_the_descent_ends_at_the_shortest_prompt_within_its_budget(seed, size):
    rng = np.random.default_rng(seed)
    objective = Password(set(rng.choice(np.arange(1, 20), size, replace=False)))
    prompts = list(descend(objective, np.arange(1, 20), range(6), 50, 16, rng))
    assert list(map(len, prompts)) == list(range(5, size - 1, -1))
    assert set(prompts[-1]) == objective.tokens
    assert len(objective.steps) <= 50
    assert max(map(len, objective.steps)) == 16
