"""The tutorial notebook runs, and what its text says of the results is true."""

from pathlib import Path

import nbclient
import nbformat

CLAIMS = """
assert ((perceptron(X).data.ravel() > 0) == AND).all()
assert ((trained(X).data.ravel() > 0.5) == XOR).all()
assert abs(by_hand - w1.grad) < 1e-12
assert errors["momentum"][-1] < errors["plain"][-1] / 10
assert ((svm(X).data.ravel() > 0) == XOR).all()
"""


def test_the_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(Path(__file__).parents[2] / "examples" / "tutorial.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS))
    nbclient.execute(notebook, cwd=tmp_path, timeout=120)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = {kind for output in outputs for kind in output.get("data", {})}
    assert {"image/svg+xml", "image/png", "text/html"} <= shown
