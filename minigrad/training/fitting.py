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
from ..nn.columns import Columns, set_trained_columns, trained_columns
from ..nn.evaluation import evaluating, independent
from ..nn.settings import count, flag
from ..optim import Optimizer
from ..saving.archive import FilePath, reserved
from ..saving.states import set_weights, weights_of
from ..tracing import trees
from .checkpoints.checkpoint import Checkpoint
from .checkpoints.variables import Variables
from .data.arrays import first_gap
from .data.batches import Batches, validation_data
from .data.class_weights import looks_one_hot, weigh_classes
from .data.dataset import Dataset, check_some_weight, dataset
from .dry_runs import check_step, check_weights_count, scores_like_targets
from .history import History
from .loop import HOWEVER_SHORT, Loop
from .metrics import Evaluator, Metrics
from .parallel import team_of
from .progress import Progress
from .run import Run
from .step import Loss, Penalty, Step
from .stopping import EarlyStopping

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
    with independent(), team_of(comm) as team, ExitStack() as stack:
        step = team.step(model, loss, optimizer, penalty, clip_norm)
        epochs = count("epochs", epochs, least=0)
        compiling = jit if jit is HOWEVER_SHORT else _switch("jit", jit)
        shown, callbacks = _switch("progress", progress), _functions(callbacks)
        if y is None and comm is not None:
            raise ValueError(NEEDS_ALL_ROWS)
        data, columns, size, shuffle = _batched(model, X, y, sample_weight, batch_size, shuffle)
        if class_weight is not None:
            data = _with_classes_weighed(step, data, class_weight)
        held_out = None if validation is None else validation_data(model, validation, columns)
        if any(part and part.first.weight is not None for part in (data, held_out)):
            step.check_takes_weights()
        evaluate = Evaluator(step, metrics, data, held_out, size)
        history = History({name: [] for name in ["loss", *evaluate.names]})
        stopping = _stopping(early_stopping, list(history.curves))

        run = Run(step, history)
        stack.enter_context(_training(step))
        keep_changes = stack.enter_context(_undone_if_refused(run, data.first))
        set_trained_columns(model, columns)
        cost = check_step(step, data.first, size)
        if size == 1 and data.first.weight is not None:
            check_weights_count(step, data.first, data.first.weight)
        if held_out:
            with evaluating(model):
                check_step(step, held_out.first, size, "validation y")
        if shuffled := shuffle and size < data.first.rows:
            run.seed = int(random.integers(2**53))

        file, changes, variables = None, [], None
        if checkpoint is not None or comm:
            variables = Variables(step, callbacks)
            if checkpoint is not None and team.leads:
                path = stack.enter_context(reserved(checkpoint))
                settings = {"shuffle": shuffle, "clip_norm": clip_norm, "early_stopping": stopping}
                file = Checkpoint(
                    path, run, variables, data, held_out, size, metrics=evaluate.names, **settings
                )
                changes = file.resume(epochs)
            job = {"epochs": epochs, "shuffle": shuffled, "early_stopping": stopping}
            team.start(run, variables, changes, data.first, size, **job)
        if run.halted:  # whatever made a callback stop the saved run may have passed
            run.halted = team.halts(run, _any_halts(callbacks, history))
        with variables.undisturbed() if variables and history.epochs else nullcontext():
            loop = Loop(step, data, size, cost, run.seed if shuffled else None, epochs, compiling)

        bar = Progress(team.leads and shown, history, epochs, loop.steps)
        stack.enter_context(closing(bar))
        attended = evaluate.names or stopping or file or comm
        while history.epochs < epochs and not run.halted:
            if stopping and stopping.exhausted(history):
                break
            due = [1] if attended else [getattr(c, "due_in", 1) for c in callbacks]
            most = max(1, min([*due, epochs - history.epochs]))
            history.loss.extend(team.leaders(loop.run(history.epochs, most, bar.tick)))
            history.why_not_compiled = loop.why_not_compiled
            if evaluate.names:
                with blas_on_one_core(loop.compiled and step.is_large(size)):
                    for name, figure in team.leaders(evaluate()).items():
                        history.curves[name].append(figure)
            keep_changes()
            if stopping and stopping.improved(history):
                history.best_epoch, run.best = history.epochs, weights_of(model, optimizer)
            bar.show_epoch()
            run.halted = team.halts(run, _any_halts(callbacks, history))
            if file:
                file.save()

        if run.best:
            set_weights(model, optimizer, run.best)
        step.check_weights_are_finite(history.epochs)
    return history


def _batched(
    model: Module, X: Any, y: Any, weight: Any, batch_size: Any, shuffle: Any
) -> tuple[Dataset | Batches, Columns, int, bool]:
    """The checked data, the names of its columns, the rows of a batch and whether to shuffle."""
    if y is None:
        batches = Batches(model, X, "The data")
        if weight is not None or (batch_size, shuffle) != ("auto", "auto"):
            raise ValueError(OWN_BATCHES)
        return batches, batches.columns or {}, batches.first.rows, False
    data, columns = dataset(model, X, y, weight)
    check_some_weight(data.weight)
    batch_size = 32 if batch_size == "auto" else batch_size
    size = data.rows if batch_size is None else min(count("batch_size", batch_size), data.rows)
    return data, columns, size, shuffle == "auto" or flag("shuffle", shuffle)


def _with_classes_weighed(step: Step, data: Any, class_weight: Any) -> Dataset | Batches:
    one_hot = looks_one_hot(data.first) and scores_like_targets(step, data.first)
    weigh = partial(weigh_classes, class_weight=class_weight, one_hot=one_hot)
    if isinstance(data, Batches):
        data.weigh = partial(weigh, is_all=False)
        data.first = data.weigh(data.first)
        return data
    data = weigh(data)
    check_some_weight(data.weight, "class_weight")
    return data


@contextmanager
def _training(step: Step) -> Iterator[None]:
    """Training mode for a model that is in evaluation mode, unless its parts were set by hand."""
    modules = [] if step.model.training else [module for _, module in step.model.named_modules()]
    by_hand = any(vars(module).get("training") for module in modules)  # a new part has no setting
    if switched := modules and not by_hand:
        step.model.train()
    try:
        yield
    finally:
        step.zero_grad()
        if switched:
            for module in modules:
                module.training = False


@contextmanager
def _undone_if_refused(run: Run, data: Dataset) -> Iterator[Callable[[], None]]:
    """Undo everything on an error, until the function that this gives is called.

    Only a whole epoch shows every row to the model and the loss, which may refuse any of them.
    """
    before, columns = run.state(), trained_columns(run.step.model)
    try:
        yield before.clear
    except FloatingPointError as error:  # this is no refusal: training has diverged
        if any(first_gap(y, data.weight) for y in trees.leaves(data.y)):
            error.add_note("y has gaps, and np.nanmean of a batch of nothing but gaps is NaN too.")
        raise
    except Exception:
        if before:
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
