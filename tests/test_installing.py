"""What works where a system library, a font or a package is missing."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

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
