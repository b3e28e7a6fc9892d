"""Every supported function against NumPy and finite differences, and the checker against faults."""

import os

import numpy as np
import pytest
from function_table import TABLE, Draw, Row, unary
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad import Value
from minigrad.dispatch import FUNCTIONS
from minigrad.transforms.batching import replay
from minigrad.transforms.tape import Tape
from minigrad.transforms.trees import leaves, rebuilt

EXAMPLES = int(os.environ.get("MINIGRAD_EXAMPLES", 20))
# Their results, or the shapes of their results, depend on the data.
NOT_TRACEABLE = {np.nonzero, np.flatnonzero, np.argwhere, np.allclose, np.array_equal}


def drawn(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def name(key):
    return getattr(key, "__name__", key)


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


def floats_in(result):
    return [part for part in leaves(result) if isinstance(part, Value) and part.dtype.kind == "f"]


def check_values(ours, reference, arrays, draw):
    """With any one of the arrays plain, in both precisions, and with nothing written to."""
    plain = draw.int(0, len(arrays)) if len(arrays) > 1 else None
    for dtype, tolerance in ((np.float64, 1e-12), (np.float32, 1e-4)):
        inputs = [np.array(a, dtype if a.dtype.kind == "f" else a.dtype) for a in arrays]
        before = [a.copy() for a in inputs]
        values = [Value(a, requires_grad=a.dtype.kind == "f") for a in inputs]
        result = ours(*(a if i == plain else v for i, (a, v) in enumerate(zip(inputs, values))))
        assert_same(result, reference(*before), tolerance)
        for part in floats_in(result):
            if part.requires_grad:
                part.backward(np.ones(part.shape))
        for array, value, original in zip(inputs, values, before):
            np.testing.assert_array_equal(array, original)
            np.testing.assert_array_equal(value.data, original)
            assert np.shape(value.grad) == original.shape
            assert np.asarray(value.grad).dtype == original.dtype or not value.requires_grad


def check_batches(function, arrays, draw):
    """Backward and forward, a batch of seeds gives what the seeds give one at a time."""
    tape = Tape(lambda args: function(*args), arrays)
    for _ in range(2):
        tape, pull = tape.transposed(), tape.pull
        if tape.nodes:
            seeds = draw.array((*tape.inputs[0].shape, 2))
            alone = [np.concatenate([g.ravel() for g in pull(seeds[..., i])]) for i in range(2)]
            batch = replay(tape, seeds).reshape(tape.output.size, 2)
            np.testing.assert_allclose(batch.T, alone, 1e-9, 1e-9)


def check(row, draw):
    ours, reference, arrays = instance(row, draw)
    check_values(ours, reference, arrays, draw)
    if arrays[0].dtype.kind == "f" and floats_in(ours(*map(Value, arrays))):
        mg.gradcheck(lambda *values: floats_in(ours(*values)), *arrays, order=2)
        check_batches(lambda *values: floats_in(ours(*values)), arrays, draw)


def test_every_registered_function_has_a_row():
    assert [name(key) for key in FUNCTIONS if key not in TABLE] == []


@pytest.mark.parametrize("key", TABLE, ids=name)
@drawn(EXAMPLES)
@given(st.data())
def test_function(key, data):
    check(TABLE[key], Draw(data))


@pytest.mark.parametrize("key", [key for key in TABLE if key not in NOT_TRACEABLE], ids=name)
@drawn(max(EXAMPLES // 10, 1) + 1)
@given(st.data())
def test_function_and_its_gradient_compile(key, data):
    pytest.importorskip("llvmlite")
    ours, reference, arrays = instance(TABLE[key], Draw(data))
    if arrays[0].dtype.kind != "f" or key is np.result_type:
        return assert_same(mg.jit(ours)(*arrays), reference(*arrays), 1e-12)

    def loss(*values):
        return sum((np.sin(part).sum() for part in floats_in(ours(*values))), 0.0)

    def both(*arrays):
        return ours(*arrays), mg.grad(loss, range(len(arrays)))(*arrays)

    arrays = [np.asarray(a) for a in arrays]
    assert_same(mg.jit(both)(*arrays), (reference(*arrays), both(*arrays)[1]), 1e-9)


def sine_with(rule):
    return mg.primitive(rule)(lambda x: np.sin(x))


cosine_with_wrong_sign = mg.primitive(lambda g, out, x: g * np.sin(x))(lambda x: np.cos(x))
FAULTY = {
    "first order": sine_with(lambda g, out, x: g * np.cos(x) * 1.001),
    "second order": sine_with(lambda g, out, x: g * cosine_with_wrong_sign(x)),
    "ignores g": sine_with(lambda g, out, x: np.cos(x)),
    "value": lambda x: np.sin(x) + 1e-9,
    "dtype": lambda x: np.sin(x).astype(float),
    "shape": lambda x: np.sin(x)[None],
}


@pytest.mark.parametrize("fault", FAULTY)
def test_the_checker_catches(fault):
    @drawn(10)
    @given(st.data())
    def run(function, data):
        check(Row(function, np.sin, unary()), Draw(data))

    run(sine_with(lambda g, out, x: g * np.cos(x)))
    with pytest.raises((AssertionError, ExceptionGroup)):
        run(FAULTY[fault])
