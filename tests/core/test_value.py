"""What a `Value` promises: construction, attributes, and a graph that is never cut in silence."""

import copy
import math
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import special

import minigrad as mg
from minigrad import Value


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (2, "float64"),
        (True, "float64"),
        (10**30, "float64"),
        ([[1, 2]], "float64"),
        (np.arange(3, dtype=np.uint8), "float64"),
        (np.ones(2, np.float32), "float32"),
        (np.float32(2), "float32"),
        (np.ones(2, ">f4"), "float32"),
        (pd.DataFrame({"a": [1, 2], "b": [True, False]}), "float64"),
        (pd.Series([1, 2], dtype="Int64"), "float64"),
    ],
)
def test_data_becomes_floats(data, dtype):
    v = Value(data)
    assert v.dtype == dtype
    np.testing.assert_array_equal(v.data, np.asarray(data, dtype))
    assert np.shape(v.grad) == v.shape
    assert np.asarray(v.grad).dtype == dtype
    assert not np.any(v.grad)


@pytest.mark.parametrize("data", ["1", [1, "a"], None, np.ma.masked_invalid([1, np.nan])])
def test_other_data_is_refused(data):
    with pytest.raises(TypeError, match=r"complex numbers|gaps"):
        Value(data)
    with pytest.raises(TypeError, match=r"complex numbers|gaps"):
        Value([1.0, 2.0]) * data


def test_a_matrix_is_data_but_no_operand():
    with pytest.warns(PendingDeprecationWarning):
        matrix = np.matrix([[1.0, 2.0], [3.0, 4.0]])
    with pytest.raises(TypeError, match=r"np\.asarray"):
        matrix * Value(matrix)


def test_only_a_constant_holds_integers():
    labels = Value([1, 2], requires_grad=False)
    assert labels.dtype.kind == "i"
    with pytest.raises(TypeError, match="no gradient"):
        labels.requires_grad = True
    with pytest.raises(TypeError, match="no gradient"):
        mg.State(1.0).requires_grad = True
    with pytest.raises(TypeError, match="not floats"):
        labels.data = [0.5, 1.5]


def test_the_data_is_copied_in():
    array = np.ones(2)
    v = Value(array)
    array[0] = 5
    assert v.data.tolist() == [1, 1]
    v.data = array
    array[0] = 6
    assert v.data.tolist() == [5, 1]


def test_data_and_grad_can_be_written_in_place():
    v = Value([1.0, 2.0])
    held = v.data[1:]
    assert (v * 1).tolist() == [1, 2]
    held[0] = 7
    v.grad[0] = 3
    (2 * v).sum().backward()
    assert (v.tolist(), v.grad.tolist()) == ([1, 7], [5, 2])
    with pytest.raises(ValueError, match=r"\(2,\), not \(3,\)"):
        v.data = [1, 2, 3]


def test_a_list_of_values_keeps_its_graph():
    a, b = Value(1.0), Value(2.0)
    matrix = Value([[a, 5], [a * b, b]], label="m")
    (matrix * [[1, 10], [100, 1000]]).sum().backward()
    assert (a.grad, b.grad, matrix.label) == (201, 1100, "m")


def test_attributes():
    w = Value([[1.0, 2.0, 3.0]], label="w")
    y = w * 2
    assert (w.shape, w.ndim, w.size, w.T.shape, len(w)) == ((1, 3), 2, 3, (3, 1), 1)
    assert (w.op, w.parents, y.op) == (None, (), "multiply")
    assert y.parents[0] is w
    assert (y.requires_grad, y.detach().requires_grad, (y > 0).requires_grad) == (
        True,
        False,
        False,
    )
    assert (y > 3).tolist() == [[False, True, True]]
    assert f"{y.sum():.3f}" == "12.000"
    assert repr(Value(2, "x")) == "Value(2.0, label='x')"


def test_scalars_behave_as_arrays_do():
    with np.errstate(all="ignore"):
        assert (1 / Value(0)).data == math.inf
        assert math.isnan((Value(-4) ** 0.5).data)
        assert (Value(1e200) ** 3).data == math.inf
    assert (Value(2) * np.ones(2, np.float32)).dtype == np.float64
    assert (Value(np.float32(2)) * 0.5).dtype == np.float32


def test_code_written_for_micrograd_runs():
    parameters = [Value(-4.0), Value(2.0)]
    a, b = parameters
    loss = sum([a * b, (b - a).relu() ** 2, 10 / b, -a])
    loss.backward()
    assert type(loss.data) is type(a.grad) is float
    assert (loss.data, a.grad, b.grad) == (37, 2 - 12 - 1, -4 + 12 - 2.5)
    for p in parameters:
        p.data -= 0.1 * p.grad
        p.grad = 0
    assert (a.data, a.grad) == (pytest.approx(-2.9), 0)
    assert {a: "a", Value(a.data): "other"}[a] == "a"
    assert a != None  # noqa: E711


def assign(v):
    np.zeros(2)[0] = v


def add_in_place(v):
    array = np.zeros(2)
    array += v


@pytest.mark.parametrize(
    "cut",
    [
        float,
        math.exp,
        lambda v: np.asarray(v, float),
        np.i0,
        special.itstruve0,
        lambda v: np.array([v, v], float),
        lambda v: np.sum(v, out=np.zeros(())),
        lambda v: copy.deepcopy(v * 2),
        add_in_place,
    ],
)
def test_the_graph_is_never_cut_in_silence(cut):
    with pytest.raises(TypeError, match=r"v\.item\(\)"):
        cut(Value(2.0))


def test_assigning_into_an_array_fails_too():
    with pytest.raises((TypeError, ValueError)):
        assign(Value(2.0))


def test_with_no_graph_to_lose_a_value_converts():
    v = Value([1.0, 2.0])
    assert float(v.detach()[1]) == 2
    with mg.no_grad():
        assert np.i0(v).tolist() == np.i0([1.0, 2]).tolist()
        np.asarray(v)[0] = 9
    assert v.tolist() == [1, 2]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))])
def test_a_leaf_is_duplicated_whole(duplicate):
    v = Value([1.0, 2.0], "v")
    (3 * v).sum().backward()
    twin = duplicate(v)
    v.data[0] = v.grad[0] = 0
    assert (twin.tolist(), twin.grad.tolist(), twin.label) == ([1, 2], [3, 3], "v")


def test_importing_loads_nothing_heavy():
    code = "import sys, minigrad; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    heavy = {"llvmlite", "graphviz", "pygraphviz", "safetensors", "tqdm", "matplotlib", "scipy"}
    assert "minigrad" in loaded.stdout.split()
    assert not heavy & set(loaded.stdout.split())


@pytest.mark.parametrize("order", "CFAK")
def test_copy_takes_numpys_orders(order):
    v = Value([[1.0, 2.0], [3.0, 4.0]])
    assert v.copy(order).ravel().tolist() == v.data.copy(order).ravel().tolist()
    (v.copy(order=order) ** 2).sum().backward()
    assert v.grad.tolist() == [[2, 4], [6, 8]]
    with pytest.raises(ValueError, match="order must be"):
        v.copy("rows")


def test_micrograds_children_are_not_taken_for_a_label():
    with pytest.raises(TypeError, match="second argument is its label"):
        Value(2.0, (Value(1.0),))
