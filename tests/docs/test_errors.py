"""The messages that the manual lists exist, and wrong settings are named at once."""

import ast
import re
from pathlib import Path

import pytest
from fit_cases import network, train

import minigrad as mg
from minigrad import nn, optim

PAGE = Path(__file__).parents[2] / "docs" / "errors.md"


def texts(tree):
    """Each string but the docstrings, with `{}` for what an f-string fills in."""
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            yield "".join(p.value if isinstance(p, ast.Constant) else "{}" for p in node.values)
        elif isinstance(node, ast.Constant) and node not in docstrings:
            yield str(node.value)


def test_every_listed_message_is_in_the_source():
    files = Path(mg.__file__).parent.rglob("*.py")
    source = "\n".join(text for file in files for text in texts(ast.parse(file.read_bytes())))
    rows = re.findall(r"^\| (?!message )(.*?) \|", PAGE.read_text("utf-8"), re.MULTILINE)
    assert rows
    for row in rows:
        parts = row.split("`")[1].strip("… ").split("…")
        assert re.search(".*".join(map(re.escape, parts)), source), row


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Flatten(1.5), "start_dim must be a whole number"),
        (lambda: nn.Layer(2, 2, nn.Dropout), "activation is a class"),
        (lambda: nn.Layer(2, 2, dtype="flaot32"), '"float32" or "float64"'),
        (lambda: optim.clip_grad_norm(iter([]), 1.0), "nothing to clip"),
        (lambda: train(network(), metrics=1), "function of .* or a name"),
        (lambda: mg.save(PAGE.parent, network()), "is a folder"),
    ],
)
def test_a_wrong_setting_is_named(call, message):
    with pytest.raises((TypeError, ValueError, IsADirectoryError), match=message):
        call()


def test_no_metrics_may_be_said_with_none():
    assert list(train(network(), metrics=None).curves) == ["loss"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mg.flatten(3), "takes a model"),
        (lambda: mg.vjp(3, 1.0), "Expected a function"),
        (lambda: mg.jvp(3, (1.0,), (1.0,)), "Expected a function"),
        (lambda: mg.gradcheck(3, 1.0), "Expected a function"),
        (lambda: mg.grad(abs, argnums="x"), "positions of arguments"),
        (lambda: mg.primitive(3), "Each rule"),
        (lambda: mg.jit(abs).scan([1.0], shared=3), "tuple of arguments"),
        (lambda: mg.seed(1.5), "seed must be an integer"),
        (lambda: mg.random.normal(0, 1), "scale the result"),
        (lambda: mg.random.uniform((2, -1)), "negative"),
        (lambda: mg.random.integers(2.5), "high must be an integer"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
