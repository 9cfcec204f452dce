import functools
import gc
import os
from pathlib import Path

import jax
import pytest
import torch

import jaxmem
from tests import tiny
from tests.support.compiling import compiling_with, quick_options
from tests.support.paths import ROOT

pytest.register_assert_rewrite("tests.support.resuming")
jax.config.update("jax_num_cpu_devices", 4)
torch.set_num_threads(1)  # its threads spin while they wait, which starves the other test process
gc.set_threshold(50_000)  # imports and tracing make many objects and little garbage


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Real models are compiled as they are for users. The hook covers a test's fixtures too."""
    if item.get_closest_marker("pretrained") or item.get_closest_marker("optimised"):
        return (yield)
    with compiling_with(quick_options()):
        return (yield)


@pytest.fixture(scope="session", autouse=True)
def _compilation_cache(tmp_path_factory):
    """Empty at the start of each run, and shared by all of its processes."""
    run_folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        run_folder = run_folder.parent
    jax.config.update("jax_compilation_cache_dir", str(run_folder / "xla"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(scope="module", autouse=True)
def _short_garbage_collections():
    """Imports and JAX's caches leave many lasting objects, which each full collection visits."""
    gc.collect()
    gc.freeze()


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
