"""Every supported function against NumPy and finite differences, and the checker against faults."""

import re
import warnings

import numpy as np
import pytest
import scipy_table  # noqa: F401 (adds its rows)
from function_table import (
    EXAMPLES,
    TABLE,
    Row,
    draws,
    floats_in,
    name,
    named,
    sine_loss,
    unary,
)

import minigrad as mg
from minigrad import Value
from minigrad.arrays import FUNCTIONS
from minigrad.tracing.trees import leaves, rebuilt

# Their results, or the shapes of their results, depend on the data.
NOT_TRACEABLE = {np.nonzero, np.flatnonzero, np.argwhere, np.allclose, np.array_equal}
NOT_TRACEABLE |= {*named("array_equiv extract trim_zeros piecewise roots histogram")}
NOT_TRACEABLE |= {*named("unique unique_all unique_counts unique_inverse unique_values")}
NOT_TRACEABLE |= {*named("union1d intersect1d setdiff1d setxor1d histogram_bin_edges")}
FOR_THE_CORE = {"stop_gradient"}  # `detach`, which the core's tests cover
MUST_TAKE_COMPLEX = {key for key in TABLE if getattr(key, "__module__", "") == "numpy.linalg"}
MUST_TAKE_COMPLEX |= {*named("fft ifft irfft hfft fft2 fftn irfftn fftshift", np.fft)}
MUST_TAKE_COMPLEX |= {*named("absolute angle sign exp log sqrt power sum mean var std corrcoef")}
MUST_TAKE_COMPLEX |= {*named("matmul vdot einsum correlate polyval roots concatenate")}
DOUBLES = {np.dtype(float), np.dtype(complex)}
TRACEABLE = [key for key in TABLE if key not in NOT_TRACEABLE]


def instance(row, draw):
    """Our function and the reference, as functions of the drawn arrays alone, and those arrays."""
    args, kwargs = row.arguments(draw)
    given = leaves(args)
    arrays = [i for i, leaf in enumerate(given) if isinstance(leaf, np.ndarray | np.generic)]
    varied = [i for i in arrays if given[i].dtype.kind == "f"] or arrays

    def bound(function):
        def call(*values):
            changed = dict(zip(varied, values))
            return function(*rebuilt(args, map(changed.get, range(len(given)), given)), **kwargs)

        return call

    return bound(row.ours), bound(row.reference), [given[i] for i in varied]


def assert_same(got, wanted, tolerance):
    assert len(leaves(got)) == len(leaves(wanted))
    for ours, theirs in zip(leaves(got), leaves(wanted)):
        if isinstance(theirs, np.ndarray | np.generic):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            with mg.no_grad():
                np.testing.assert_allclose(np.asarray(ours), theirs, tolerance, tolerance)
        else:
            assert ours == theirs


def check_values(ours, reference, arrays, draw):
    """With any one of the arrays plain, in both precisions, and with nothing written to."""
    plain = draw.int(0, len(arrays)) if len(arrays) > 1 else None
    for dtype, tolerance in ((np.float64, 1e-12), (np.float32, 1e-4)):
        inputs = [np.array(a, dtype if a.dtype.kind == "f" else a.dtype) for a in arrays]
        before = [a.copy() for a in inputs]
        values = [Value(a, requires_grad=a.dtype.kind == "f") for a in inputs]
        result = ours(*(a if i == plain else v for i, (a, v) in enumerate(zip(inputs, values))))
        assert_same(result, wanted := reference(*before), tolerance)
        for part, theirs in zip(leaves(result), leaves(wanted)):
            if isinstance(theirs, np.generic):  # `+=` must not change it under its other names
                assert getattr(part, "views", None) is None
        for part in floats_in(result):
            if part.requires_grad:
                part.backward(np.ones(part.shape))
        for array, value, original in zip(inputs, values, before):
            np.testing.assert_array_equal(array, original)
            np.testing.assert_array_equal(value.data, original)
            assert np.shape(value.grad) == original.shape
            assert np.asarray(value.grad).dtype == original.dtype or not value.requires_grad


