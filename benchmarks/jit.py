"""A compiled training step, called once for each step."""

from collections.abc import Iterable

import numpy as np

from minigrad.cores import blas_on_one_core

from .networks import library
from .timing import OURS, Bench, Times, heading, line, repeated, table
from .workloads import MLPS, WORKLOADS, Workload, random_workloads, variants_of

PEERS = ("JAX", "PyTorch", "NumPy by hand")


def race(bench: Bench, w: Workload) -> Times:
    runs = {name: library(name).steps(w) for name in (OURS, *PEERS[: 2 if w.convolves else 3])}
    return bench.race_steps(runs, bool(w.dropout))


def report(bench: Bench, title: str, workloads: Iterable[Workload]) -> None:
    table(title, PEERS, ((w, race(bench, w)) for w in bench.chosen(workloads)))


def steps(bench: Bench) -> None:
    report(bench, "`jit`, a step", WORKLOADS.values())


def variants(bench: Bench) -> None:
    workloads = [variant for w in MLPS.values() for variant in variants_of(w)]
    report(bench, "`jit`, a step: variants", workloads)
    report(
        bench, f"`jit`, a step: random shapes (`--seed {bench.seed}`)", random_workloads(bench.seed)
    )


def share_of_peak(bench: Bench) -> None:
    """The peak is what BLAS reaches on one large float32 product, on one core and on all."""
    n = 2048
    a, out = np.ones((n, n), np.float32), np.empty((n, n), np.float32)
    product, peaks = repeated(lambda: np.matmul(a, a, out=out), len), []
    for one_core in (True, False):
        with blas_on_one_core(one_core):
            peaks.append(2 * n**3 / bench.race({"BLAS": product}, trial=1)["BLAS"])
    heading("`jit`, share of the peak", [f"of {peak / 1e9:.0f} GFLOP/s" for peak in peaks])
    for w in bench.chosen(MLPS.values()):
        seconds = bench.race({OURS: library(OURS).steps(w)})[OURS]
        line(w, *[f"{w.flops / seconds / peak:.0%}" for peak in peaks])
