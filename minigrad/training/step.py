"""One training step, written once for eager and for compiled runs."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import losses, random
from ..arrays import Array, moved
from ..core import GRAD, State, Value, current, hold, load, read, write
from ..cores import SMALL_PRODUCT
from ..nn import Module
from ..nn.inputs import as_value
from ..nn.module import input_device, name_of, named_leaves
from ..nn.settings import amount
from ..ops.checks import check, check_finite
from ..optim import Optimizer, clip_grad_norm
from ..saving.states import check_kinds
from ..tracing.trees import Tree
from .data.dataset import called, placed

Loss = Callable[..., Any]
Penalty = Callable[[Any, Any], Any]

DIVERGED = "{} NaN or inf in epoch {}. Try a lower learning rate, or standardize the data."
LOSS_DIVERGED = DIVERGED.format("The loss became", "{}")
BAD_GRADIENT = (
    "The gradient of {} became NaN or inf in epoch {}, though the loss is finite. Call fit inside "
    "`with mg.detect_nan():` to find the operation, such as sqrt at 0, or lower the learning rate."
)
NO_GRADIENT = (
    "The loss depends on no trainable parameter. Compute it with NumPy's functions, without .data "
    "or .item(), outside mg.no_grad(), and leave some parameter unfrozen."
)

NAMED_LOSSES = {
    name: function
    for name, function in vars(losses).items()
    if inspect.isfunction(function) and not name.startswith("_")
    if function.__code__.co_varnames[1:2] == ("target",) and function is not losses.kl_sparsity
}


class Step:
    """Objective, gradient, update. Data comes as arguments, so that `jit` need not guard it."""

    repeatable = True  # whether steps that were undone can be taken again

    def __init__(
        self,
        model: Module,
        loss: str | Loss,
        optimizer: Optimizer,
        penalty: Penalty | None = None,
        clip_norm: float | None = None,
    ) -> None:
        check_kinds(model, "None" if optimizer is None else optimizer)
        leaves = named_leaves(model)
        names = {value: name for name, value in leaves.items() if not isinstance(value, State)}
        if names.keys().isdisjoint(optimizer.params):
            raise ValueError(
                "The optimizer holds none of this model's parameters, so nothing would train. "
                "Make it from model.parameters()."
            )
        if penalty is not None and not callable(penalty):
            raise TypeError(f"penalty is a function of (model, x), not {penalty!r}.")
        self.model, self.optimizer, self.penalty = model, optimizer, penalty
        self.loss = named_loss(loss)
        self.clip_norm = None if clip_norm is None else amount("clip_norm", clip_norm)
        self.parameters = tuple(dict.fromkeys([*names, *optimizer.params]))
        self.device = input_device(model)
        self._names = tuple(
            names.get(p, f"optimizer.params[{i}]") for i, p in enumerate(optimizer.params)
        )
        # Those that a step which fails must put back. A dry run adds any others that it meets.
        self.states = [random.counter(), *[x for x in leaves.values() if isinstance(x, State)]]

    def run(self, epoch: Array, x: Tree, y: Tree, weight: Array) -> Array:
        """Update the weights by one batch, and return the objective as it was before."""
        self.zero_grad()  # before and after, so that compiled code never loads or stores one
        loss, *penalties = self.terms(x, y, weight, self.forward)
        if not loss.requires_grad:
            raise ValueError(NO_GRADIENT)
        objective = sum(penalties, loss)
        number = moved(read(objective), "cpu")
        if (is_finite := abs(number) < np.inf) is not np.True_:  # a trace cannot tell yet
            check(epoch, is_finite, message=LOSS_DIVERGED, error=FloatingPointError)
        objective.backward()
        self.update(epoch)
        self.zero_grad()
        return number

    def forward(self, x: Tree) -> Tree:
        return called(self.model, x)

    def update(self, epoch: Array) -> None:
        """Move the weights by the gradients that `backward()` left, if those are finite."""
        params, get = self.optimizer.params, read if current().interpreter else load
        named = zip(self._names, params)
        grads = {k: g for k, p in named if p.requires_grad and (g := get(p, GRAD)) is not None}
        check_finite(epoch, grads, BAD_GRADIENT)
        if self.clip_norm is not None:
            clip_grad_norm(params, self.clip_norm)
        self.optimizer.step()

    def terms(self, x: Tree, y: Tree, weight: Array, forward: Any = None) -> list[Value]:
        """The loss on a batch, and the penalty if there is one. `forward` replaces the model."""
        x = placed(x, self.device)
        loss = self.loss_of(forward(x) if forward else called(self.model, x), y, weight)
        if self.penalty is None:
            return [loss]
        return [loss, _scalar(self.penalty(self.model, x), "penalty")]

    def loss_of(self, prediction: Any, y: Tree, weight: Array = None) -> Value:
        weights = {} if weight is None else {"weight": placed(weight, self.device)}
        return _scalar(self.loss(prediction, placed(y, self.device), **weights), "loss")

    def uses_gpu(self) -> bool:
        """Whether any parameter is there, even if the input goes to the CPU."""
        return any(parameter.device != "cpu" for parameter in self.parameters)

    def is_large(self, rows: int) -> bool:
        """Whether a batch of this size is worth several cores."""
        return rows * sum(parameter.size for parameter in self.parameters) > SMALL_PRODUCT

    def zero_grad(self) -> None:
        put = write if current().interpreter else hold  # which is quicker
        for parameter in self.parameters:
            put(parameter, GRAD, None)

    def check_weights_are_finite(self, epoch: int) -> None:
        """An update that overflows in the last step shows in no loss, so look at the weights."""
        if not all(np.isfinite(read(p)).all() for p in self.parameters if p.requires_grad):
            raise FloatingPointError(DIVERGED.format("The weights became", epoch))

    def check_takes_weights(self) -> None:
        try:
            inspect.signature(self.loss).bind_partial(weight=None)
        except TypeError:
            raise TypeError(
                f"Weights were given, but the loss {name_of(self.loss)} has no argument `weight`. "
                "Define it as loss(prediction, target, weight=None)."
            ) from None


def named_loss(loss: str | Loss) -> Loss:
    """A function, or the one of that name in `losses`."""
    if callable(loss):
        return loss
    if not isinstance(loss, str):
        raise TypeError(f"Expected a function of (prediction, target) or a name, not {loss!r}.")
    if loss not in NAMED_LOSSES:
        raise ValueError(f"{loss!r} is unknown. Pass a function, or: {', '.join(NAMED_LOSSES)}.")
    return NAMED_LOSSES[loss]


def _scalar(term: Any, name: str) -> Value:
    if term is None:
        raise TypeError(f"The {name} returned None. It must return a scalar Value.")
    if type(term) is Value and not term.shape and term.requires_grad:
        return term
    term = as_value(term)
    if term.size != 1:
        raise ValueError(f"The {name} must be one number, not shape {term.shape}. Take its mean.")
    return term.reshape(()) if term.shape else term
