"""An exported function gives NumPy's values at the ends of each type's range, too."""

from itertools import product

import numpy as np
import pytest
from test_onnx import Function, onnx, run

import minigrad as mg
from minigrad import nn
from minigrad.onnx import ExportError

SIZES = [0, 1e-37, 3e-23, 1e-6, 0.029, 0.031, 0.5, 1, 2.5, 3, 27, 89, 1e4, 2**24, 3e19, 4e19, 3e38]
FLOATS = np.array([*SIZES, np.inf, np.nan], np.float32)
FLOATS = np.concatenate([FLOATS, -FLOATS])
SIZES = [0, 1, 2, 3, 7, 39, 2**31, 2**32 + 5, 2**53 + 1, 2**62 + 1, 2**63 - 1]
INTEGERS = np.array([*SIZES, *[-n for n in SIZES[1:]], -(2**63)])

UNARY = """negative absolute sign exp exp2 expm1 log log2 log10 log1p sqrt cbrt square reciprocal
sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh floor ceil trunc rint
isnan isinf isfinite logical_not"""
BINARY = """add subtract multiply divide power maximum minimum fmax fmin hypot logaddexp remainder
fmod floor_divide equal not_equal less less_equal greater greater_equal logical_and logical_xor"""
WHOLE = "add subtract multiply maximum minimum remainder fmod floor_divide less equal"
ROWS = "sum max min argmax argmin sort cumsum"


class OnIntegers(nn.Module):
    def __init__(self, function):
        self.function = function

    def forward(self, x):
        return self.function(x[:, x[0, :1] * 0 + np.arange(x.shape[1])])  # so the input is int64


def check(function, rows, path, rtol=3e-6):
    model = (Function if rows.dtype.kind == "f" else OnIntegers)(function)
    mg.export_onnx(model, np.ones_like(rows[:2]), path := path / "model.onnx")
    with np.errstate(all="ignore"):
        expected, (found,) = np.asarray(function(rows)), run(path, rows)
        right = found == expected
        if expected.dtype.kind == "f":
            right = np.isclose(found, expected, rtol, 2e-38, equal_nan=True)
    wrong = ~right.reshape(len(rows), -1).all(axis=1)
    assert not wrong.any(), [*zip(*[a[wrong][:6].tolist() for a in (rows, found, expected)])]
    return path


def pairs(numbers):
    return np.array([*product(numbers, repeat=2)])


@pytest.mark.parametrize("name", UNARY.split())
def test_a_function_of_a_float(name, tmp_path):
    check(getattr(np, name), FLOATS[:, None], tmp_path)


@pytest.mark.parametrize("name", BINARY.split())
def test_a_function_of_two_floats(name, tmp_path):
    check(lambda x: getattr(np, name)(x[:, 0], x[:, 1]), pairs(FLOATS), tmp_path)


@pytest.mark.parametrize("name", WHOLE.split())
def test_a_function_of_two_integers(name, tmp_path):
    check(lambda x: getattr(np, name)(x[:, 0], x[:, 1]), pairs(INTEGERS), tmp_path)


@pytest.mark.parametrize("numbers", [FLOATS, INTEGERS], ids=["floats", "integers"])
@pytest.mark.parametrize("name", ROWS.split())
def test_a_function_of_a_row(name, numbers, tmp_path):
    rows = pairs(numbers)
    longer = np.pad(rows, ((0, 0), (9, 9)))  # runtimes have other code for whole vectors
    for row in (rows, longer):
        check(lambda x: getattr(np, name)(x, axis=1), row, tmp_path)


OTHERS = {
    "argsort": (lambda x: np.argsort(x, axis=1, stable=True), FLOATS),
    "median": (lambda x: np.median(x, axis=1), FLOATS),
    "where": (lambda x: np.where(x[:, 0], x[:, 1], 2), FLOATS),
    "round": (lambda x: np.round(x, 2), FLOATS),
    "round to tens": (lambda x: np.round(x, -1), FLOATS),
    "round halves": (lambda x: np.round(x, -1), np.arange(-55, 56, 5)),
    "round integers": (lambda x: np.round(x % 2**40 - 2**39, -1), INTEGERS),
    "integer signs": (lambda x: np.stack([abs(x), np.sign(x), -x, x**2], 1), INTEGERS),
    "integer power": (lambda x: x**3, INTEGERS),
    "integer exponent": (lambda x: x[:, 0] ** (x[:, 1] % 50), INTEGERS),
    "integer product": (lambda x: x @ np.array([[1], [3]]), INTEGERS),
    "integer reciprocal": (lambda x: np.reciprocal(np.where(x == 0, 1, x)), INTEGERS),
    "int32": (lambda x: x.astype(np.int32) * x.astype(np.int32) + 1, INTEGERS),
    "boolean sum": (lambda x: (x[:, 0] > 0) + (x[:, 1] > 0), FLOATS),
    "softmax": (mg.softmax, FLOATS),
    "log_softmax": (mg.log_softmax, FLOATS),
    "logsumexp": (lambda x: mg.logsumexp(x, axis=1), FLOATS),
    **{name: (f, FLOATS) for name, f in nn.dense.ACTIVATIONS.items() if f},
}


@pytest.mark.parametrize("name", OTHERS)
def test_another_function(name, tmp_path):
    function, numbers = OTHERS[name]
    check(function, pairs(numbers), tmp_path)


def test_the_last_write_to_a_place_wins_within_the_specification(tmp_path):
    def written(x):
        return (
            mg.Value(x, requires_grad=False)
            .at[:, [2, 0, 2, -1]]
            .set(x[:, [0, 1, 1, 0]] + np.arange(4, dtype=x.dtype))
        )

    path = check(written, FLOATS[:36].reshape(12, 3), tmp_path)
    scatters = [node for node in onnx.load(path).graph.node if node.op_type.startswith("Scatter")]
    reductions = [onnx.helper.get_node_attr_value(node, "reduction") for node in scatters]
    assert b"none" not in reductions  # the one with which places may not repeat


def test_a_negative_power_of_an_integer_raises_as_in_numpy(tmp_path):
    path = check(lambda x: x[:, 0] ** x[:, 1], np.array([[-1, 101], [0, 64], [2, 62]]), tmp_path)
    with pytest.raises(Exception, match="out of data bounds"):
        run(path, np.array([[2, -1]]))


def test_a_weight_that_float32_cannot_hold_is_refused(tmp_path):
    model = nn.Layer(1, 1)
    model.weight.data = 1e100
    with pytest.raises(ExportError, match="weight holds a number above"):
        mg.export_onnx(model, [[1.0]], tmp_path / "model.onnx")


def test_a_factor_that_float32_cannot_hold_is_refused_but_not_a_mask(tmp_path):
    rows = np.array([[1, -2], [-3, 4]], np.float32)
    with pytest.raises(ExportError, match="factor 1e-50"):
        check(lambda x: x.astype(float) * 1e-50 * 1e50, rows, tmp_path)
    check(lambda x: mg.softmax(x + (x < 0) * np.finfo(float).min), rows, tmp_path)
