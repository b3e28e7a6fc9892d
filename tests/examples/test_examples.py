"""The examples that write their own training loop, and the MNIST loader."""

import gzip
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).parents[2] / "examples"
load = runpy.run_path(str(EXAMPLES / "mnist_data.py"))["load"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(name, *options):
        monkeypatch.setattr("sys.argv", [name, *options])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def write_digits(folder, n=150):
    """Noise in which digit d brightens row d. Images are gzipped and labels are not."""
    rng = np.random.default_rng(0)
    for part in ("train", "t10k"):
        labels = rng.integers(10, size=n, dtype=np.uint8)
        images = rng.integers(30, size=(n, 28, 28), dtype=np.uint8)
        images[np.arange(n), labels] = 255
        header = np.array([2051, n, 28, 28], ">u4").tobytes()
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(header + images.data))
        header = np.array([2049, n], ">u4").tobytes()
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(header + labels.data)
    return images, labels


def last_accuracy(output):
    return float(re.fullmatch(r"test accuracy ([\d.]+)%", output.splitlines()[-1])[1])


def test_xor(run, tmp_path):
    output = run("xor.py")
    errors = [float(error) for error in re.findall(r"error (\S+)", output)]
    assert len(errors) == 10
    assert_allclose([errors[0], errors[5]], [0.9424969279, 0.0007815908], rtol=1e-6)
    assert_allclose([float(y) for y in re.findall(r"-> (\S+)", output)], [0, 1, 1, 0], atol=0.1)
    assert "layers.1.weight" in output
    assert "tanh" in (tmp_path / "xor.svg").read_text(encoding="utf-8")


def test_svm_head(run):
    assert last_accuracy(run("svm_head.py")) > 95


def test_mnist(run, tmp_path):
    write_digits(tmp_path)
    assert last_accuracy(run("mnist.py", "--data", str(tmp_path), "--epochs", "5")) > 95


def test_the_loader_reads_what_was_written(tmp_path):
    images, labels = write_digits(tmp_path, 3)
    _, (X, y) = load(tmp_path)
    assert_allclose(X, (images.reshape(3, 784) / 255).astype(np.float32), strict=True)
    assert_allclose(y, labels.astype(np.int64), strict=True)


@pytest.mark.parametrize("name", ["train-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte"])
def test_the_loader_names_a_truncated_or_missing_file(tmp_path, name):
    write_digits(tmp_path, 3)
    path = tmp_path / name
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(SystemExit, match=f"{name} is not a whole idx file"):
        load(tmp_path)
    path.unlink()
    with pytest.raises(SystemExit, match=f"holds no {path.stem}"):
        load(tmp_path)


def test_the_loader_splits_and_converts_a_download(monkeypatch):
    datasets = pytest.importorskip("sklearn.datasets")
    fetched = np.full((70_000, 4), 255), np.full(70_000, "7", object)
    monkeypatch.setattr(datasets, "fetch_openml", lambda *args, **kwargs: fetched)
    (X, y), (X_test, y_test) = load()
    assert (len(X), len(y), len(X_test), X.max(), y_test[0]) == (60_000, 60_000, 10_000, 1, 7)


def test_the_language_model_adds_numbers_that_it_has_not_seen(run):
    pytest.importorskip("llvmlite")
    assert last_accuracy(run("language_model.py", "--quick")) > 75


def test_the_standard_errors_match_the_spread_of_the_estimates(run):
    pytest.importorskip("llvmlite")
    rows = run("likelihood.py", "--quick").replace("%", "").splitlines()[2:]
    truth, estimate, error, spread, covered = np.array([r.split()[-5:] for r in rows], float).T
    assert (abs(estimate - truth) < 3 * error).all()
    assert_allclose(error, spread, rtol=0.25)
    assert_allclose(covered, [95] * 4, atol=6)
