"""Gradients through `minigrad.scipy`. Each function takes its library's SciPy as `sp`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import autograd
import autograd.scipy.linalg
import numpy as np

import minigrad as mg
import minigrad.scipy

from .timing import OURS, Bench, Times, repeated, table

RNG = np.random.default_rng(0)
SAMPLE, POINTS = RNG.gamma(3, size=1000), RNG.normal(size=(100, 5))
MATRIX = np.cov(POINTS.T) + np.eye(5)
SIGNS = np.array([1.0, -1])


def oscillator(sp: Any, p: Any) -> Any:
    def slope(y: Any, t: Any, p: Any) -> Any:
        return p[0] * y[::-1] * SIGNS - p[1] * y**3

    args = autograd.builtins.tuple((p,)) if sp is autograd.scipy else (p,)
    return sp.integrate.odeint(slope, np.array([1.0, 0]), np.linspace(0, 5, 20), args)


PAIR = np.array([2.0, 0.5])
PROBLEMS: dict[str, tuple[Callable[..., Any], Any]] = {
    "logsumexp of 100 x 5": (lambda sp, x: sp.special.logsumexp(x, axis=1), POINTS),
    "gammaln of 1,000": (lambda sp, x: sp.special.gammaln(x), SAMPLE),
    "norm.logpdf of 1,000": (lambda sp, p: sp.stats.norm.logpdf(SAMPLE, p[0], p[1]), PAIR),
    "t.logpdf of 1,000": (lambda sp, p: sp.stats.t.logpdf(SAMPLE, p[0], p[1]), PAIR),
    "gamma.cdf of 1,000": (lambda sp, x: sp.stats.gamma.cdf(x, 3.0), SAMPLE),
    "multivariate_normal.logpdf of 100 x 5": (
        lambda sp, a: sp.stats.multivariate_normal.logpdf(POINTS, POINTS[0], a + a.T),
        MATRIX,
    ),
    "solve_triangular of 5 x 5": (lambda sp, a: sp.linalg.solve_triangular(a, POINTS[0]), MATRIX),
    "sqrtm of 5 x 5": (lambda sp, a: sp.linalg.sqrtm(a), MATRIX),
    "odeint, 2 equations at 20 times": (oscillator, PAIR),
}


def gradients(problem: str) -> dict[str, Callable[[], Any]]:
    function, x = PROBLEMS[problem]
    return {
        OURS: partial(mg.grad(lambda x: function(minigrad.scipy, x).sum()), x),
        "autograd": partial(autograd.grad(lambda x: function(autograd.scipy, x).sum()), x),
    }


def race(bench: Bench, problem: str) -> Times:
    runs = {name: repeated(call, np.asarray) for name, call in gradients(problem).items()}
    return bench.race(runs, 1, 1e-5)


def eager(bench: Bench) -> None:
    rows = ((problem, race(bench, problem)) for problem in bench.chosen(PROBLEMS))
    table("Gradients of SciPy's functions, not compiled", ["autograd"], rows)
