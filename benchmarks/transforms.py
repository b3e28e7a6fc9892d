"""Derivatives of plain array code, in float64. Each function takes its library's NumPy as `xp`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import autograd
import autograd.numpy as anp
import jax
import jax.numpy as jnp
import numpy as np

import minigrad as mg

from .timing import OURS, Bench, Times, repeated, table


def rosenbrock(xp: Any, x: Any) -> Any:
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def logistic(xp: Any, w: Any, rows: Any) -> Any:
    return xp.mean(xp.log1p(xp.exp(-xp.dot(rows, w)))) + 0.01 * xp.sum(w**2)


def curve(xp: Any, p: Any, t: Any) -> Any:
    return p[0] * xp.exp(-p[1] * t) * xp.sin(p[2] * t + p[3])


def layer(xp: Any, x: Any, matrix: Any) -> Any:
    return xp.tanh(xp.dot(matrix, x))


def quadratic(xp: Any, x: Any, matrix: Any) -> Any:
    return xp.einsum("i,ij,j->", x, matrix, x)


def gaussian(xp: Any, factor: Any, y: Any) -> Any:
    covariance = xp.dot(factor, factor.T) + np.eye(len(y))
    return xp.linalg.slogdet(covariance)[1] + xp.dot(y, xp.linalg.solve(covariance, y))


def sharpe(xp: Any, x: Any) -> Any:
    return xp.mean(x) / xp.std(x)


def ranked(xp: Any, x: Any, weights: Any) -> Any:
    return xp.dot(xp.sort(x), weights)


def polar(xp: Any, p: Any) -> Any:
    return p[0] * xp.stack([xp.cos(p[1]), xp.sin(p[1])])


def nuclear(xp: Any, matrix: Any) -> Any:
    return xp.sum(xp.linalg.svd(matrix, compute_uv=False))


def procrustes(xp: Any, matrix: Any, target: Any) -> Any:
    u, _, vt = xp.linalg.svd(matrix, full_matrices=False)
    return xp.sum(xp.dot(u, vt) * target)


def regression(xp: Any, design: Any, y: Any) -> Any:
    return xp.sum(xp.dot(xp.linalg.pinv(design), y) ** 2)


def likelihood(xp: Any, factor: Any) -> Any:
    return xp.sum(xp.linalg.cholesky(xp.dot(factor, factor.T) + np.eye(len(factor))))


def roughness(xp: Any, x: Any) -> Any:
    return xp.sum(xp.gradient(x) ** 2)


def diffraction(xp: Any, x: Any) -> Any:
    return xp.sum(xp.sinc(x) ** 2)


# A constant that is wrapped in a Value beforehand is not copied on each call.
WRAPPED = ", constant wrapped"
# The transform, the function, and the shapes of its arguments. The first is differentiated.
PROBLEMS: dict[str, tuple[str, Callable[..., Any], list[Any]]] = {
    "grad, Rosenbrock of 10": ("grad", rosenbrock, [10]),
    "grad, logistic loss of 50 x 5": ("grad", logistic, [5, (50, 5)]),
    "grad, einsum of 4 x 4": ("grad", quadratic, [4, (4, 4)]),
    "grad, slogdet and solve of 4 x 4": ("grad", gaussian, [(4, 4), 4]),
    "grad, mean over std of 10": ("grad", sharpe, [10]),
    "grad, sort of 10": ("grad", ranked, [10, 10]),
    "grad, Rosenbrock of 100,000": ("grad", rosenbrock, [100_000]),
    "grad, logistic loss of 5,000 x 200": ("grad", logistic, [200, (5000, 200)]),
    "grad, logistic loss of 5,000 x 200" + WRAPPED: ("grad", logistic, [200, (5000, 200)]),
    "grad, slogdet and solve of 200 x 200": ("grad", gaussian, [(200, 200), 200]),
    "grad, mean over std of 100,000": ("grad", sharpe, [100_000]),
    "grad, sort of 100,000": ("grad", ranked, [100_000, 100_000]),
    "grad, singular values of 6 x 4": ("grad", nuclear, [(6, 4)]),
    "grad, singular vectors of 6 x 4": ("grad", procrustes, [(6, 4), (6, 4)]),
    "grad, singular vectors of 200 x 100": ("grad", procrustes, [(200, 100), (200, 100)]),
    "grad, pinv of 6 x 4": ("grad", regression, [(6, 4), 6]),
    "grad, pinv of 500 x 50": ("grad", regression, [(500, 50), 500]),
    "grad, cholesky of 200 x 200": ("grad", likelihood, [(200, 200)]),
    "grad, np.gradient of 100": ("grad", roughness, [100]),
    "grad, sinc of 100": ("grad", diffraction, [100]),
    "jacobian, polar coordinates": ("jacobian", polar, [2]),
    "jacobian, layer of 5 x 5": ("jacobian", layer, [5, (5, 5)]),
    "jacobian, curve of 20 x 4": ("jacobian", curve, [4, 20]),
    "jacobian, layer of 200 x 200": ("jacobian", layer, [200, (200, 200)]),
    "jacobian, curve of 1,000 x 4": ("jacobian", curve, [4, 1000]),
    "hessian, Rosenbrock of 5": ("hessian", rosenbrock, [5]),
    "hessian, Rosenbrock of 100": ("hessian", rosenbrock, [100]),
    "hessian, logistic loss of 1,000 x 50": ("hessian", logistic, [50, (1000, 50)]),
}


def race(bench: Bench, problem: str, jit: bool) -> Times:
    jax.config.update("jax_enable_x64", True)
    transform, function, shapes = PROBLEMS[problem]
    rng = np.random.default_rng(0)
    args = [rng.normal(0, 0.3, shape) for shape in shapes]
    # JAX leaves the choice of direction to its user.
    jax_transform = jax.jacfwd if function is curve else getattr(jax, transform)

    ours = getattr(mg, transform)(partial(function, np))
    theirs = jax_transform(partial(function, jnp))
    if jit:
        ours, theirs = mg.jit(ours), jax.jit(theirs)
    on_device = jax.device_put(args)
    constants = [mg.Value(a, requires_grad=False) if WRAPPED in problem else a for a in args[1:]]
    calls: dict[str, Any] = {
        OURS: partial(ours, args[0], *constants),
        "JAX": lambda: theirs(*on_device).block_until_ready(),
    }
    if not jit:
        calls["autograd"] = partial(getattr(autograd, transform)(partial(function, anp)), *args)
    return bench.race({name: repeated(call, np.asarray) for name, call in calls.items()}, 1, 1e-9)


def eager(bench: Bench) -> None:
    rows = ((problem, race(bench, problem, jit=False)) for problem in bench.chosen(PROBLEMS))
    table("Transforms, not compiled", ["autograd", "JAX"], rows)


def jitted(bench: Bench) -> None:
    problems = bench.chosen(problem for problem in PROBLEMS if WRAPPED not in problem)
    rows = ((problem, race(bench, problem, jit=True)) for problem in problems)
    table("Transforms under `jit`", ["JAX"], rows)
