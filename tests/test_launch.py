"""The scripts in launch/, against stand-ins for jaxmem, srun and gcloud; and the flags they add."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import jaxmem
from jaxmem import cli
from jaxmem.commands import COMMANDS, command_named
from jaxmem.core import hosts
from tests import tiny
from tests.support.paths import ROOT

LAUNCH = ROOT / "launch"
AWKWARD = ["score", "--data=my files/*.txt", '--template=it\'s $HOME; `id` "é"\n{prefix}', ""]
STAND_INS = {
    "jaxmem": f"""#!{sys.executable} -S
import json, os, sys
os.write(1, json.dumps(sys.argv[1:]).encode() + b"\\n")
sys.exit(3 * (os.environ.get("FAILING") in sys.argv))
""",
    "nvidia-smi": '#!/bin/bash\nexit "${NO_GPU:-0}"\n',
    "srun": '#!/bin/bash\nwhile [[ $1 == --* ]]; do shift; done\nexec "$@"\n',
    # Like ssh, it hands one string to a shell.
    "gcloud": '#!/bin/bash\n[[ $* == *"ssh pod --zone=here --worker=all "* ]] || exit 9\n'
    'last=${!#}\nexec bash -c "${last#--command=}"\n',
}


@pytest.fixture
def launch(tmp_path):
    """Runs a script, and gives its status and the arguments of each jaxmem that it started."""
    for name, source in STAND_INS.items():
        (tmp_path / name).write_text(source)
        (tmp_path / name).chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.defpath])

    def run(script, *arguments, **variables):
        variables = {"PATH": path, "HOME": str(tmp_path), **variables}
        done = subprocess.run([LAUNCH / script, *arguments], env=variables, capture_output=True)
        return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]

    return run


def test_the_scripts_pass_shellcheck():
    scripts = sorted(LAUNCH.glob("*.sh"))
    assert len(scripts) == 4
    subprocess.run([Path(sys.executable).with_name("shellcheck"), *scripts], check=True)


@pytest.mark.parametrize(
    ("script", "added"),
    [("gpu.sh", []), ("slurm.sh", ["--distributed"]), ("tpu_pod.sh", ["--distributed"])],
)
def test_arguments_arrive_as_they_were_typed(launch, script, added):
    pod = {"TPU_NAME": "pod", "ZONE": "here"}
    assert launch(script, *AWKWARD, **pod) == (0, [AWKWARD + added])
    assert launch(script, *AWKWARD, **pod, FAILING="score")[0] == 3
    assert launch(script, **pod) == (1, [])


@pytest.mark.parametrize("script", ["gpu.sh", "slurm.sh"])
def test_a_gpu_script_needs_a_gpu_and_gives_jax_one_memory_fraction(launch, script, tmp_path):
    assert launch(script, "score", NO_GPU="6") == (1, [])
    assert launch(script, "score", NO_GPU="6", JAX_PLATFORMS="cpu")[0] == 0
    (tmp_path / "jaxmem").write_text('#!/bin/bash\necho "[$XLA_CLIENT_MEM_FRACTION]"\n')
    assert launch(script, "score") == (0, [[0.92]])
    assert launch(script, "score", XLA_PYTHON_CLIENT_MEM_FRACTION="0.5") == (0, [[]])


def test_slurm_passes_on_the_cores_that_the_job_asked_for(launch, tmp_path):
    (tmp_path / "srun").write_text('#!/bin/bash\necho "[${SRUN_CPUS_PER_TASK-null}]"\n')
    assert launch("slurm.sh", "score", SLURM_CPUS_PER_TASK="12") == (0, [[12]])
    assert launch("slurm.sh", "score", SLURM_CPUS_PER_TASK="12", SRUN_CPUS_PER_TASK="3")[1] == [[3]]
    assert launch("slurm.sh", "score") == (0, [[None]])


def test_local_processes_share_a_loopback_coordinator(launch):
    status, started = launch("local.sh", "3", *AWKWARD)
    (coordinator,) = {arguments[-3] for arguments in started}
    assert status == 0 and coordinator.startswith("--coordinator=127.0.0.1:")
    assert sorted(started) == [
        [*AWKWARD, coordinator, "--num_processes=3", f"--process_id={each}"] for each in range(3)
    ]
    assert launch("local.sh", "3", "score", FAILING="--process_id=1")[0] == 3
    assert launch("local.sh", "0", "score") == launch("local.sh", "score") == (2, [])


@pytest.mark.parametrize("name", sorted(set(COMMANDS) - {"report"}))
@pytest.mark.parametrize(
    ("flags", "place"),
    [
        (["--distributed"], {}),
        (["--process_id=0"], {"process_id": 0}),
        (
            ["--coordinator=127.0.0.1:1", "--num_processes=2", "--process_id=1"],
            {"coordinator": "127.0.0.1:1", "num_processes": 2, "process_id": 1},
        ),
    ],
)
def test_hosts_are_joined_before_a_command_starts(name, flags, place, monkeypatch):
    monkeypatch.setattr(
        hosts, "join_hosts", join := mock.Mock(side_effect=jaxmem.JaxmemError("in"))
    )
    with pytest.raises(SystemExit, match="jaxmem: in"):
        cli.main([name, *(f"--{flag}=absent" for flag in command_named(name).required), *flags])
    join.assert_called_once_with(**place)


@pytest.mark.slow
def test_the_launcher_leaves_pytorch_alone_but_within_reach(folder, tmp_path):
    for name, start in (("data", 200), ("controls", 5000)):
        texts = (tiny.LICENCE[at : at + 100] for at in range(start, start + 2000, 100))
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, texts)))
    script = (
        "import sys; from jaxmem import cli; cli.launch(); assert 'torch' not in sys.modules;"
        "import scipy.stats, torch"
    )
    flags = [f"--{name}={tmp_path}/{name}.jsonl" for name in ("data", "controls")]
    flags += [f"--model={folder}", f"--out={tmp_path}/run", "--prefix=3", "--suffix=2"]
    subprocess.run([sys.executable, "-c", script, "calibrate", *flags], check=True)