def check_reverse_mode(function, arrays, draw):
    """Two orders along a random line, where a wrong slope by any one element shows.

    The weights of the results move too, so that each rule is also differentiated by its `g`.
    """
    directions = [draw.like(a) / 2 for a in arrays]
    weights = [(draw.like(y), draw.like(y)) for y in function(*map(Value, arrays))]

    def along_line(t):
        results = function(*[a + t * u for a, u in zip(arrays, directions)])
        results = [np.where(np.isfinite(y), y, 0) for y in results]  # such as log(0)
        return sum((y * (w + t * v)).sum().real for y, (w, v) in zip(results, weights))

    mg.gradcheck(along_line, 0.0, order=2)


def check_forward_mode(function, arrays, draw):
    """`jvp` is the transpose of `vjp`, which finite differences have vouched for."""
    tangents = [draw.like(a) for a in arrays]
    out, pushed = mg.jvp(function, arrays, tangents)
    cotangents = [draw.like(y) for y in out]
    wanted, pull_back = mg.vjp(function, *arrays)
    assert_same(out, wanted, 0)
    assert [(t.shape, t.dtype) for t in pushed] == [(y.shape, y.dtype) for y in out]
    forward = sum(np.vdot(g, t).real for g, t in zip(cotangents, pushed))
    backward = sum(np.vdot(g, t).real for g, t in zip(pull_back(cotangents), tangents))
    assert forward == pytest.approx(backward, 1e-9, 1e-9)


def check_derivatives(ours, arrays, draw):
    def floats(*values):  # `np.unique` gives plain arrays for constants
        return [y for y in leaves(ours(*values)) if getattr(y, "dtype", None) in DOUBLES]

    if floats_in(ours(*map(Value, arrays))):
        check_reverse_mode(floats, arrays, draw)
        check_forward_mode(floats, arrays, draw)


def check(row, draw):
    ours, reference, arrays = instance(row, draw)
    check_values(ours, reference, arrays, draw)
    if arrays[0].dtype.kind == "f":
        check_derivatives(ours, arrays, draw)


def test_every_registered_function_has_a_row():
    """Writes have no result to compare. They and the method `copy` are tested in tests/writes."""
    writes = {key for key, f in FUNCTIONS.items() if ".writes." in f.__module__} | {"copy"}
    assert [name(key) for key in FUNCTIONS.keys() - TABLE.keys() - FOR_THE_CORE - writes] == []


def gradient_of(ours, arrays):
    return mg.grad(lambda *values: sine_loss(ours(*values)), range(len(arrays)))


def with_gradient(ours):
    return lambda *arrays: (ours(*arrays), gradient_of(ours, arrays)(*arrays))


def instances(key, count, use):
    for draw in draws(count, use + name(key)):
        ours, reference, arrays = instance(TABLE[key], draw)
        yield ours, reference, list(map(np.asarray, arrays)), draw


@pytest.mark.parametrize("key", TABLE, ids=name)
def test_function(key):
    for draw in draws(EXAMPLES, name(key)):
        check(TABLE[key], draw)


