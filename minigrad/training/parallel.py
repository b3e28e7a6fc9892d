"""`fit` on several MPI processes. Each holds all the data and runs the model on part of a batch.

The parts' predictions are joined before the loss sees them. So any loss, be it a mean, a sum or
weighted, gives the gradient that one process would get, however unevenly the batch divides.
"""

from __future__ import annotations

import functools
import os
import sys
import traceback
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from .. import random
from ..arrays import Array
from ..core import DATA, GRAD, Primitive, State, read, write
from ..extras import require
from ..nn import BatchNorm
from ..nn.inputs import as_value
from ..nn.module import named_leaves
from ..recording import no_grad
from ..tracing import Trace, innermost, trees
from ..tracing.trees import Tree
from .checkpoints.fingerprints import alike, digest, without_addresses
from .checkpoints.variables import Change, Variables
from .data.dataset import Dataset, called, count_rows
from .dry_runs import dry_run, signature
from .run import Run
from .step import Step

STREAMS_APART = 2**32  # counters that differ by a multiple of this share no draw for as many draws
MIXES_ROWS = (
    "{}, so parts of a batch would not train as the whole does. With comm=, use LayerNorm, or a "
    "BatchNorm that is set to eval()."
)
# What launchers tell a process, each with the most that it can be if that process is the only one:
# those of Open MPI, MPICH and Intel MPI, MVAPICH, Slurm, PMIx and Cray.
LAUNCHED_ALONE = {
    "OMPI_COMM_WORLD_SIZE": 1,
    "PMI_SIZE": 1,
    "MV2_COMM_WORLD_SIZE": 1,
    "SLURM_STEP_NUM_TASKS": 1,
    "PMIX_RANK": 0,
    "PALS_RANKID": 0,
}
NOT_JOINED = (
    "This process is one of several ({}={}), but MPI did not join them, so each would train alone. "
    "The launcher belongs to another MPI than the {} that mpi4py loaded. Use that MPI's own "
    "mpiexec or, for a cluster's MPI, `pip uninstall mpich` and build mpi4py with its mpicc."
)


class Alone:
    """What `fit` asks of the processes that run it, when there is only one."""

    leads = True  # whether this process prints and saves

    def step(self, *settings: Any) -> Step:
        return Step(*settings)

    def start(self, *args: Any, **settings: Any) -> None:
        """See that all have the same job, and start them from the leader's state."""

    def leaders(self, figures: Any) -> Any:
        """The leader's version of what each has computed, so that all decide alike."""
        return figures

    def halts(self, run: Run, wanted: bool) -> bool:
        """Whether any process's callbacks want to stop."""
        return wanted


