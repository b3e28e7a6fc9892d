"""A module's `training`, and the evaluation mode that prediction, export and plots hold a while.

Evaluation changes no module: like `no_grad`, it is a setting of the running thread. But a `forward`
may hand work to other threads, which inherit no setting. So the model's parts are in evaluation
mode there too, except in a thread that is plainly about its own business: the main one, one in
`fit`, and one that has called the whole model itself.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from inspect import getattr_static
from threading import get_ident, main_thread
from typing import Any, ClassVar

from ..core import MODE, Mode, current
from .members import Model, members

PROPERTY = (
    "{}.training is a property, which predict could not switch off. Give it another name, or "
    "override train(). For dropout that is always on, call its train() in forward."
)

_evaluation: ContextVar["evaluating | None"] = ContextVar("evaluation", default=None)
_independent = ContextVar("independent", default=False)


class evaluating:
    """Within `with evaluating(model):`, every module is in evaluation mode, and nothing records."""

    def __init__(self, model: Any) -> None:
        self.model = model
        # By id, each module that was set or built meanwhile, and its mode. None stands for its own.
        self.modes: dict[int, tuple[Any, bool | None]] = {}

    def __enter__(self) -> None:
        mode = current()
        unrecorded = Mode(False, mode.interpreter, mode.scope, mode.transformed)
        self._tokens = MODE.set(unrecorded), _evaluation.set(self)
        TrainingFlag.running.append(self)

    def __exit__(self, *error: Any) -> None:
        TrainingFlag.running.remove(self)
        MODE.reset(self._tokens[0])
        _evaluation.reset(self._tokens[1])

    @cached_property
    def parts(self) -> set[int]:
        """The ids of the model's modules. Only other threads ask, so most calls save the search."""
        return {id(member.item) for member in members(self.model) if isinstance(member.item, Model)}


@contextmanager
def independent() -> Iterator[None]:
    """For a thread that trains, and so works for no evaluation in another."""
    token = _independent.set(True)
    try:
        yield
    finally:
        _independent.reset(token)


class TrainingFlag:
    """`Module.training`. What `forward` sets during an evaluation lasts only as long as that.

    The guards of `jit` ask `evaluation`, `running` and `served` too.
    """

    evaluation = _evaluation.get  # this thread's, or None
    running: ClassVar[list[evaluating]] = []  # those of all threads

    def __init__(self, default: bool) -> None:
        self.default = default

    def __get__(self, module: Any, kind: Any = None) -> bool:
        if module is None:
            return self.default
        evaluation = _evaluation.get()
        if not evaluation and self.running:
            called = [*map(id, current().scope)]
            served = self._elsewhere([id(module)])
            evaluation = next((each for each in served if id(each.model) not in called), None)
        mode = evaluation.modes.get(id(module), (module, False))[1] if evaluation else None
        return module.__dict__.get("training", self.default) if mode is None else mode

    def __set__(self, module: Any, training: bool) -> None:
        evaluation = _evaluation.get()
        if evaluation and evaluation.modes.get(id(module), (module, False))[1] is not None:
            evaluation.modes[id(module)] = module, training
        else:
            module.__dict__["training"] = training

    def __delete__(self, module: Any) -> None:
        del module.__dict__["training"]

    def served(self, modules: Iterable[int]) -> frozenset[int]:
        """The models that hold any of these, and that this thread may be working for. All by id."""
        return frozenset([id(each.model) for each in self._elsewhere(modules)])

    def _elsewhere(self, modules: Iterable[int]) -> list[evaluating]:
        if _independent.get() or get_ident() == main_thread().ident:
            return []
        return [each for each in self.running.copy() if not each.parts.isdisjoint(modules)]


def keep_flag(kind: Any) -> None:
    """Put the flag back in a class that has hidden it, with a default or a dataclass's slot."""
    declared = getattr_static(kind, "training")
    if isinstance(declared, property):
        raise TypeError(PROPERTY.format(kind.__name__))
    if isinstance(declared, int) or hasattr(declared, "__objclass__"):
        kind.training = TrainingFlag(bool(declared))


def note_built(module: Any) -> None:
    """A module that `forward` builds starts in training mode, as it does after `eval()`."""
    if evaluation := _evaluation.get():
        evaluation.modes[id(module)] = module, None
