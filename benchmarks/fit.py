"""A whole training loop in one call."""

from collections.abc import Iterable
from functools import partial

from .networks import library
from .timing import OURS, Bench, Times, call_in_new_process, table, timed
from .workloads import MLPS, WORKLOADS, Workload, random_workloads, variants_of

PEERS = ("JAX", "PyTorch", "scikit-learn")


def race(bench: Bench, w: Workload, batches: int) -> Times:
    """Seconds a step in the steady state. `short_jobs` shows what it costs to start."""
    x, y = w.data(batches)
    runs = {OURS: library(OURS).epochs(w, x, y, jit=True)}
    for name in PEERS[: 2 if w.convolves or w.dropout else 3]:
        runs[name] = library(name).epochs(w, x, y)
    # Each library shuffles in its own way, which alone moves the loss by up to a tenth.
    trial, tolerance = (10, 1e-3) if batches == 1 else (2, 0.2)
    times = bench.race(runs, trial, tolerance, span=0.05, slow_to_start=True)
    return {name: seconds / batches for name, seconds in times.items()}


def report(bench: Bench, title: str, workloads: Iterable[Workload], shuffled: bool = True) -> None:
    def batches(w: Workload) -> int:
        return max(4, 1000 // w.batch) if shuffled else 1

    table(title, PEERS, ((w, race(bench, w, batches(w))) for w in bench.chosen(workloads)))


def full_batch(bench: Bench) -> None:
    report(bench, "`fit` on one full batch, a step", WORKLOADS.values(), shuffled=False)


def mini_batches(bench: Bench) -> None:
    report(bench, "`fit` in shuffled mini-batches, a step", WORKLOADS.values())


def variants(bench: Bench) -> None:
    title = "`fit` in shuffled mini-batches, a step"
    report(bench, f"{title}: variants", variants_of(MLPS["table"]) + variants_of(MLPS["mnist"]))
    report(bench, f"{title}: random shapes (`--seed {bench.seed}`)", random_workloads(bench.seed))


def first_fit(name: str, steps: int, jit: bool | str) -> tuple[float, float]:
    import minigrad as mg

    mg.seed(0)
    w = MLPS[name]
    return timed(library(OURS).epochs(w, *w.data(10), jit=jit), steps // 10)


def short_jobs(bench: Bench) -> None:
    """Each in a new process, where `fit` must pay for loading the compiler if it chooses to."""
    sizes = [
        ("digits", 10),
        ("digits", 300),
        ("digits", 1000),
        ("digits", 3000),
        ("mnist", 300),
        ("mnist", 1000),
    ]
    jobs = {f"{name}, {steps} steps": (name, steps) for name, steps in sizes}

    def race(job: tuple[str, int]) -> Times:
        call = partial(call_in_new_process, first_fit, *job)
        return bench.race_once(
            {OURS: partial(call, "auto"), "`jit=False`": partial(call, False)}, 0.01
        )

    rows = ((label, race(jobs[label])) for label in bench.chosen(jobs))
    table("`fit` at its defaults, a short job", ["`jit=False`"], rows)
