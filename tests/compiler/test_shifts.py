"""Compiled code that shifts arrays, against the same code uncompiled."""

import ctypes
import mmap
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler.llvm import machine


def assigned(u, key, values):
    u = u.copy()
    u[key] = values
    return u


def heat(u):
    return assigned(u, np.s_[1:-1], u[1:-1] + 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2]))


def five_points(u):
    around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    return assigned(u, np.s_[1:-1, 1:-1], 0.25 * around)


def runge_kutta(u):
    def slope(y):
        return u * np.concatenate([np.ones_like(y[:1]), y[:-1]])

    return u + 0.1 * slope(u + 0.05 * slope(u + 0.05 * slope(u)))


SHIFTS = {
    "heat": heat,
    "twice": lambda u: heat(heat(u)),
    "runge_kutta": runge_kutta,
    "roll": lambda u: np.roll(u, 1, -1) * np.roll(u, -3, 0) - u,
    "flat roll": lambda u: np.roll(u, 2) * u,
    "diff": lambda u: np.diff(u, prepend=0.5) ** 2,
    "pad": lambda u: np.pad(np.sin(u[..., 2:]), [(0, 0)] * (u.ndim - 1) + [(1, 1)]),
    "reversed": lambda u: assigned(u, np.s_[:0:-1], u[1:] ** 2),
    "from reversed": lambda u: assigned(u, np.s_[1:], u[:0:-1] ** 2),
    "number": lambda u: assigned(u, np.s_[..., 2:], 3) * u,
    "row": lambda u: assigned(u, np.s_[1:], u[0] * 2),
    "column": lambda u: assigned(u, np.s_[..., 1:], u[..., :1] * 2),
    "new axis": lambda u: assigned(u, np.s_[None, :-1], u[1:] * u[:-1]),
    "edges": lambda u: np.concatenate([u[-1:], u[1:-1] * u[2:], u[:1]]),
    "mixed types": lambda u: assigned(u, np.s_[1:], u[:-1] * (u[1:] > 1)),
}
CASES = [(f, shape) for f in SHIFTS.values() for shape in [(67,), (33, 40)]]


def agree(function, *args):
    tolerance = 1e4 * np.finfo(args[0].dtype).eps
    got, want = np.asarray(mg.jit(function)(*args)), np.asarray(function(*args))
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("shift", "shape"), [*CASES, (five_points, (34, 37))])
def test_shifts_and_their_gradients(shift, shape):
    def loss(u):
        last, rows = mg.scan(lambda u, _: (shift(u), u), u, length=2)
        return np.sum(np.sin(last)) + np.sum(rows[1] ** 2)

    u = np.random.default_rng(0).uniform(0.5, 1.2, shape)
    agree(shift, u.astype("float32"))
    agree(mg.grad(loss), u)


@pytest.mark.skipif(machine.host().vector_bytes < 64, reason="the other tests do the same")
@pytest.mark.parametrize(("shift", "shape"), [*CASES[::3], (five_points, (34, 37))])
def test_without_mask_registers_edges_and_interior_agree(shift, shape, monkeypatch):
    narrow = machine.Target(machine.host().triple, "x86-64-v3", "", 32, 16)
    monkeypatch.setattr(machine, "host", lambda: narrow)
    test_shifts_and_their_gradients(shift, shape)


def test_what_lies_outside_a_piece_does_not_leak():
    u = np.linspace(1, 2, 64)
    u[[0, -1]] = np.nan, np.inf
    agree(mg.grad(lambda u: np.sum(u[1:-2] * u[2:-1] ** 2)), u)
    agree(lambda u: np.pad(u[1:-1] * 2, 1), u)


@pytest.mark.skipif(machine.host().vector_bytes < 32, reason="no masked loads")
def test_a_stencil_is_one_loop():
    compiled = mg.jit(mg.grad(lambda u: np.sum((u[1:] - u[:-1] ** 2) ** 2)))
    compiled(np.ones(100))
    assert compiled.explain().count("float64[") == 1


@pytest.mark.skipif(sys.platform == "win32", reason="no mprotect")
def test_nothing_is_read_beyond_an_array():
    page = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, 3 * page), float).reshape(3, -1)
    pages[1] = np.linspace(0, 1, pages.shape[1])
    for fence in pages[::2]:
        address = ctypes.c_void_p(fence.ctypes.data)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    for shift in (heat, SHIFTS["roll"], runge_kutta):
        agree(shift, pages[1])


@pytest.mark.parametrize("steps", [2, 3])
def test_shifted_carries_in_nested_loops(steps):
    def inner(state, rate):
        u, v, total = state
        return (heat(u) * rate, np.roll(v, 1) + u, total + v[0]), u

    def outer(u, _):
        (u, v, total), rows = mg.scan(inner, (u, u, 0.0), np.linspace(0.5, 1, steps), reverse=True)
        return np.roll(u, -1) + v * total / 9, rows

    def loss(u):
        last, rows = mg.scan(outer, u, length=steps)
        return np.sum(np.sin(last)) + np.sum(rows**2)

    agree(mg.grad(loss), np.random.default_rng(0).uniform(size=50))
