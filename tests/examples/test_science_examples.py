"""The examples that use the transforms."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NIST = ROOT.parent / "shared" / "data" / "nist"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *options):
        monkeypatch.setattr("sys.argv", [name, *map(str, options)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return [float(number) for number in re.findall(r"-?\d+\.\d+", capsys.readouterr().out)]

    return run


def test_curve_fit(run):
    numbers = run("curve_fit.py")
    assert len(numbers) == 12
    for found, error, true in zip(numbers[::3], numbers[1::3], numbers[2::3]):
        assert abs(found - true) < 3 * error < 0.05


def test_simulation(run):
    numbers = run("simulation.py")
    assert len(numbers) == 9
    for found, error, true in zip(numbers[::3], numbers[1::3], numbers[2::3]):
        assert abs(found - true) < 3 * error < 0.03 * true


def test_physics_informed(run):
    pytest.importorskip("llvmlite")
    assert run("physics_informed.py")[-1] < 0.005


def test_custom_primitive(run):
    derivative, law = run("custom_primitive.py")
    assert derivative == pytest.approx(law, abs=1e-11)


@pytest.mark.skipif(not NIST.is_dir(), reason="needs NIST's data files")
def test_nist(run):
    with pytest.raises(SystemExit) as stopped:
        run("nist.py", "--data", NIST)
    assert stopped.value.code == 0


def test_nist_names_a_missing_file(run, tmp_path, capsys):
    with pytest.raises(SystemExit):
        run("nist.py", "--data", tmp_path)
    assert "Bennett5.dat" in capsys.readouterr().err
