"""The examples that train with `fit`, at their quick settings."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    pytest.importorskip("sklearn")
    pytest.importorskip("matplotlib").use("agg")
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(name, *options, pictures):
        monkeypatch.setattr("sys.argv", [name, "--out", str(tmp_path), *(options or ["--quick"])])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        assert len(list(tmp_path.glob("*.png"))) == pictures
        return capsys.readouterr().out

    yield run
    pytest.importorskip("matplotlib.pyplot").close("all")


def percentages(output):
    return {name: float(mean) for name, mean in re.findall(r"^(.+?) +([\d.]+)% ", output, re.M)}


def test_perceptron(run):
    output = run("perceptron.py", pictures=2)
    assert "AND: solved" in output and "XOR: still unsolved" in output


def test_xor_starts(run):
    rows = re.findall(r"^ *([\d.]+) +(\d+) +\S+ +(\S+)$", run("xor_starts.py", pictures=3), re.M)
    solved, shake = ({float(row[0]): float(row[i]) for row in rows} for i in (1, 2))
    assert solved[0.5] > solved[2] and shake[2] > shake[0.1]


def test_overfitting(run):
    found = percentages(run("overfitting.py", pictures=1))
    for method in ("plain", "dropout", "sparsity"):
        assert found[f"{method}, training error"] < found[f"{method}, test error"] < 40
    assert found["sparsity, units on"] < found["plain, units on"]


def test_pretraining(run):
    errors = percentages(run("pretraining.py", pictures=4))
    assert len(errors) == 4 and max(errors.values()) < 50


def test_tang(run):
    errors = percentages(run("tang.py", pictures=1))
    assert errors["SVM"] < 25 and errors["softmax"] < 25


def test_convolution(run):
    assert percentages(run("convolution.py", pictures=1))["test accuracy"] > 75


def test_sequences(run):
    assert float(run("sequences.py", pictures=0).split()[-1].rstrip("%")) > 85


def test_autoencoder(run):
    found = [float(line.split()[-1]) for line in run("autoencoder.py", pictures=0).splitlines()]
    assert found[-1] < 240 < found[0]


def test_table(run):
    found = percentages(run("table.py", pictures=1))
    assert found["test accuracy"] > 85 > found["always the commonest species"]
