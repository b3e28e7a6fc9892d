"""Code that asks what it holds, or that NumPy does not dispatch."""

import math
import numbers

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import rosen

import minigrad as mg
import minigrad.numpy as mnp
from minigrad import Value

X = np.array([1.0, 2.0, 3.0])
A = np.array([[2.0, 1.0, 0.0], [0.5, 3.0, 1.0]])


def function(code, numpy):
    scope = {"np": numpy, "A": A, "rosen": rosen, "frame": pd.DataFrame(A), "numbers": numbers}
    *steps, result = code.split("; ")
    scope["math"] = math
    exec("\n ".join(["def f(x):", *steps, f"return {result}"]), scope)
    return scope["f"]


def check(f, plain):
    x = X + 0.25
    expected = np.asarray(plain(x))
    slopes = [np.subtract(plain(x + h), plain(x - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    slopes = np.stack([np.asarray(slope) for slope in slopes], -1)
    assert_allclose(f(x), expected)
    assert_allclose(mg.vjp(f, x)[0], expected)
    assert_allclose(mg.jacobian(f)(x), slopes, 1e-5, 1e-5)
    assert_allclose(mg.jvp(f, (x,), (X,))[1], slopes @ X, 1e-5, 1e-5)


UNCHANGED = [
    "(x @ x).item()",
    "a, b, c = x.tolist(); a * b * c",
    "np.sum(x**2) if isinstance(x, np.ndarray) else np.sum(x)",
    "x[0] * np.isscalar(x[0]) + x[1] * np.isscalar(x) + x[2] * isinstance(x[0], np.ndarray)",
    "x[0] * isinstance(x[0], float) + x[1] * isinstance(x[0], numbers.Real)",
    "np.array([x[0] * x[1], x[2]])",
    "np.array([[x[0], 1.0], [0, x[2]]]) @ x[:2]",
    "np.sin(np.array([x[0], x[1]])) * x[2]",
    "np.sqrt(np.asarray(x)).sum()",
    "np.mean([x[0], x[1] ** 2]) + np.std([x[0], x[2]])",
    "np.mean([x, x**2], axis=0)",
    "np.sum([x[0], x[1]]) * np.linalg.norm([x[1], x[2]])",
    "A.dot(x)",
    "y = np.array(x); y[0] = 5; y * x",
    "rosen(x)",
    "y = np.outer(x, x); y[np.array(1)][0] = 0; y[np.argmax(x)][0] = 0; y",
    "y = np.outer(x, x); d = np.diag(y); e = y.T.diagonal(1); y *= 2; d[:2] * e",
    "y = np.outer(x, x + 1).T; np.einsum('ii->i', y)[:] += x; y",
    "y = x * 1; w = np.lib.stride_tricks.sliding_window_view(y, 2); y[1] *= x[0]; w",
    "y = np.outer(x, x + 1); y.T[:] = y * 2; y.reshape(-1)[1] = 0; z = -y; z.ravel()[2] = 0; z",
    "y = np.outer(x, x + 1).T * 1; y[:] = np.outer(x, x); z = -y; z.ravel()[2] = 0; z",
    "y = x * 1; z = y.conj(); z[0] = 0; np.real_if_close(y)[1] *= 2; y",
    "y = x * 1; first = y[..., 0]; first *= x[1]; y *= 2; y * first",
    "y = x * 1; g = np.meshgrid(y, y, copy=False)[0]; h = np.meshgrid(y, y)[1]; y *= y; g * h",
]
WITH_THE_IMPORT = [
    "out = np.zeros(3); out[1] = x[0] * x[2]; out",
    "out = 2 * np.ones((2, 3)); out[0] += x; out",
    "out = np.empty_like(A); out[:] = x; out",
    "out = np.array([1.0, 2.0]); out[0] = x[1]; out",
    "M = np.eye(3); M[0, 1:] = x[:2]; np.linalg.inv(M)",
    "y = x * 2; np.asarray(y, float)[0] = 0; np.array(y)[1] = 0; y",
    "np.array([x[0], 1], dtype=float, ndmin=2)",
    "np.sin(np.array([x[0], 1.0]))",
    "np.linalg.solve([[x[0], 1], [0, x[1]]], [1, x[2]])",
    "np.vstack([[x[0], 1], [x[1], x[2]]])",
    "np.max([x[0], x[1]])",
    "np.full((2, 2), x[0])",
    "a = b = np.zeros(()); a += x[0]; b * x",
    "s = x[0]; a = np.asarray(s); a[...] = x[1]; a * s",
    "np.full_like(A, x[1])",
    "np.linspace(x[0], x[1], 4)",
    "np.r_[x, 0, x[0], 1:3, [x[1], 2]]",
    "np.r_['0,2', x, x**2]",
    "np.c_[x, A.T]",
    "y = np.outer(x, x); z = np.ascontiguousarray(y.T); z[0] = 0; y",
    "a = np.asarray([1.0, 2.0]); np.asarray(a)[0] = x[0]; a",
    "a = np.concatenate([[0.0], np.arange(2)]); a += x; a",
    "y = x * 1; [y.__setitem__(i, a * y[0]) for i, a in np.ndenumerate(y)]; y",
    "np.fromiter((a * a for a in x), float)",
]


@pytest.mark.parametrize(
    "code",
    [
        *UNCHANGED,
        "x * int(x[1])",
        "x * np.int64(x)",
        "x * math.floor(x[1]) * math.ceil(x[2])",
        "(frame @ x).sum()",
        "frame @ x",
    ],
)
def test_unchanged(code):
    check(function(code, np), function(code, np))


@pytest.mark.parametrize("code", UNCHANGED + WITH_THE_IMPORT)
def test_with_the_import_changed(code):
    f, plain = function(code, mnp), function(code, np)
    check(f, plain)
    assert type(f(X)) is type(plain(X))
    assert_allclose(mg.vmap(f)(np.stack([X, -X + 5])), [plain(X), plain(-X + 5)])


@pytest.mark.parametrize(
    ("code", "numpy"),
    [(UNCHANGED[i], np) for i in (0, 1, 2, 5, 9)] + [(WITH_THE_IMPORT[i], mnp) for i in (1, 4)],
)
def test_compiled(code, numpy):
    pytest.importorskip("llvmlite")
    f = function(code, numpy)
    compiled = mg.jit(f)
    assert type(compiled(X)) is type(f(X))
    assert_allclose(compiled(X + 1), f(X + 1))
    assert_allclose(mg.jit(mg.jacobian(f))(X), mg.jacobian(f)(X))
    assert_allclose(mg.jacobian(compiled)(X), mg.jacobian(f)(X))


def test_outside_a_transform_a_value_is_what_it_is():
    v = Value(X)
    assert not isinstance(v, np.ndarray)
    assert type(v[0].item()) is float and v.tolist() == [1, 2, 3]
    out = mnp.zeros(2)
    out[0] = np.mean([v[0], v[2]])
    (out * np.array([v[1], v[1]])).sum().backward()
    assert v.grad.tolist() == [1, 2, 1]


def test_data_and_detach_cut_the_gradient():
    assert mg.grad(lambda x: x * x.data * x.detach().item())(2.0) == 4


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.zeros(2).__setitem__(0, x[0]),
        lambda x: np.zeros(3).__iadd__(x),
        lambda x: np.asarray(x, float),
        lambda x: math.exp(x[0]),
        lambda x: np.sin(np.array([x[0], 1.0])),
        lambda x: np.linalg.inv(np.array([[x[0]]])),
        lambda x: np.isnan(np.asarray(x)),
        lambda x: np.asarray(np.tile(x, 2000)),
        lambda x: np.array([x[0] * 1j, x[1]]).imag.sum(),
    ],
)
@pytest.mark.parametrize("transform", [mg.grad, lambda f: lambda x: mg.jvp(f, (x,), (x,))])
def test_an_error_names_the_line_and_the_import(f, transform):
    with pytest.raises(TypeError, match=r"(?s)import minigrad.numpy as np.*line \d+: lambda x"):
        transform(f)(X)


TRANSFORMS = pytest.mark.parametrize(
    "run",
    [
        lambda f: mg.value_and_grad(f)(X)[0],
        lambda f: mg.jvp(f, (X,), (X,))[0],
        lambda f: mg.vmap(mg.value_and_grad(f))(X[None])[0][0],
    ],
    ids=["grad", "jvp", "vmap"],
)


def guarded(f):
    def objective(x):
        try:
            return f(x)
        except Exception:
            return 1e10 + 0 * x[0]

    return objective


@TRANSFORMS
@pytest.mark.parametrize(
    "f",
    [
        lambda x: math.log(x[0]),
        lambda x: np.zeros(2).__setitem__(0, x[0]),
        lambda x: np.zeros(3).__iadd__(x),
        lambda x: np.asarray(x, float),
        lambda x: np.i0(x),
    ],
)
def test_a_refusal_stands_even_if_the_function_catches_it(f, run):
    with pytest.raises(TypeError, match="caught this error"):
        run(guarded(f))


def test_vmap_refuses_a_branch_even_if_the_function_catches_that():
    with pytest.raises(mg.TraceError, match="caught this error"):
        mg.vmap(guarded(lambda x: max(x[0], 1)))(A)


@TRANSFORMS
def test_the_function_may_catch_errors_of_its_own(run):
    assert run(guarded(lambda x: np.linalg.cholesky(-np.diag(x)))) == 1e10


TABLE = pd.DataFrame({"a": [3.0, 1, 2, 7], "b": [0.5, 4, 2, 1]})
SORTED = TABLE.sort_values("a")


@TRANSFORMS
@pytest.mark.parametrize(
    "f",
    [
        lambda x: (TABLE.a - x[0] * TABLE.b).std(),
        lambda x: np.exp(x[0] * TABLE.b)[TABLE.a > 1].var(),
        lambda x: ((TABLE * x[:2]).mean() ** 2).sum(),
        lambda x: np.sum(x[0] * TABLE.a * SORTED.b),
        lambda x: (x[0] * SORTED.a)[0],
    ],
)
def test_what_pandas_would_compute_otherwise_is_refused(f, run):
    with pytest.raises(TypeError, match=r"(?s)to_numpy.*line \d+: lambda x"):
        run(f)


@TRANSFORMS
def test_an_error_of_pandas_gets_the_remedy(run):
    with pytest.raises(TypeError, match="to_numpy"):
        run(lambda x: (TABLE @ x[:2]).mean())


@TRANSFORMS
@pytest.mark.parametrize(
    "f",
    [
        lambda x: ((TABLE.a - x[0] * TABLE.b) ** 2).mean() + (x[1] * TABLE.a)[2],
        lambda x: (TABLE.a - x[0] * TABLE.b).std(ddof=1) + np.std(x[1] * TABLE.a),
        lambda x: ((TABLE * x[:2]).mean(axis=0) ** 2).sum(),
        lambda x: sum((x[0] * part.a - part.b).sum() for _, part in TABLE.groupby([0, 1, 0, 1])),
        lambda x: (x[1] * SORTED.a - SORTED.b).max() * x[0],
    ],
)
def test_pandas_columns_are_operands(f, run):
    assert_allclose(run(f), f(X))


def test_a_write_through_asarray_is_not_lost():
    with pytest.raises(ValueError, match=r"(?s)read-only.*minigrad.numpy"):
        mg.grad(lambda x: np.asarray(x).fill(0))(X)


def test_asarray_does_not_go_on_with_old_numbers():
    def f(x):
        alias = np.asarray(x)
        x *= 2
        return alias.sum()

    with pytest.raises(TypeError, match=r"(?s)written to since.*minigrad.numpy.*alias.sum"):
        mg.grad(f)(X)


def test_backward_through_arrays_that_a_helper_made():
    def start():
        return mnp.array([1.0, 2.0]), mnp.zeros(2)

    def f(x):
        position, speed = start()
        speed += x[:2]
        position += speed * x[2]
        return position.sum()

    assert type(start()[1]) is np.ndarray
    f(v := Value(X)).backward()
    assert v.grad.tolist() == [3, 3, 3]


def test_the_namespace_is_numpy():
    from minigrad.numpy.linalg import norm
    from minigrad.numpy.random import default_rng

    assert Value(X).__array_namespace__() is mnp
    assert (mnp.exp, mnp.float32, default_rng) == (np.exp, np.float32, np.random.default_rng)
    assert norm([Value(3.0), 4]).item() == 5
    assert set(np.__all__) <= set(dir(mnp))


def test_numpys_random_numbers_are_still_refused_under_jit():
    pytest.importorskip("llvmlite")
    with pytest.raises(mg.TraceError, match=r"mg\.random"):
        mg.jit(lambda x: x + mnp.random.rand())(X)
