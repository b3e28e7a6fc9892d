"""`fit(comm=...)` on real MPI processes, which run the jobs in mpi_jobs.py."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import minigrad as mg

pytest.importorskip("mpi4py")  # unlike mpi4py.MPI, this does not start MPI

JOBS = Path(__file__).parents[1] / "mpi_jobs.py"
PAGE = Path(__file__).parents[2] / "docs" / "clusters.md"
# This launcher of MPICH's opens no port, and the ranks talk through shared memory or loopback.
LAUNCHER = shutil.which("mpiexec.gforker", path=sysconfig.get_path("scripts"))
ENVIRONMENT = {
    "UCX_TLS": "self,sm",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo0" if sys.platform == "darwin" else "lo",
    "MPIEXEC_TIMEOUT": "90",
    "OMP_NUM_THREADS": "1",
}
pytestmark = pytest.mark.skipif(LAUNCHER is None, reason="the mpich package is not installed")


def launch(ranks, *job, runner=("-m", "mpi4py"), script=JOBS):
    command = [LAUNCHER, "-n", str(ranks), sys.executable, *runner, script, *job]
    result = subprocess.run(
        command, env=os.environ | ENVIRONMENT, capture_output=True, errors="replace", timeout=120
    )
    assert "Timeout" not in result.stdout + result.stderr
    return result


def succeed(ranks, *job):
    result = launch(ranks, *job)
    assert (result.returncode, result.stdout.count("done")) == (0, ranks), result.stderr
    return result


@pytest.mark.parametrize("ranks", [2, 3])
def test_several_processes_end_with_the_weights_of_one(ranks):
    succeed(ranks, "same_weights")


def test_the_manuals_script_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "train.py"
    script.write_text(PAGE.read_text("utf-8").split("```py\n")[1].split("```")[0], "utf-8")
    result = launch(2, script=script)
    assert result.returncode == 0, result.stderr
    mg.load("model.safetensors", mg.nn.MLP(70, [512, 512, 10]))


def test_dropout_differs_among_ranks_whose_weights_stay_equal():
    succeed(2, "dropout")


def test_one_rank_prints_and_saves_and_all_resume(tmp_path):
    succeed(2, "checkpoint", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["rank0.safetensors"]


@pytest.mark.parametrize(
    "how, message",
    [
        ("callback", "OSError: the disk is full"),
        ("setting", "batch_size must be at least 1"),
    ],
)
def test_an_error_ends_the_job(how, message):
    result = launch(2, "fail", how, runner=())  # `-m mpi4py` would end it for us
    assert result.returncode and message in result.stderr and "done" not in result.stdout


def test_jobs_that_differ_or_mix_rows_are_refused():
    succeed(2, "refusals")


def test_without_mpi4py_fit_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[mpi\]"'):
        mg.fit(None, [], [], loss="mse", optimizer=None, epochs=1, comm="world")


def test_processes_that_mpi_did_not_join_are_refused(tmp_path):
    # Under another MPI's launcher, a process is started as here, but for that launcher's variables.
    command = [sys.executable, JOBS, "not_joined", tmp_path]
    result = subprocess.run(command, env=os.environ | ENVIRONMENT, capture_output=True, text=True)
    assert "done" in result.stdout, result.stderr
