"""The benchmarks compare like with like. Nothing here asserts a time."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT)


@pytest.mark.parametrize("other", [1.01, float("nan"), [1.0, 1.0]])
def test_contestants_that_disagree_are_not_timed(other):
    from benchmarks.timing import Bench

    with pytest.raises(AssertionError, match="peer and minigrad do different work"):
        Bench("", 1, 0).race({"minigrad": lambda n: 1.0, "peer": lambda n: other})


def test_the_ratio_is_to_the_fastest_peer(capsys):
    from benchmarks.timing import table

    table("Title", ["a", "b", "c"], [("row", {"minigrad": 2e-6, "a": 3e-3, "c": 5e-6})])
    assert "| row | 2 µs | 3 ms |  | 5 µs | **2.5** |" in capsys.readouterr().out


def test_the_variants_train_as_the_hand_written_network_does():
    from benchmarks.networks import library
    from benchmarks.workloads import MLPS, random_workloads, variants_of

    for w in [*variants_of(MLPS["table"]), *random_workloads(0)]:
        if not w.dropout:
            ours, by_hand = (
                library("minigrad").steps(w, jit=False),
                library("NumPy by hand").steps(w),
            )
            assert ours(5) == pytest.approx(by_hand(5), rel=1e-4)


def test_the_command_prints_the_chosen_rows():
    for peer in ("micrograd", "llvmlite"):
        pytest.importorskip(peer)
    command = [sys.executable, "-X", "utf8", "-m", "benchmarks", "scalar", "--rows", "^13"]
    output = subprocess.check_output([*command, "--rounds", "1"], cwd=CHECKOUT, encoding="utf-8")
    assert "| 13 operations |" in output
    assert "100,000" not in output


@pytest.mark.parametrize("job", ["dqn", "recsys", "dpsgd", "transformer", "autoencoder"])
def test_a_job_trains_as_in_pytorch(job):
    pytest.importorskip("torch")
    from benchmarks.jobs import steps

    ours, theirs = steps("minigrad", job, jit=False), steps("PyTorch", job)
    assert ours(3) == pytest.approx(theirs(3), rel=1e-4)
