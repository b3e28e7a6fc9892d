"""A training step on tensors, with nothing compiled."""

from dataclasses import replace

from .networks import library
from .timing import OURS, Bench, Times, table
from .workloads import MLPS, Workload

PEERS = ("PyTorch", "MyGrad", "autograd")


def steps(bench: Bench) -> None:
    def race(w: Workload) -> Times:
        peers = {name: library(name).steps(w) for name in PEERS}
        return bench.race({OURS: library(OURS).steps(w, jit=False), **peers})

    own = replace(MLPS["table"], name="table, with a loss of one's own", own_loss=True)
    rows = bench.chosen([*MLPS.values(), own])
    table("Eager training, a step", PEERS, ((w, race(w)) for w in rows))
