"""Two real processes, over loopback."""

import os
import re

import jax
import numpy as np
import pytest

import jaxmem
from jaxmem import JaxmemError
from tests.support import launching
from tests.support.launching import exit_codes, start, start_hosts, wait_for
from tests.support.resuming import SPLIT, assert_whole, recorded


def logs(folder):
    return [(folder / f"{number}.log").read_text() for number in range(2)]


def launch_with_own_cache(arguments, log, _, *settings):
    """As on a host that shares no folder, and whose user has not told JAX of a cache."""
    os.environ["XDG_CACHE_HOME"] = str(log.with_suffix(".cache"))
    jax.config.update("jax_log_compiles", True)
    jax.config.update("jax_explain_cache_misses", True)
    launching._launch(arguments, log, None, *settings)


@pytest.mark.slow
def test_hosts_divide_the_trees_and_all_find_their_programs_again(
    command, model, rows, tmp_path, monkeypatch
):
    monkeypatch.setattr(launching, "_launch", launch_with_own_cache)
    np.save(tmp_path / "rows.npy", rows[:3])
    near = {"epsilon": 1, "estimator": "sample", "samples": 50, "decoding": "temperature=1"}
    flags = [each for each in command if not each.startswith("--out=")]
    flags += [f"--{name}={value}" for name, value in near.items()]
    found = []
    for run in ("cold", "warm"):
        processes = start_hosts([*flags, f"--out={tmp_path / run}"], tmp_path)
        assert exit_codes(*processes) == [0, 0]
        first, second = (re.findall(r"(?i)cache (hit|miss) for '(\w+)'", x) for x in logs(tmp_path))
        assert first == second  # or else GPU hosts would wait for each other
        found.append({outcome for outcome, program in first if program == "jit_children"})
    assert found == [{"MISS"}, {"hit"}]
    alone = jaxmem.score(model, rows[:3], **SPLIT, **near)
    for bound in (None, "upper"):
        shared = jaxmem.open_run(tmp_path / "warm").log_probs(bound=bound)
        np.testing.assert_allclose(shared, alone.log_probs(bound=bound), atol=1e-3)


def test_one_host_dies_and_the_run_goes_on_with_the_model_split(command, expected, tmp_path):
    first, second = start_hosts([*command, "--batch_size=2"], tmp_path, pause=0.03)
    wait_for(lambda: recorded(tmp_path / "run"), first, second)
    second.kill()
    assert exit_codes(first) == [1]
    assert "run the same command to go on" in logs(tmp_path)[0]
    done = recorded(tmp_path / "run")
    assert len(set(done)) == len(done) < len(expected)

    assert exit_codes(*start_hosts([*command, "--model_shards=2"], tmp_path)) == [0, 0]
    scores = assert_whole(tmp_path / "run", expected)
    launches = [*scores.provenance["earlier_launches"], scores.provenance]
    assert [(e["device"]["hosts"], e["device"]["model_shards"]) for e in launches] == [
        (2, 1),
        (2, 2),
    ]
    assert ["The report is" in log for log in logs(tmp_path)] == [True, False]


@pytest.mark.slow
def test_the_first_host_dies_and_one_process_goes_on(command, expected, tmp_path):
    first, second = start_hosts(
        [*command, "--model_shards=2", "--batch_size=2"], tmp_path, pause=0.03
    )
    wait_for(lambda: recorded(tmp_path / "run"), first, second)
    first.kill()
    assert exit_codes(second)[0] not in (0, None)
    assert exit_codes(start(command, tmp_path / "log")) == [0]
    assert_whole(tmp_path / "run", expected)


@pytest.mark.slow
@pytest.mark.parametrize(("count", "devices", "shards"), [(1, 1, 1), (7, 2, 2), (7, 2, 4)])
def test_trees_and_uneven_or_empty_shares(command, model, rows, tmp_path, count, devices, shards):
    np.save(tmp_path / "rows.npy", rows[:count])
    near = {"epsilon": 1, "estimator": "sample", "samples": 200, "decoding": "temperature=1"}
    flags = [*command, f"--model_shards={shards}", *(f"--{k}={v}" for k, v in near.items())]
    for _ in range(2):  # the second time, it is finished
        assert exit_codes(*start_hosts(flags, tmp_path, devices=devices)) == [0, 0]
    alone = jaxmem.score(model, rows[:count], **SPLIT, **near)
    for bound in (None, "upper"):
        found = jaxmem.open_run(tmp_path / "run").log_probs(bound=bound)
        np.testing.assert_allclose(found, alone.log_probs(bound=bound), atol=1e-3)


@pytest.mark.slow
def test_a_lack_of_memory_ends_the_run_which_resumes_smaller(command, expected, tmp_path):
    flags = [*command, "--batch_size=32"]
    assert exit_codes(*start_hosts(flags, tmp_path, most_rows=16)) == [1, 1]
    assert all("out of device memory; run the same command" in log for log in logs(tmp_path))
    assert exit_codes(*start_hosts(flags, tmp_path, most_rows=16)) == [0, 0]
    assert_whole(tmp_path / "run", expected)


@pytest.mark.parametrize("name", ["seed", "batch_size"])
def test_hosts_that_disagree_all_say_so(command, tmp_path, name):
    assert exit_codes(*start_hosts(lambda i: [*command, f"--{name}={i + 1}"], tmp_path)) == [1, 1]
    assert all(f"1, the run differs: {name} was 1, and is 2" in log for log in logs(tmp_path))
    assert not (tmp_path / "run").exists()


def test_bad_input_on_one_host_ends_both(command, tmp_path):
    bad = ["--data=absent" if each.startswith("--data=") else each for each in command]
    codes = exit_codes(*start_hosts(lambda i: bad if i else command, tmp_path))
    assert codes == [1, 1] and "no file at 'absent'" in logs(tmp_path)[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("127.0.0.1:1", 2), "go together"),
        (("127.0.0.1", 2, 0), "HOST:PORT"),
        (("127.0.0.1:1", 2, 2), "from 0 to 1"),
    ],
)
def test_a_partial_address_is_refused_and_nothing_is_detected(arguments, message):
    with pytest.raises(JaxmemError, match=message):
        jaxmem.join_hosts(*arguments)
