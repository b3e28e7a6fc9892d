"""Real training jobs, a step of each in float32, written for each library in its own way.

Each library has a module, whose `steps(job)` returns a `Run` (see timing.py). All start from the
first weights of our own model.
"""

from importlib import import_module

from ..networks import MODULES
from ..timing import OURS, Bench, Run, Times, table
from .batches import BATCHES


def steps(name: str, job: str, **options: bool) -> Run:
    return import_module(f".{MODULES[name]}", __name__).steps(job, **options)


def report(bench: Bench, title: str, peers: list[str], jit: bool) -> None:
    def race(job: str) -> Times:
        runs = {OURS: steps(OURS, job, jit=jit), **{name: steps(name, job) for name in peers}}
        # Each run of eager steps starts by getting its memory from the system again.
        return bench.race(runs, trial=5, span=0.1 if jit else 0.5)

    table(title, peers, ((job, race(job)) for job in bench.chosen(BATCHES)))


def jitted(bench: Bench) -> None:
    report(bench, "Training jobs under `jit`, a step", ["JAX", "PyTorch"], jit=True)


def eager(bench: Bench) -> None:
    report(bench, "Training jobs, an eager step", ["PyTorch"], jit=False)
