"""Whole derivative programs under `jit`, beside `jax.jit`.

Each is a function of a `Library`, which returns what is to be compiled and its arguments.
"""

from functools import partial
from typing import Any

import numpy as np

from ..timing import OURS, Bench, Times, call_in_new_process, repeated, table, timed
from . import gradbench, loops, networks
from .libraries import library

PROGRAMS = {
    "gmm: d 10, k 25, n 1,000": gradbench.gmm,
    "kmeans: n 10,000, k 100, d 16": gradbench.kmeans,
    "llsq: n 4,096, m 128": gradbench.llsq,
    "lse: 320,000": gradbench.lse,
    "ba: 30,000 Jacobians of 2 x 15": gradbench.ba,
    "ode: n 1,000, 100 steps": gradbench.ode,
    "lstm: 2 layers, 1,024 characters": gradbench.lstm,
    "runge-kutta: 2 variables, 1,000 steps": loops.runge_kutta,
    "garch: 2,000 returns": loops.garch,
    "kalman: 4 states, 2 sensors, 500 steps": loops.kalman,
    "newton: a root at each of 2,000 steps": loops.newton,
    "elo: 100 players, 2,000 games": loops.elo,
    "dpsgd: 64-64-10, batch 64": networks.clipped_gradients,
    "ensemble: 32 of 8-16-16-1, batch 64": networks.ensemble,
}


def prepared(name: str, program: str) -> Any:
    """The compiled program, as a call without arguments that waits for its results."""
    lib = library(name)
    function, args = PROGRAMS[program](lib, np.random.default_rng(0))
    compiled = partial(lib.jit(function), *lib.put(args))
    return lambda: lib.wait(compiled())


def flat(results: Any) -> np.ndarray:
    parts = results if isinstance(results, list | tuple) else [results]
    return np.concatenate([np.ravel(part) for part in parts])


def race(bench: Bench, program: str) -> Times:
    calls = {name: prepared(name, program) for name in (OURS, "JAX")}
    tolerance = 1e-4 if flat(calls[OURS]()).dtype == np.float32 else 1e-9
    return bench.race({name: repeated(call, flat) for name, call in calls.items()}, 1, tolerance)


def first_call(name: str, program: str) -> tuple[float, float]:
    """Of this program, in a process that has compiled one addition before."""
    call, lib = prepared(name, program), library(name)
    lib.wait(lib.jit(lambda x: x + 1)(np.ones(3)))
    seconds, results = timed(call)
    return seconds, float(np.linalg.norm(flat(results)))


def race_first_calls(bench: Bench, program: str) -> Times:
    jobs = {name: partial(call_in_new_process, first_call, name, program) for name in (OURS, "JAX")}
    return bench.race_once(jobs)


def jitted(bench: Bench) -> None:
    chosen = list(bench.chosen(PROGRAMS))
    table("Derivative programs", ["JAX"], ((p, race(bench, p)) for p in chosen))
    table("Their first calls", ["JAX"], ((p, race_first_calls(bench, p)) for p in chosen))
