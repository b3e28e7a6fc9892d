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


# The transform, the function, and the shapes of its arguments. The first is differentiated.
PROBLEMS: dict[str, tuple[str, Callable[..., Any], list[Any]]] = {
    "grad, Rosenbrock of 10": ("grad", rosenbrock, [10]),
    "grad, logistic loss of 50 x 5": ("grad", logistic, [5, (50, 5)]),
    "grad, Rosenbrock of 100,000": ("grad", rosenbrock, [100_000]),
    "grad, logistic loss of 5,000 x 200": ("grad", logistic, [200, (5000, 200)]),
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
    calls: dict[str, Any] = {
        OURS: partial(ours, *args),
        "JAX": lambda: theirs(*on_device).block_until_ready(),
    }
    if not jit:
        calls["autograd"] = partial(getattr(autograd, transform)(partial(function, anp)), *args)
    return bench.race({name: repeated(call, np.asarray) for name, call in calls.items()}, 1, 1e-9)


def eager(bench: Bench) -> None:
    rows = ((problem, race(bench, problem, jit=False)) for problem in bench.chosen(PROBLEMS))
    table("Transforms, not compiled", ["autograd", "JAX"], rows)


def jitted(bench: Bench) -> None:
    rows = ((problem, race(bench, problem, jit=True)) for problem in bench.chosen(PROBLEMS))
    table("Transforms under `jit`", ["JAX"], rows)
