"""A trainable Value that a transformed function makes and keeps gets its gradient, or an error."""

import functools
import gc
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn

X = np.array([1.0, 2.0, 4.0])


class Lazy:
    @functools.cached_property
    def weight(self):
        return Value([3.0, 5.0])

    def __call__(self, x):
        return self.weight[:1].sum() * x**2


def temporary(x):
    weight = Value([3.0, 5.0])
    norm = nn.LayerNorm(2)(weight).sum()  # which is zero
    return (weight[:1].sum() + norm + 0 * weight.data[0]) * x**2


def scanned(f):
    return mg.scan(lambda total, x: (total + f(x), None), 0.0, X)[0]


def looped(f):
    return mg.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] + f(2.0)), (0, 0.0), 5)[1]


def in_jit(use):
    return lambda f: mg.jit(lambda: use(f))()


# How `f` is used, and the result for a weight of 1.
RIGHT = {
    "grad": (lambda f: mg.grad(f)(2.0), 4),
    "value_and_grad": (lambda f: mg.value_and_grad(f)(2.0)[0], 4),
    "aux": (lambda f: mg.grad(lambda x: (x, f(x)), has_aux=True)(2.0)[1], 4),
    "vjp": (lambda f: mg.vjp(f, 2.0)[1](1.0)[0], 4),
    "jacobian": (lambda f: mg.jacobian(f)(X).sum(), 14),
    "hessian": (lambda f: mg.hessian(f)(2.0), 2),
    "checkpoint": (lambda f: mg.checkpoint(f)(X).sum(), 21),
    "scan": (scanned, 21),
    "while_loop": (looped, 12),
    "jit": (lambda f: mg.jit(f)(X).sum(), 21),
    "jit of scan": (in_jit(scanned), 21),
    "jit of while_loop": (in_jit(looped), 12),
}
REFUSED = {
    "vmap": (lambda f: mg.vmap(f)(X).sum(), 21),
    "jvp": (lambda f: mg.jvp(f, (2.0,), (1.0,))[1], 4),
    "vmap of grad": (lambda f: mg.vmap(mg.grad(f))(X).sum(), 14),
}


@pytest.mark.parametrize("name", RIGHT | REFUSED)
def test_a_weight_that_is_built_at_the_first_call(name):
    if "jit" in name:
        pytest.importorskip("llvmlite")
    (use, slope), model = (RIGHT | REFUSED)[name], Lazy()
    try:
        result = use(model)
        assert name in RIGHT
    except mg.TraceError as error:
        assert name in REFUSED or "jit of" in name
        assert "Make it beforehand" in str(error)
        result = use(model)
    result.backward()
    assert list(model.weight.grad) == [slope, 0]


@pytest.mark.parametrize("name", RIGHT | REFUSED)
def test_a_value_that_nobody_keeps_is_a_constant(name):
    if "jit" in name:
        pytest.importorskip("llvmlite")
    use, slope = (RIGHT | REFUSED)[name]
    result = use(temporary)
    is_plain_call = name in ("checkpoint", "scan", "while_loop") or "jit" in name
    assert (result.item() if is_plain_call else float(result)) == pytest.approx(3 * slope)


def test_a_gradient_passes_through_a_jitted_function_with_temporary_values():
    pytest.importorskip("llvmlite")
    assert mg.grad(mg.jit(temporary))(2.0) == pytest.approx(12)


def test_no_gradient_is_lost_under_no_grad():
    with mg.no_grad():
        assert list(mg.vmap(Lazy())(X)) == [3, 12, 48]


def test_a_leaf_may_be_returned_from_vmap():
    def f(x):
        weight = Value(x)
        (loss := weight**2).backward()
        return loss, weight, weight.grad

    assert list(mg.vmap(f)(X)[2]) == [2, 4, 8]


def test_jit_says_that_a_leaf_which_it_returns_is_out_of_reach():
    pytest.importorskip("llvmlite")
    y, _ = mg.jit(lambda x: ((weight := Value(3.0)) * x, weight))(2.0)
    with pytest.raises(RuntimeError, match="Make it beforehand"):
        y.backward()


@pytest.mark.parametrize("name", ["aux", "checkpoint", "vmap"])
def test_a_weight_that_is_kept_and_returned_too(name):
    model = Lazy()

    def f(x):
        return model(x), model.weight

    if name == "vmap":
        with pytest.raises(mg.TraceError, match="Make it beforehand"):
            mg.vmap(f)(X)
        return
    y, weight = (mg.grad(f, has_aux=True) if name == "aux" else mg.checkpoint(f))(2.0)
    (y + weight.sum()).backward()
    assert list(model.weight.grad) == [5, 1]


def test_a_result_that_forward_keeps_stays_its_own():
    class Logged(nn.Module):
        def forward(self, x):
            self.last = nn.LayerNorm(3)(Value(2.0) * x)
            return self.last[0]

    model = Logged()
    assert type(mg.grad(model)(X)) is np.ndarray
    assert model.parameters() == []


@pytest.mark.parametrize("name", [name for name in RIGHT if "jit" not in name])
def test_a_value_that_only_a_debugger_holds_changes_no_number(name):
    frames = []

    def watched(x):
        frames.append(sys._getframe())
        weight = Value(3.0)
        return weight * x**2

    use, slope = RIGHT[name]
    assert use(watched).item() == pytest.approx(3 * slope)


def test_garbage_keeps_nothing_however_old():
    def f(x, collect):
        cycle = [Value(3.0)]
        cycle.append(cycle)
        collect()
        return cycle[0] * x

    assert all(type(mg.grad(f)(2.0, collect)) is np.float64 for collect in (int, gc.collect))
