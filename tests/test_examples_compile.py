"""The guards understand the steps of the examples."""

import runpy
from pathlib import Path

import pytest

from minigrad.compiler import jitted
from minigrad.training.rehearsal import Work

pytest.importorskip("llvmlite")
EXAMPLES = Path(__file__).parents[1] / "examples"


class Traced(BaseException):
    """Ends an example at its first good trace."""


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
def test_the_first_step_is_traced(command, monkeypatch, tmp_path):
    def capture(*args, real=jitted.capture):
        try:
            real(*args)
        except Exception as error:  # which `fit` would take as a reason to run eagerly
            pytest.fail(str(error))
        raise Traced

    name, *options = command.split()
    monkeypatch.setattr(jitted, "capture", capture)
    monkeypatch.setattr(Work, "repays_compiling", lambda *_: True)
    monkeypatch.setattr("sys.argv", [name, *options])
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Traced):
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
