"""Where students work: Colab, slim containers, Pyodide, and systems that lack a wheel."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from minigrad import cores

ROOT = Path(__file__).parents[1]


@pytest.fixture
def python(tmp_path):
    """Run a new interpreter in an empty folder, whose modules hide the installed ones."""

    def python(*arguments, **variables):
        variables["PYTHONPATH"] = os.pathsep.join([str(tmp_path), str(ROOT)])
        command = [sys.executable, *arguments]
        options = {"cwd": tmp_path, "env": os.environ | variables, "text": True}
        return subprocess.run(command, capture_output=True, **options)

    return python


def test_the_example_runs_without_the_libraries_that_lay_out(python, tmp_path):
    (tmp_path / "pygraphviz.py").write_text("raise ImportError('libexpat.so.1: cannot open')")
    done = python(ROOT / "examples" / "xor.py")
    assert done.returncode == 0, done.stderr
    assert "[1, 0] -> 0.9" in done.stdout
    assert "libexpat.so.1" in done.stdout
    assert "apt-get install -y libglib2.0-0" in done.stdout
    assert "tanh" in (tmp_path / "xor.dot").read_text("utf-8")
    assert not (tmp_path / "xor.svg").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems find fonts in their own way")
def test_without_a_font_an_svg_is_drawn_and_a_png_refused(python, tmp_path):
    (tmp_path / "fonts.conf").write_text("<fontconfig></fontconfig>")
    code = "import minigrad as mg\nfor name in 'a.svg', 'a.png': mg.draw(mg.Value(1.0, 'x'), name)"
    done = python("-c", code, FONTCONFIG_FILE=str(tmp_path / "fonts.conf"))
    assert "needs a font" in done.stderr
    assert "fonts-liberation" in done.stderr
    assert ">x<" in (tmp_path / "a.svg").read_text("utf-8")
    assert not (tmp_path / "a.png").exists()


WITHOUT_COMPILED_PACKAGES = """
import sys
sys.modules.update(dict.fromkeys(["llvmlite", "pygraphviz", "safetensors"]))

import minigrad as mg

X = mg.random.normal((64, 4))
model = mg.nn.MLP(4, [1])
optimizer = mg.optim.SGD(model.parameters(), lr=0.1)
mg.fit(model, X, X[:, :1], loss=mg.losses.mse, optimizer=optimizer, epochs=100)
assert abs(mg.predict(model, X) - X[:, :1]).max() < 1e-3
mg.draw(model, "model.dot")
mg.plot.weights(model)
"""


def test_training_dot_and_plots_need_none_of_the_packages_that_may_be_left_out(python):
    done = python("-c", WITHOUT_COMPILED_PACKAGES, MPLBACKEND="Agg")
    assert done.returncode == 0, done.stderr


def requirements(system, machine, version):
    """The versions that we accept of each package, with the `sklearn` and `plot` extras."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    where = {"sys_platform": system, "platform_machine": machine, "python_version": version}
    listed = map(Requirement, project["dependencies"] + extras["sklearn"] + extras["plot"])
    return {r.name: r.specifier for r in listed if not r.marker or r.marker.evaluate(where)}


@pytest.mark.parametrize(
    ("platform", "without_a_wheel"),
    [
        (("linux", "x86_64", "3.11"), set()),
        (("linux", "aarch64", "3.11"), set()),
        (("darwin", "arm64", "3.11"), set()),
        (("darwin", "x86_64", "3.13"), set()),
        (("darwin", "x86_64", "3.14"), {"llvmlite"}),
        (("win32", "AMD64", "3.11"), set()),
        (("win32", "ARM64", "3.11"), {"llvmlite", "pygraphviz"}),
        (("win32", "ARM64", "3.12"), {"pygraphviz"}),
        (("emscripten", "wasm32", "3.14"), {"llvmlite", "pygraphviz", "safetensors"}),
    ],
)
def test_only_what_has_a_wheel_is_required(platform, without_a_wheel):
    compiled = {"llvmlite", "pygraphviz", "safetensors"}
    assert compiled - set(requirements(*platform)) == without_a_wheel


def test_intel_macs_get_the_last_llvmlite_with_a_wheel():
    accepted = requirements("darwin", "x86_64", "3.12")["llvmlite"]
    assert list(accepted.filter(["0.45.1", "0.46.0"])) == ["0.45.1"]


def test_colabs_versions_are_accepted():
    accepted = requirements("linux", "x86_64", "3.12")
    for name, version in {"numpy": "2.0.2", "llvmlite": "0.44.0", "scikit-learn": "1.6.1"}.items():
        assert version in accepted[name]


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({"cpu.max": "max 100000"}, 6),
        ({"cpu.max": "200000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 6),
        ({"cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "50000"}, 3),
    ],
)
def test_threads_stay_within_a_containers_quota(files, threads, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cores, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert cores.thread_limit() == threads
