"""Evaluation mode for a while, which prediction, export and plots all need."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

from ..recording import no_grad
from .members import Model, modules_in

# For each module under evaluation, by id: how many callers that is, and its mode before the first.
_evaluated: dict[int, tuple[int, bool]] = {}
_lock = Lock()


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Evaluation mode and no graph. Of several threads, the last to leave restores the mode.

    `model` is a module, or a plain function, which has no mode.
    """
    modules = modules_in(model) if isinstance(model, Model) else []
    with _lock:
        for module in modules:
            callers, before = _evaluated.get(id(module), (0, module.training))
            _evaluated[id(module)] = callers + 1, before
            vars(module)["training"] = False  # its own mode alone, unlike an assignment
    try:
        with no_grad():
            yield
    finally:
        with _lock:
            for module in modules:
                callers, before = _evaluated.pop(id(module))
                if callers > 1:
                    _evaluated[id(module)] = callers - 1, before
                else:
                    vars(module)["training"] = before
