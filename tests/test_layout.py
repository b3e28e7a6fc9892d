"""Imports point one way, from the adapters down to the core."""

import ast
import re
from pathlib import Path

import pytest

from minigrad import Value

PACKAGE = Path(__file__).parents[1] / "minigrad"
# Each may import only those before it.
ORDER = [
    *(
        "extras",
        "habits",
        "cores",
        "frames",
        "arrays",
        "core",
        "value",
        "recording",
        "ops",
        "cuda",
        "random",
    ),
    *("tracing", "writes", "transforms", "numpy", "compiler", "scipy", "nn", "losses", "optim"),
    *("viz", "plot", "saving", "training", "onnx", "sklearn"),
]
CORE = sorted((PACKAGE / "core").glob("*.py"))


def imports(node):
    """Relative imports, also within functions, but not those that only the type checker reads."""
    if isinstance(node, ast.ImportFrom) and node.level:
        yield node
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


def test_every_part_has_its_place():
    assert {
        path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")
    } == {*ORDER, "__init__"}


@pytest.mark.parametrize("part", ORDER)
def test_imports_point_downward(part):
    used = set()
    for file in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        for node in imports(ast.parse(file.read_text("utf-8"))):
            if node.level == len(file.relative_to(PACKAGE).parts):
                names = [node.module] if node.module else [alias.name for alias in node.names]
                used.update(name.partition(".")[0] for name in names)
    assert used <= set(ORDER[: ORDER.index(part)])


def test_only_the_core_touches_the_private_fields_of_a_value():
    private = [name for name in dir(Value) if re.fullmatch("_(data|grad|needs_grad)", name)]
    pattern = re.compile(rf"""(?<!self)[."']({"|".join(private)})\b""")
    assert len(private) == 3
    for file in set(PACKAGE.rglob("*.py")) - set(CORE):
        assert not pattern.search(file.read_text("utf-8")), file


@pytest.mark.parametrize("file", CORE, ids=lambda file: file.name)
def test_the_core_knows_nothing_of_devices_or_tracing(file):
    assert not re.findall(r"(?i)\b(?:gpu|cuda|cupy|device|trac[ei]|jit|compil)", file.read_text())
