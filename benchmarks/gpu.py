"""Training on a GPU, beside PyTorch's eager step. It needs CuPy, and PyTorch built for CUDA."""

import argparse
from dataclasses import replace

from .networks import library
from .timing import OURS, Bench, Times, table
from .workloads import MLPS, WORKLOADS, Workload, random_workloads, variants_of

WIDE = Workload("wide", (784, 2048, 2048, 10), 1024)
PEER = "PyTorch"


def step(bench: Bench, w: Workload) -> Times:
    runs = {OURS: library(OURS).steps(w, jit=False), PEER: library(PEER).steps(w)}
    return bench.race_steps(runs, bool(w.dropout), span=0.2)


def fit(bench: Bench, w: Workload, batches: int = 20) -> Times:
    runs = {name: library(name).epochs(w, *w.data(batches)) for name in (OURS, PEER)}
    times = bench.race(runs, trial=2, tolerance=0.2, span=0.2, slow_to_start=True)
    return {name: seconds / batches for name, seconds in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--rows", default="", help="only rows that match this regular expression")
    parser.add_argument("--seed", type=int, default=0, help="draws the random shapes")
    parser.add_argument("--rounds", type=int, default=5, help="timings for each median")
    options = parser.parse_args()
    bench = Bench(options.rows, options.rounds, options.seed)

    large = [MLPS["mnist"], MLPS["tang"], WIDE]
    others = [MLPS["digits"], WORKLOADS["cnn"], *variants_of(MLPS["tang"])]
    others += random_workloads(options.seed)[-2:]
    for title, race, workloads in (("Eager", step, large + others), ("`fit`", fit, large)):
        rows = ((w, race(bench, replace(w, device="cuda"))) for w in bench.chosen(workloads))
        table(f"{title} on a GPU, a step", [PEER], rows)


if __name__ == "__main__":
    main()
