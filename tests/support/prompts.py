"""The prompts that a rule builds, without a model's weights."""

import copy
from types import SimpleNamespace

import numpy as np

from jaxmem.core.options import ScoreOptions
from jaxmem.text.splitting import split_rows
from jaxmem.text.tokenizer import Tokenizer
from tests import tiny

CHAT = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content | trim }}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


def language(adds_bos=False, chat_template=CHAT):
    pretrained = copy.deepcopy(tiny.tokenizer(adds_bos=adds_bos))
    pretrained.chat_template = chat_template
    return SimpleNamespace(
        tokenizer=Tokenizer(pretrained), vocabulary=tiny.VOCABULARY, context=tiny.CONTEXT
    )


def prompted(data, reader=None, **options):
    """What would be scored, as a list of (prompt, suffix) ids."""
    prompts = split_rows(data, reader or language(), ScoreOptions.of(options)).prompts
    splits = (prompts.split(i, slot) for (*_, slot), i in np.ndenumerate(prompts.indices))
    return [(s.tokens[: s.prefix].tolist(), s.tokens[s.prefix :].tolist()) for s in splits]


def in_words(pairs):
    return [tuple(map(tiny.tokenizer().decode, pair)) for pair in pairs]
