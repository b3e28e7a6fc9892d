"""The guards understand the steps of the examples and the benchmarks."""

import runpy
from pathlib import Path

import pytest

from minigrad.compiler import jitted
from minigrad.training.cost import Cost

pytest.importorskip("llvmlite")
EXAMPLES = Path(__file__).parents[2] / "examples"


class Traced(BaseException):
    """Ends an example at its first good trace."""


@pytest.fixture(autouse=True)
def stop_at_the_first_trace(monkeypatch):
    def capture(*args, real=jitted.capture):
        try:
            real(*args)
        except Exception as error:  # which `fit` would take as a reason to run eagerly
            pytest.fail(str(error))
        raise Traced

    monkeypatch.setattr(jitted, "capture", capture)
    monkeypatch.setattr(Cost, "repays_compiling", lambda *_: True)


@pytest.mark.parametrize(
    "command",
    [
        *("language_model", "likelihood", "perceptron", "physics_informed", "xor_starts"),
        *(
            f"{name} --quick"
            for name in ("convolution", "overfitting", "pretraining", "table", "tang")
        ),
    ],
)
def test_an_example(command, monkeypatch, tmp_path):
    name, *options = command.split()
    monkeypatch.setattr("sys.argv", [name, *options])
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Traced):
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def test_the_benchmarks_networks(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES.parent)
    from benchmarks.networks import in_minigrad
    from benchmarks.workloads import MLPS, WORKLOADS, variants_of

    for w in [*WORKLOADS.values(), *variants_of(MLPS["table"])]:
        for run in (in_minigrad.steps(w), in_minigrad.epochs(w, *w.data(2))):
            with pytest.raises(Traced):
                run(1)
