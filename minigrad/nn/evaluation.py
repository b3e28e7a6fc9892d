"""A module's `training`, and the evaluation mode that prediction, export and plots hold a while.

Evaluation changes no module: like `no_grad`, it is a setting of the running thread.
"""

from contextvars import ContextVar
from typing import Any

from ..core import MODE, Mode, current

# During an evaluation, the modes of the modules that were set or built in it, by id. Those that
# were built have None, and go by their own.
_exceptions: ContextVar[dict[int, bool | None] | None] = ContextVar("evaluation", default=None)


class evaluating:
    """Within `with evaluating():`, every module is in evaluation mode and no graph is recorded."""

    def __enter__(self) -> None:
        mode = current()
        unrecorded = Mode(False, mode.interpreter, mode.scope, mode.transformed)
        self._tokens = MODE.set(unrecorded), _exceptions.set({})

    def __exit__(self, *error: Any) -> None:
        MODE.reset(self._tokens[0])
        _exceptions.reset(self._tokens[1])


class TrainingFlag:
    """`Module.training`. What `forward` sets during an evaluation lasts only as long as that."""

    evaluation = _exceptions.get  # for the guards of `jit`: None unless one is running

    def __init__(self, default: bool) -> None:
        self.default = default

    def __get__(self, module: Any, kind: Any = None) -> bool:
        if module is None:
            return self.default
        if (modes := _exceptions.get()) is None or (mode := modes.get(id(module), False)) is None:
            return module.__dict__.get("training", self.default)
        return mode

    def __set__(self, module: Any, training: bool) -> None:
        if (modes := _exceptions.get()) is None or modes.get(id(module), False) is None:
            module.__dict__["training"] = training
        else:
            modes[id(module)] = training

    def __delete__(self, module: Any) -> None:
        del module.__dict__["training"]


def note_built(module: Any) -> None:
    """A module that `forward` builds starts in training mode, as it does after `eval()`."""
    if (modes := _exceptions.get()) is not None:
        modes[id(module)] = None
