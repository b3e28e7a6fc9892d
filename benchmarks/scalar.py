"""Programs of scalar `Value`s. The same code runs on minigrad's and on micrograd's."""

import random
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

from micrograd.engine import Value as MicroValue

import minigrad as mg

from .timing import OURS, Bench, Run, Times, call_in_new_process, repeated, table, timed

PEER = "micrograd"
# Parameters, and a function that computes a loss from them.
Program = tuple[list[Any], Callable[[], Any]]


def formula(value: type) -> Program:
    a, b, c = params = [value(1.5), value(-0.5), value(2.0)]
    return params, lambda: ((a * b + c).relu() - a / c) ** 2 + (b * c + 3 * a - 1) ** 2 + 1


def network(value: type, samples: int) -> Program:
    """2-16-16-1 with ReLU: 643 operations for each sample."""
    rng = random.Random(0)
    data = [[rng.gauss(0, 1) for _ in range(3)] for _ in range(samples)]
    layers = [
        [[value(rng.gauss(0, n_in**-0.5)) for _ in range(1 + n_in)] for _ in range(n_out)]
        for n_in, n_out in pairwise((2, 16, 16, 1))
    ]

    def predict(x: list[Any]) -> Any:
        for layer in layers:
            x = [sum((w * xi for w, xi in zip(weights, x)), bias) for bias, *weights in layer]
            x = x if layer is layers[-1] else [xi.relu() for xi in x]
        return x[0]

    params = [p for layer in layers for neuron in layer for p in neuron]
    return params, lambda: sum((predict(x) - y) ** 2 for y, *x in data) * (1 / samples)


PROGRAMS: dict[str, Callable[[type], Program]] = {
    "13 operations": formula,
    "650 operations": partial(network, samples=1),
    "2,600 operations": partial(network, samples=4),
    "100,000 operations": partial(network, samples=156),
}


def steps(program: str, name: str, jit: bool = False) -> Run:
    params, loss_of = PROGRAMS[program](mg.Value if name == OURS else MicroValue)

    def step() -> Any:
        loss = loss_of()
        for p in params:
            p.grad = 0
        loss.backward()
        for p in params:
            p.data -= 0.01 * p.grad
        return loss

    return repeated(mg.jit(step) if jit and name == OURS else step, lambda loss: float(loss.data))


def report(bench: Bench, title: str, race: Callable[[str], Times]) -> None:
    table(title, [PEER], ((program, race(program)) for program in bench.chosen(PROGRAMS)))


def race_steps(bench: Bench, program: str, jit: bool) -> Times:
    return bench.race({name: steps(program, name, jit) for name in (OURS, PEER)}, 2, 1e-9, span=0.1)


def first_call(program: str, name: str) -> tuple[float, float]:
    return timed(steps(program, name, jit=True), 1)


def eager(bench: Bench) -> None:
    report(bench, "Scalar programs, a step", partial(race_steps, bench, jit=False))


def jitted(bench: Bench) -> None:
    def race_first_calls(program: str) -> Times:
        call = partial(call_in_new_process, first_call, program)
        return bench.race_once({name: partial(call, name) for name in (OURS, PEER)})

    report(bench, "Jitted scalar programs, a step", partial(race_steps, bench, jit=True))
    report(bench, "Jitted scalar programs, the first step in a new process", race_first_calls)
