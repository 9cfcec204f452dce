"""Saving and loading tiny checkpoints, and comparing their logits with PyTorch's."""

import shutil

import jax
import numpy as np
import peft
import torch
import transformers as hf

import jaxmem
from jaxmem.models.cache import Step
from jaxmem.models.forward import Readout
from tests import tiny

TOKENS = np.random.default_rng(0).integers(0, tiny.VOCABULARY, (2, 24)).astype(np.int32)
POSITIONS = np.tile(np.arange(24, dtype=np.int32), (2, 1))


def load(folder):
    return jaxmem.load(folder, devices=jax.devices()[:1])


def logits(model, step, cache=None):
    forward, (rows, time) = model.forward("float32"), step.tokens.shape
    features = forward.features(step, cache, keep=time)
    return np.asarray(jax.jit(Readout.logits)(forward.readout, features)).reshape(rows, time, -1)


def assert_same_logits(model, twin):
    expected = twin(torch.as_tensor(TOKENS).long()).logits.numpy()
    whole = logits(model, Step(TOKENS, POSITIONS, POSITIONS))
    np.testing.assert_allclose(whole, expected, atol=1e-4, rtol=0)
    return expected


def without(source, target, *patterns):
    return shutil.copytree(source, target, ignore=shutil.ignore_patterns(*patterns))


def adapted(folder, target, **settings):
    """Saves a random adapter, and returns PEFT's own unmerged model."""
    base = hf.AutoModelForCausalLM.from_pretrained(folder)
    model = peft.get_peft_model(base, peft.LoraConfig(r=4, lora_alpha=6, **settings))
    torch.manual_seed(0)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.normal_(0, 0.2)
    model.save_pretrained(target)
    return model.requires_grad_(False).eval().double()
