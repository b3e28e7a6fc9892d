"""Long loops over a small state, mostly with their gradients, in float64."""

from typing import Any

import numpy as np
from numpy.random import Generator

from .libraries import Function, Library, Program


def runge_kutta_step(slope: Function, y: Any, h: float) -> Any:
    k1 = slope(y)
    k2 = slope(y + h / 2 * k1)
    k3 = slope(y + h / 2 * k2)
    k4 = slope(y + h * k3)
    return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def runge_kutta(lib: Library, rng: Generator, steps: int = 1000) -> Program:
    """Fit the four rates of the Lotka-Volterra equations to an observed path."""
    xp = lib.np

    def error(rates: Any, observed: Any) -> Any:
        def slope(y: Any) -> Any:
            prey, predators = y
            growth = rates[0] - rates[1] * predators, rates[2] * prey - rates[3]
            return xp.stack([prey * growth[0], predators * growth[1]])

        def step(y: Any, _: None) -> Any:
            y = runge_kutta_step(slope, y, 0.01)
            return y, y

        return xp.mean((lib.scan(step, xp.ones(2), length=steps)[1] - observed) ** 2)

    return lib.grad(error), [np.array([1.5, 1.0, 1.0, 3.0]), rng.uniform(1, 3, (steps, 2))]


def garch(lib: Library, rng: Generator, n: int = 2000) -> Program:
    """The likelihood of returns whose variance follows GARCH(1, 1)."""
    xp = lib.np

    def loss(p: Any, returns: Any) -> Any:
        def step(variance: Any, r: Any) -> Any:
            return p[0] + p[1] * r**2 + p[2] * variance, variance

        variances = lib.scan(step, returns.var(), returns)[1]
        return 0.5 * xp.sum(xp.log(variances) + returns**2 / variances)

    return lib.grad(loss), [np.array([0.1, 0.1, 0.8]), rng.normal(size=n)]


def kalman(
    lib: Library, rng: Generator, states: int = 4, sensors: int = 2, n: int = 500
) -> Program:
    """The likelihood of a Kalman filter, by its dynamics and the logarithms of its noises."""
    xp = lib.np

    def loss(dynamics: Any, log_q: Any, log_r: Any, sensing: Any, readings: Any) -> Any:
        q, r = xp.diag(xp.exp(log_q)), xp.diag(xp.exp(log_r))

        def step(belief: Any, reading: Any) -> Any:
            mean, covariance = dynamics @ belief[0], dynamics @ belief[1] @ dynamics.T + q
            surprise, spread = reading - sensing @ mean, sensing @ covariance @ sensing.T + r
            gain = xp.linalg.solve(spread, sensing @ covariance).T
            cost = xp.linalg.slogdet(spread)[1] + surprise @ xp.linalg.solve(spread, surprise)
            return (mean + gain @ surprise, covariance - gain @ sensing @ covariance), cost

        return 0.5 * lib.scan(step, (xp.zeros(states), xp.eye(states)), readings)[1].sum()

    shapes = [(states, states), states, sensors, (sensors, states), (n, sensors)]
    return lib.grad(loss, (0, 1, 2)), [rng.normal(0, 0.4, shape) for shape in shapes]


def newton(lib: Library, rng: Generator, n: int = 2000) -> Program:
    """Implicit Euler steps of y' = x - y³, each solved by Newton's method. It has no gradient."""
    xp = lib.np

    def path(forces: Any) -> Any:
        def step(old: Any, x: Any) -> Any:
            def residual(y: Any) -> Any:
                return y - old - (x - y**3)

            def better(y: Any) -> Any:
                return y - residual(y) / (1 + 3 * y**2)

            new = lib.while_loop(lambda y: abs(residual(y)) > 1e-12, better, old)
            return new, new

        return lib.scan(step, xp.zeros(()), forces)[1]

    return path, [rng.normal(size=n)]


def elo(lib: Library, rng: Generator, players: int = 100, games: int = 2000) -> Program:
    """How surprising the games were, by the first ratings, of which each game moves two."""

    def surprise(ratings: Any, winners: Any, losers: Any) -> Any:
        def step(ratings: Any, game: Any) -> Any:
            winner, loser = game
            upset = lib.sigmoid(ratings[loser] - ratings[winner])
            return ratings.at[winner].add(0.1 * upset).at[loser].add(-0.1 * upset), upset

        return lib.scan(step, ratings, (winners, losers))[1].sum()

    return lib.grad(surprise), [rng.normal(size=players), *rng.integers(players, size=(2, games))]
