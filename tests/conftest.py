import functools
import os
from pathlib import Path

import jax
import pytest
import torch

import jaxmem
from tests import tiny
from tests.support.paths import ROOT

pytest.register_assert_rewrite("tests.support.resuming")
jax.config.update("jax_num_cpu_devices", 4)
torch.set_num_threads(1)  # its threads spin while they wait, which starves the other test process


@pytest.fixture(scope="session", autouse=True)
def _private_compilation_cache(tmp_path_factory):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("xla")))


@pytest.fixture(scope="session")
def data_folder():
    """Real data that the repository does not hold."""
    default = ROOT.parent / "shared" / "data"
    folder = Path(os.environ.get("JAXMEM_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("needs the real data; set JAXMEM_TEST_DATA to its folder")
    return folder


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Saves a tiny random model, and returns its PyTorch twin and its folder."""

    @functools.cache
    def save(variant="gpt_neox", **overrides):
        folder = tmp_path_factory.mktemp(variant)
        return tiny.save(variant, folder, **overrides), folder

    return save


@pytest.fixture(scope="session")
def twin(saved):
    return saved()[0]


@pytest.fixture(scope="session")
def folder(saved):
    return saved()[1]


@pytest.fixture(scope="session")
def model(folder):
    return jaxmem.load(folder, devices=jax.devices()[:1])


@pytest.fixture(scope="session")
def pythia():
    return jaxmem.load("EleutherAI/pythia-160m", devices=jax.devices()[:1])
