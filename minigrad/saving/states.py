"""A model, and its optimizer if wanted, to a file and back."""

import json
from collections.abc import Mapping
from typing import Any

from ..core import Value
from ..nn import Module
from ..nn.columns import set_trained_columns, trained_columns
from ..nn.snapshots import restore, snapshot
from ..optim import Optimizer
from . import archive
from .archive import OPTIMIZER, OUTSIDE, RESERVED, Arrays, FilePath
from .legacy import upgraded


def save(path: FilePath, model: Module, optimizer: Optimizer | None = None) -> None:
    """Write the model's `state_dict()`, and the optimizer's if given, to one safetensors file.

    The save is atomic: if it fails or is interrupted, a file already at `path` stays whole.
    """
    check_kinds(model, optimizer)
    archive.write(path, state_of(model, optimizer), **notes_on(model, optimizer))


def load(path: FilePath, model: Module, optimizer: Optimizer | None = None) -> None:
    """Copy a saved file or a checkpoint into a model, and an optimizer, built like the saved ones.

    A file that does not fit raises `ValueError` and changes nothing. No code in it is run.
    """
    check_kinds(model, optimizer)
    arrays, notes = archive.read(path)
    if optimizer is not None and "optimized" not in notes:
        raise ValueError(f"{path} holds no optimizer. Load the model alone: mg.load(path, model).")
    arrays, notes = upgraded(arrays, notes, model, optimizer)
    before = state_of(model, optimizer)
    try:
        set_state(model, optimizer, arrays)
        if optimizer is not None and notes["optimized"] != (ours := optimized(model, optimizer)):
            raise ValueError(f"It optimized {notes['optimized']}, in that order, not {ours}.")
    except (TypeError, ValueError) as error:
        set_state(model, optimizer, before)
        raise ValueError(f"{path} does not fit. {error}") from None
    set_trained_columns(model, json.loads(notes.get("columns", "{}")))


def state_of(model: Module, optimizer: Optimizer | None) -> Arrays:
    """Copies of all their numbers, under the names that they have in a file."""
    slots = {} if optimizer is None else optimizer.state_dict()
    return weights_of(model, optimizer) | archive.prefixed(OPTIMIZER, slots)


def set_state(model: Module, optimizer: Optimizer | None, arrays: Mapping[str, Any]) -> None:
    """The inverse of `state_of`."""
    set_weights(model, optimizer, arrays)
    if optimizer is not None:
        optimizer.load_state_dict(archive.section(arrays, OPTIMIZER))


def weights_of(model: Module, optimizer: Optimizer | None) -> Arrays:
    """What has been learned: the model's state, and the optimizer's parameters outside it."""
    outside = {} if optimizer is None else snapshot(_outside(model, optimizer))
    return model.state_dict() | archive.prefixed(OUTSIDE, outside)


def set_weights(model: Module, optimizer: Optimizer | None, arrays: Mapping[str, Any]) -> None:
    """The inverse of `weights_of`."""
    model.load_state_dict({k: a for k, a in arrays.items() if not k.startswith(RESERVED)})
    if optimizer is not None:
        restore(_outside(model, optimizer), archive.section(arrays, OUTSIDE))


def _outside(model: Module, optimizer: Optimizer) -> dict[str, Value]:
    """What the optimizer trains beside the model, such as a loss's own scale, by position."""
    inside = set(model.parameters())
    return {str(i): p for i, p in enumerate(optimizer.params) if p not in inside}


def notes_on(model: Module, optimizer: Optimizer | None) -> dict[str, str]:
    """What a file holds besides numbers."""
    notes = {"columns": json.dumps(trained_columns(model))}
    return notes if optimizer is None else notes | {"optimized": optimized(model, optimizer)}


def optimized(model: Module, optimizer: Optimizer) -> str:
    """Which parameter each of the optimizer's slots belongs to: it knows them by position only."""
    names = {parameter: name for name, parameter in model.named_parameters()}
    return json.dumps([names.get(parameter) for parameter in optimizer.params])


def check_kinds(model: Any, optimizer: Any = None) -> None:
    if not isinstance(model, Module):
        raise TypeError(
            f"model must be an nn.Module, not {type(model).__name__}. Check the order of the "
            "arguments, or subclass nn.Module and keep the parameters in attributes."
        )
    if not (optimizer is None or isinstance(optimizer, Optimizer)):
        raise TypeError(
            f"optimizer must be like optim.Adam(model.parameters()), not {optimizer!r}."
        )
