"""A step of `fit(comm=...)`, by size. Compare `mpiexec -n 1 python -m benchmarks.ranks` to -n 2."""

from statistics import median

import numpy as np
from mpi4py import MPI

import minigrad as mg
from minigrad import nn, optim

from .timing import duration, heading, line

JOBS = [
    ((64, 128, 10), 32),
    ((64, 128, 10), 1024),
    ((64, 128, 10), 4096),
    ((784, 128, 10), 64),
    ((784, 128, 10), 1024),
    ((70, 512, 512, 10), 64),
    ((70, 512, 512, 10), 256),
    ((70, 512, 512, 10), 1024),
    ((70, 512, 512, 10), 4096),
]


def step_time(widths: tuple[int, ...], batch: int) -> float:
    """The median over epochs, of which the first, which compiles, is left out."""
    mg.seed(0)
    steps = max(4, 2048 // batch)
    X, y = (mg.random.normal((steps * batch, n), "float32") for n in (widths[0], widths[-1]))
    model, ends = nn.MLP(widths[0], widths[1:], dtype="float32"), []
    mg.fit(
        model,
        X,
        y,
        loss="mse",
        optimizer=optim.SGD(model.parameters(), 0.01, momentum=0.9),
        epochs=16,
        batch_size=batch,
        callbacks=[lambda history: ends.append(MPI.Wtime())],
        jit=True,
        progress=False,
        comm=MPI.COMM_WORLD,
    )
    return median(np.diff(ends)) / steps


if __name__ == "__main__":
    times = [step_time(*job) for job in JOBS]
    if MPI.COMM_WORLD.rank == 0:
        heading(f"`fit` on {MPI.COMM_WORLD.size} rank(s)", ["batch", "a step"])
        for (widths, batch), seconds in zip(JOBS, times):
            line("-".join(map(str, widths)), batch, duration(seconds))
