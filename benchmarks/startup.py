"""What a user waits for once: importing, compiling, and a small job from start to end."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from .networks import library
from .timing import OURS, Bench, Times, call_in_new_process, in_new_process, table, timed
from .workloads import WORKLOADS, Workload

DIGITS = Workload("digits", (64, 128, 10), 32, classifies=True)
EPOCHS = 100


def import_time(bench: Bench) -> None:
    code = "from time import perf_counter as now; t = now(); import {}; print((now() - t, 0))"
    jobs = {name: partial(in_new_process, code.format(name.lower())) for name in (OURS, "NumPy")}
    table(
        "Importing", ["NumPy"], ((row, bench.race_once(jobs)) for row in bench.chosen(["import"]))
    )


def first_call(name: str, workload: str) -> tuple[float, float]:
    return timed(library(name).steps(WORKLOADS[workload]), 1)


def first_calls(bench: Bench) -> None:
    def race(workload: str) -> Times:
        call = partial(call_in_new_process, first_call)
        return bench.race_once({name: partial(call, name, workload) for name in (OURS, "JAX")})

    rows = ((w, race(w)) for w in bench.chosen(["moons", "digits", "mnist", "tang", "cnn"]))
    table("The first call of a jitted step, in a new process", ["JAX"], rows)


def train_on_digits(name: str, path: str) -> float:
    with np.load(path) as data:
        return library(name).epochs(DIGITS, data["x"], data["y"])(EPOCHS)


def whole_process(bench: Bench) -> None:
    """The digits are read from a file, so that nobody else has to import scikit-learn."""
    from sklearn.datasets import load_digits

    peers = ("JAX", "PyTorch", "scikit-learn")
    x, y = load_digits(return_X_y=True)
    rows = len(x) - len(x) % DIGITS.batch
    with TemporaryDirectory() as folder:
        path = str(Path(folder, "digits.npz"))
        np.savez(path, x=(x[:rows] / 16).astype(DIGITS.dtype), y=y[:rows])
        job = partial(timed, call_in_new_process, train_on_digits)
        jobs = {name: partial(job, name, path) for name in (OURS, *peers)}
        labels = bench.chosen([f"digits, {EPOCHS} epochs"])
        table("A whole process", peers, ((row, bench.race_once(jobs, 0.15)) for row in labels))