@pytest.mark.parametrize("key", TRACEABLE, ids=name)
def test_function_and_its_gradient_compile(key):
    pytest.importorskip("llvmlite")
    for ours, reference, arrays, _ in instances(key, EXAMPLES // 6, "jit"):
        if arrays[0].dtype.kind != "f" or key is np.result_type:
            assert_same(mg.jit(ours)(*arrays), reference(*arrays), 1e-12)
        else:
            wanted = reference(*arrays), gradient_of(ours, arrays)(*arrays)
            assert_same(mg.jit(with_gradient(ours))(*arrays), wanted, 1e-9)


@np.errstate(invalid="ignore")  # a complex infinity, scaled
def batch_of(arrays, draw):
    """Two samples near the drawn one, stacked for some of the arguments; and `in_axes`."""
    axes = [draw.pick(0, None) for _ in arrays]
    axes[draw.int(0, len(arrays) - 1)] = 0
    others = [a * 0.99 if a.dtype.kind in "fc" else a for a in arrays]
    samples = [arrays, [a if axis is None else b for a, b, axis in zip(arrays, others, axes)]]
    stacks = [a if axis is None else np.stack([a, b]) for a, b, axis in zip(*samples, axes)]
    return samples, stacks, axes


def stacked(results):
    return [np.stack(column) for column in zip(*map(leaves, results))]


@pytest.mark.parametrize("key", [key for key in TRACEABLE if key is not np.result_type], ids=name)
def test_function_under_vmap(key):
    for ours, reference, arrays, draw in instances(key, EXAMPLES // 2, "vmap"):
        samples, stacks, axes = batch_of(arrays, draw)
        stacks = [a if i == 0 else Value(a, requires_grad=False) for a, i in zip(stacks, axes)]
        wanted = stacked([reference(*sample) for sample in samples])
        assert_same(mg.vmap(ours, axes)(*stacks), wanted, 1e-12)


@pytest.mark.parametrize("key", TRACEABLE, ids=name)
def test_gradients_of_a_batch_compile(key):
    pytest.importorskip("llvmlite")
    for ours, _, arrays, draw in instances(key, EXAMPLES // 12, "batch"):
        if arrays[0].dtype.kind == "f":
            samples, stacks, axes = batch_of(arrays, draw)
            gradient = gradient_of(ours, arrays)
            wanted = stacked([gradient(*sample) for sample in samples])
            assert_same(mg.jit(mg.vmap(gradient, axes))(*stacks), wanted, 1e-9)


REFUSALS = "real numbers|do not fit|for the input types|Cannot cast|operand type|be complex"


def check_complex(key, ours, reference, arrays, draw):
    stays_real = draw.int(-1, len(arrays) - 1) if len(arrays) > 1 else None
    arrays = [
        np.asarray(a if i == stays_real else a + 1j * draw.array(a.shape, -0.3, 0.3))
        for i, a in enumerate(arrays)
    ]
    gradient = gradient_of(ours, arrays)
    try:
        result = ours(*map(Value, arrays))
        gradient(*arrays)
        if is_scipys := name(key).startswith("scipy"):  # which lacks some higher derivatives
            check_derivatives(ours, arrays, draw)
    except TypeError as error:
        assert re.search(REFUSALS, str(error))
        assert key not in MUST_TAKE_COMPLEX
        return
    if not is_scipys:
        check_derivatives(ours, arrays, draw)
    try:
        wanted = reference(*arrays)
    except TypeError:  # NumPy is stricter
        return
    assert_same(result, wanted, 1e-11)
    if draw.is_first and key not in (*NOT_TRACEABLE, np.result_type, np.real_if_close):
        pytest.importorskip("llvmlite")
        samples, stacks, axes = batch_of(arrays, draw)
        wanted = stacked([(reference(*sample), gradient(*sample)) for sample in samples])
        assert_same(mg.jit(mg.vmap(with_gradient(ours), axes))(*stacks), wanted, 1e-9)


@pytest.mark.parametrize("key", TABLE, ids=name)
@pytest.mark.filterwarnings("error::numpy.exceptions.ComplexWarning")
def test_function_is_right_on_complex_numbers_or_refuses_them(key):
    if key == "keywords":  # NumPy tries the cast, before we refuse it
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
    for ours, reference, arrays, draw in instances(key, EXAMPLES // 6, "complex"):
        if arrays[0].dtype.kind == "f":
            check_complex(key, ours, reference, arrays, draw)


def sine_with(rule):
    return mg.primitive(rule)(lambda x: np.sin(x))


cosine_with_wrong_sign = mg.primitive(lambda g, out, x: g * np.sin(x))(lambda x: np.cos(x))
FAULTY = {
    "first order": sine_with(lambda g, out, x: g * np.cos(x) * 1.001),
    "second order": sine_with(lambda g, out, x: g * cosine_with_wrong_sign(x)),
    "ignores g": sine_with(lambda g, out, x: np.cos(x)),
    "one element": sine_with(lambda g, out, x: g * np.cos(x) * (1 + 0.001 * (x == x.max()))),
    "value": lambda x: np.sin(x) + 1e-9,
    "dtype": lambda x: np.sin(x).astype(float),
    "shape": lambda x: np.sin(x)[None],
}


@pytest.mark.parametrize("fault", FAULTY)
def test_the_checker_catches(fault):
    def run(function):
        for draw in draws(3):
            check(Row(function, np.sin, unary()), draw)

    run(sine_with(lambda g, out, x: g * np.cos(x)))
    with pytest.raises(AssertionError):
        run(FAULTY[fault])