class Team(Alone):
    """The ranks of a communicator."""

    def __init__(self, comm: Any) -> None:
        self.comm, self.leads = comm, comm.rank == 0

    def step(self, *settings: Any) -> Step:
        return SharedStep(self.comm, *settings)

    def start(
        self,
        run: Run,
        variables: Variables,
        changes: list[Change],
        data: Dataset,
        batch_size: int,
        **settings: Any,
    ) -> None:
        """`changes` are those that the leader read from its checkpoint."""
        step, curves, changes = run.step, list(run.history.curves), self.leaders(changes)
        if not self.leads:
            variables.restore(changes, ExitStack(), leader=False)
        self._agree(data=digest(data), model=_layout(step), validation_or_metrics=curves)
        self._agree(clip_norm=step.clip_norm, batch_size=batch_size, **settings)
        with variables.undisturbed():
            _check_rows_are_independent(step, data.take(np.arange(8) * data.rows // 8).X)
            self._follow_leader(run)
            self._agree(optimizer=_settings(step))
            ours, again = (signature(step, data, batch_size) for _ in range(2))
        self._agree(loss_or_penalty=alike(self.leaders(ours), ours, again))

    def leaders(self, figures: Any) -> Any:
        return self.comm.bcast(figures)

    def halts(self, run: Run, wanted: bool) -> bool:
        # A callback may have changed anything, and on one rank only.
        self._agree(model=_layout(run.step), optimizer=_settings(run.step))
        wishes, checksums = zip(*self.comm.allgather((wanted, _checksum(run.step))))
        if len(set(checksums)) > 1:
            self._follow_leader(run)
        return any(wishes)

    def _follow_leader(self, run: Run) -> None:
        run.set_state(self.leaders(run.state() if self.leads else {}))

    def _agree(self, **facts: Any) -> None:
        for rank, theirs in enumerate(self.comm.allgather(facts)):
            if different := [name for name in facts if theirs[name] != facts[name]]:
                raise ValueError(
                    f"Ranks {self.comm.rank} and {rank} differ in: {', '.join(different)}. Give "
                    "every rank all of the data, and the same model, settings and callbacks."
                )


@contextmanager
def team_of(comm: Any) -> Iterator[Alone]:
    """An error on one rank ends the job, since the others would wait for that rank for ever."""
    if comm is not None:
        _check_communicator(comm)
    if comm is None or comm.size == 1:
        yield Alone()
        return
    try:
        yield Team(comm)
    except BaseException:
        sys.stdout.flush()
        print(f"Error on rank {comm.rank}:\n{traceback.format_exc()}", file=sys.stderr, flush=True)
        comm.Abort(1)
        raise


def _check_communicator(comm: Any) -> None:
    mpi = require("mpi4py.MPI", "mpi")
    if not isinstance(comm, mpi.Intracomm):
        raise TypeError(f"comm must be a communicator such as MPI.COMM_WORLD, not {comm!r}.")
    if mpi.COMM_WORLD.size == 1 and comm != mpi.COMM_SELF:
        for name, most in LAUNCHED_ALONE.items():
            if int(os.environ.get(name) or 0) > most:
                raise RuntimeError(NOT_JOINED.format(name, os.environ[name], mpi.get_vendor()[0]))


class SharedStep(Step):
    """A step that all ranks take together."""

    repeatable = False  # the other ranks would have gone on

    def __init__(self, comm: Any, *settings: Any) -> None:
        super().__init__(*settings)
        if self.uses_gpu():
            raise ValueError('comm= trains on CPUs only. Leave it out, or call model.to("cpu").')
        self.comm, self.rank, self.size = comm, comm.rank, comm.size

    def update(self, epoch: Array) -> None:
        trained = [p for p in self.parameters if p.requires_grad]
        grads = [read(p, GRAD) for p in trained]
        parts = [
            np.zeros(p.size, p.dtype) if g is None else g.ravel() for p, g in zip(trained, grads)
        ]
        # With a weight in it, a trace never takes this for a constant that needs no exchange.
        parts.append(read(trained[0]).ravel()[:1])
        mean = _mean_of_ranks(np.concatenate(parts), comm=self.comm)
        for p, stop in zip(trained, accumulate(p.size for p in trained)):
            grad = mean[stop - p.size : stop].reshape(p.shape)
            write(p, GRAD, grad if grad.dtype == p.dtype else grad.astype(p.dtype))
        super().update(epoch)

    def forward(self, x: Tree) -> Tree:
        """The predictions for the whole batch, of which this rank computes its share."""
        if (rows := count_rows(x)) < self.size:
            return called(self.model, x)
        edges = [rows * rank // self.size for rank in range(self.size + 1)]
        mine = slice(*edges[self.rank : self.rank + 2])

        # Each rank needs dropout masks of its own, and all must leave the generator alike.
        stream = random.counter()
        start = read(stream)
        write(stream, DATA, own := start + np.uint64(self.rank * STREAMS_APART))
        prediction = called(self.model, trees.mapped(lambda array: array[mine], x))
        drew = read(stream) is not own
        write(stream, DATA, start + np.uint64(drew * self.size * STREAMS_APART))
        join = functools.partial(_rows_of_ranks, comm=self.comm, edges=edges, mine=mine)
        return trees.mapped(lambda part: join(as_value(part)), prediction)


# A trace needs only the shapes of these two. By not waiting for others, a rank may trace alone.


def _joined(part: Array, comm: Any, edges: list[int], mine: slice) -> Array:
    whole = np.resize(part, (edges[-1], *part.shape[1:]))
    if not innermost(Trace):
        counts = np.diff(edges) * prod(part.shape[1:])
        comm.Allgatherv(np.ascontiguousarray(part), [whole, counts])
    return whole


def _averaged(x: Array, comm: Any) -> Array:
    if innermost(Trace):
        return x
    total = np.empty_like(x)
    comm.Allreduce(x, total)
    total *= 1 / comm.size
    return total


# Gradients are averaged, not summed, since every rank computes the whole of a penalty's. So the
# part that only this rank computes must count once for each rank.
_rows_of_ranks = Primitive(
    _joined, lambda g, out, part, comm, edges, mine: g[mine] * (len(edges) - 1), name="allgather"
)
_mean_of_ranks = Primitive(_averaged, name="allreduce")


def _layout(step: Step) -> list[Any]:
    return [(p.shape, p.dtype, p.requires_grad) for p in step.parameters]


def _settings(step: Step) -> tuple[str, float]:
    return without_addresses(repr(step.optimizer)), step.optimizer.lr


def _checksum(step: Step) -> tuple[int, ...]:
    values = dict.fromkeys([random.counter(), *step.parameters, *named_leaves(step.model).values()])
    return tuple(zlib.crc32(np.ascontiguousarray(read(v)).data) for v in values)


def _check_rows_are_independent(step: Step, x: Tree) -> None:
    """See that, as the model trains, each half of these rows is blind to the other."""
    for name, module in step.model.named_modules():
        if isinstance(module, BatchNorm) and module.training:
            raise ValueError(MIXES_ROWS.format(f"The BatchNorm {name} measures its batch"))
    rows = np.arange(count_rows(x))
    wholes, states, drew = _try_out(step, x, rows)
    for half in np.split(rows, 2):
        # Only a batch of the same size gets the same random draws.
        parts, others, _ = _try_out(step, x, np.tile(half, 2 if drew else 1))
        if any(
            np.any(abs(whole[half] - (part[half] if drew else part)) > 1e-3 * abs(whole).max())
            for whole, part in zip(wholes, parts)
        ):
            raise ValueError(
                MIXES_ROWS.format("The model's result for a row depends on other rows")
            )
        for name, state in states.items():
            if not np.array_equal(state, others[name], equal_nan=True):
                raise ValueError(MIXES_ROWS.format(f"The State {name} depends on the rows"))


def _try_out(step: Step, x: Tree, rows: np.ndarray) -> tuple[list[Any], dict[str, Array], bool]:
    """What the model gives, the `State`s that it would leave, and whether it draws."""
    before, leaves = read(random.counter()), named_leaves(step.model)
    with dry_run(step, len(rows)), no_grad():
        results = trees.leaves(called(step.model, trees.mapped(lambda array: array[rows], x)))
        if any(getattr(result, "shape", ())[:1] != rows.shape for result in results):
            raise ValueError("With comm=, the model must give only arrays with one row a sample.")
        states = {name: read(v) for name, v in leaves.items() if isinstance(v, State)}
        return (
            [np.asarray(result, float) for result in results],
            states,
            read(random.counter()) is not before,
        )
