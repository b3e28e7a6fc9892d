"""`fit`: check everything, then run epochs and attend to what happens between them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from typing import Any, Literal

import numpy as np

from .. import random
from ..cores import blas_on_one_core
from ..nn import Module
from ..nn.columns import columns_after_training, set_trained_columns, trained_columns
from ..nn.evaluation import evaluating
from ..nn.settings import count, flag
from ..optim import Optimizer
from ..saving.archive import FilePath, reserved
from ..saving.states import set_weights, weights_of
from .batches import Batches, held_out
from .checkpoint import Checkpoint
from .classes import looks_one_hot, weigh_classes
from .data import Dataset, Tables, check_some_weight, dataset
from .feeding import Feeder
from .history import History
from .loop import HOWEVER_SHORT, Loop
from .metrics import Measures, Metrics
from .parallel import aborting, team_of
from .progress import Progress
from .rehearsal import check_weights_count, noting_gaps, rehearse, scores_like_targets
from .run import Run
from .step import Loss, Penalty, Step
from .stopping import EarlyStopping
from .variables import Variables

Callback = Callable[[History], Any]
Switch = bool | Literal["auto"]

OWN_BATCHES = (
    "Batches bring their own size, order and weights. Leave out batch_size, shuffle and "
    "sample_weight: set those on the loader, which may yield (x, y, sample_weight)."
)
NEEDS_ALL_ROWS = (
    "With comm=, every rank must see the same batches, which no loader promises. Pass arrays X and "
    "y. They may be memory-mapped: np.load(path, mmap_mode='r')."
)


@aborting
def fit(
    model: Module,
    X: Any,
    y: Any = None,
    *,
    loss: str | Loss,
    optimizer: Optimizer,
    epochs: int,
    batch_size: int | Literal["auto"] | None = "auto",
    shuffle: Switch = "auto",
    validation: Any = None,
    metrics: Metrics = (),
    sample_weight: Any = None,
    class_weight: str | Mapping[Any, float] | None = None,
    penalty: Penalty | None = None,
    clip_norm: float | None = None,
    early_stopping: int | EarlyStopping | None = None,
    checkpoint: FilePath | None = None,
    callbacks: Iterable[Callback] = (),
    jit: Switch = "auto",
    progress: Switch = "auto",
    comm: Any = None,
) -> History:
    """Train `model` on inputs `X`, (N, ...), and targets `y`, (N, ...), and return the history.

    Both may be arrays, lists or data frames, or tuples and dicts of those: a tuple `X` is the
    model's positional arguments, and a dict its keywords. Without `y`, `X` is batches: anything
    that yields `(x, y)` or `(x, y, sample_weight)` on each pass, such as a PyTorch `DataLoader`.
    Bad data or settings raise and change nothing; a loss that turns NaN or inf raises
    `FloatingPointError`.

    loss            a function `(prediction, target) -> scalar Value`, or its name in `losses`
    batch_size      rows a step, the last batch having what is left; "auto" is 32, and None all
    shuffle         whether each epoch has a new order; "auto" is True. Batches keep their own
    validation      held-out `(X, y)`, `(X, y, sample_weight)` or batches, for the curve "val_loss"
    metrics         "accuracy", names in `losses`, or functions of arrays `(prediction, target)`
    sample_weight   (N,), or one a step such as (N, T), passed to the loss as `weight=`
    class_weight    `{label: weight}` or "balanced"; it multiplies `sample_weight`
    penalty         `penalty(model, x)` is added to the loss of each batch `x`
    clip_norm       the greatest length of the gradient, over all parameters
    early_stopping  an `EarlyStopping`, or just its patience; the best weights are restored
    checkpoint      a file to save to after each epoch, and to go on from if it exists
    callbacks       each is called with the history after each epoch, and may return True to stop
    jit             whether to compile; "auto" does if the job is long enough, and goes on
                    uncompiled after any trouble. A model on the GPU always runs uncompiled
    progress        whether to show a bar; "auto" does in a terminal or a notebook
    comm            an MPI communicator, whose ranks all make this call and share out each batch
    """
    team = team_of(comm)
    step = team.step(model, loss, optimizer, penalty, clip_norm)
    epochs = count("epochs", epochs, least=0)
    compiling = jit if jit is HOWEVER_SHORT else _switch("jit", jit)
    shown = _switch("progress", progress)
    callbacks = _functions(callbacks)

    source: Dataset | Batches
    if y is None:
        if comm is not None:
            raise ValueError(NEEDS_ALL_ROWS)
        source = Batches(model, X, "The data")
        if sample_weight is not None or (batch_size, shuffle) != ("auto", "auto"):
            raise ValueError(OWN_BATCHES)
        data, tables, size, shuffle = source.first, source.tables, source.first.rows, False
    else:
        data, tables = dataset(model, X, y, sample_weight)
        check_some_weight(data.weight)
        source, shuffle = data, shuffle == "auto" or flag("shuffle", shuffle)
        batch_size = 32 if batch_size == "auto" else batch_size
        size = data.rows if batch_size is None else min(count("batch_size", batch_size), data.rows)
    if class_weight is not None:
        source, data = _with_classes_weighed(step, source, data, class_weight)
    columns = columns_after_training(model, **tables.named)
    if isinstance(source, Batches):
        source.check = partial(Tables.check_columns, trained=columns)
    check = partial(Tables.check_columns, trained=columns, prefix="validation ")
    spare = None if validation is None else held_out(model, validation, check)
    sample = spare.first if isinstance(spare, Batches) else spare
    if data.weight is not None or (sample is not None and sample.weight is not None):
        step.check_takes_weights()

    measures = Measures(step, metrics, source, spare, size)
    history = History({name: [] for name in ["loss", *measures.names]})
    stopping = _stopping(early_stopping, list(history.curves))

    run = Run(step, history)
    shuffled = shuffle and size < data.rows
    with _training(step), _undone_if_refused(run) as started, ExitStack() as stack:
        stack.enter_context(noting_gaps(data))
        set_trained_columns(model, columns)
        work = rehearse(step, data, size)
        if size == 1 and data.weight is not None:
            check_weights_count(step, data, data.weight)
        if sample is not None:
            with evaluating():
                rehearse(step, sample, size, "validation y")
        if shuffled:
            run.seed = int(random.integers(2**53))
        file, changes = None, []
        variables = Variables(step, callbacks) if checkpoint is not None or comm else None
        if checkpoint is not None and variables and team.leads:
            settings = {"shuffle": shuffle, "clip_norm": clip_norm, "early_stopping": stopping}
            path = stack.enter_context(reserved(checkpoint))
            file = Checkpoint(
                path, run, variables, source, spare, size, metrics=measures.names, **settings
            )
            changes = file.resume(epochs)
        if variables:
            team.share(variables, changes)
            with variables.undisturbed():
                team.start(
                    run, data, size, epochs=epochs, shuffle=shuffled, early_stopping=stopping
                )
        if run.halted:  # whatever made a callback stop the saved run may have passed
            run.halted = team.halts(run, _any_halts(callbacks, history))

        seed = run.seed if shuffled else None
        with variables.undisturbed() if variables and history.epochs else nullcontext():
            loop: Loop | Feeder
            if source is data and data.in_memory:
                loop = Loop(step, data.near(step.device), size, work, seed, epochs, compiling)
            else:
                loop = Feeder(step, source, size, work, seed, epochs, compiling)
        attended = measures.names or stopping or file or comm
        with closing(Progress(team.leads and shown, history, epochs, loop.steps)) as bar:
            while history.epochs < epochs and not run.halted:
                if stopping and stopping.exhausted(history):
                    break
                due = [1] if attended else [getattr(c, "due_in", 1) for c in callbacks]
                at_once = max(1, min(*due, loop.epochs_at_once, epochs - history.epochs))
                history.loss.extend(team.leaders(loop.run(history.epochs, at_once, bar.tick)))
                history.why_not_compiled = loop.why_not_compiled
                if measures.names:
                    with blas_on_one_core(loop.compiled and step.is_large(size)):
                        for name, figure in team.leaders(measures()).items():
                            history.curves[name].append(figure)
                started()
                if stopping and stopping.improved(history):
                    history.best_epoch, run.best = history.epochs, weights_of(model, optimizer)
                bar.show_epoch()
                run.halted = team.halts(run, _any_halts(callbacks, history))
                if file:
                    file.save()

    if run.best:
        set_weights(model, optimizer, run.best)
    step.check_finite(history.epochs)
    return history


def _with_classes_weighed(
    step: Step, source: Dataset | Batches, data: Dataset, class_weight: Any
) -> tuple[Dataset | Batches, Dataset]:
    """The source and `data`, which is all of it or its first batch."""
    one_hot = looks_one_hot(data) and scores_like_targets(step, data)
    weigh = partial(weigh_classes, class_weight=class_weight, one_hot=one_hot)
    if isinstance(source, Batches):
        source.weigh = partial(weigh, is_all=False)
        return source, source.weigh(data)
    data = weigh(data)
    check_some_weight(data.weight, "class_weight")
    return data, data


@contextmanager
def _training(step: Step) -> Iterator[None]:
    """Training mode for a model that is in evaluation mode, unless its parts were set by hand."""
    modules = [module for _, module in step.model.named_modules()]
    by_hand = any(vars(module).get("training") for module in modules)  # a new part has no setting
    if switched := not (step.model.training or by_hand):
        step.model.train()
    try:
        yield
    finally:
        step.zero_grad()
        if switched:
            for module in modules:
                module.training = False


@contextmanager
def _undone_if_refused(run: Run) -> Iterator[Callable[[], None]]:
    """Undo everything on an error, until the function that this gives is called.

    Only a whole epoch shows every row to the model and the loss, which may refuse any of them.
    """
    before, columns = run.state(), trained_columns(run.step.model)
    try:
        yield before.clear
    except Exception as error:
        if before and not isinstance(error, FloatingPointError):
            run.set_state(before)
            set_trained_columns(run.step.model, columns)
        raise


def _any_halts(callbacks: list[Callback], history: History) -> bool:
    answers = [callback(history) for callback in callbacks]
    return any(answer is True or answer is np.True_ for answer in answers)


def _functions(callbacks: Any) -> list[Callback]:
    listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    for callback in listed:
        if not callable(callback):
            hint = " Pass it as early_stopping=." * isinstance(callback, EarlyStopping)
            raise TypeError(f"A callback is a function of the history, not {callback!r}.{hint}")
    return listed


def _stopping(rule: int | EarlyStopping | None, curves: list[str]) -> EarlyStopping | None:
    if rule is None or rule is False:
        return None
    if not isinstance(rule, EarlyStopping):
        rule = EarlyStopping() if rule is True else EarlyStopping(rule)
    return rule.among(curves)


def _switch(name: str, setting: Any) -> bool | str:
    if not isinstance(setting, bool | np.bool_) and setting != "auto":
        raise ValueError(f'{name} must be True, False or "auto", not {setting!r}.')
    return setting
