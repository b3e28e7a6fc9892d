"""Imports point one way, from the adapters down to the core."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "minigrad"
# Each may import only those before it.
ORDER = [
    *("extras", "cores", "frames", "devices", "fusion"),
    *("mode", "storage", "dispatch", "conversion", "backward", "scalars", "value"),
    *("extending", "ops", "random", "transforms", "compiler", "nn", "losses", "optim"),
    *("viz", "plot", "training", "onnx", "sklearn"),
]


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
