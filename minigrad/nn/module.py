"""`Module`, the base of every layer and model, and `Sequential`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from textwrap import indent
from typing import Any, Self

import numpy as np

from ..devices import gpu_in_use, known, moved
from ..mode import MODE, Mode, current
from ..storage import read, write
from ..value import State, Value
from .settings import flag
from .snapshots import restore, snapshot

UNORDERED = "{} is a set, whose order changes from run to run. Keep its members in a list or dict."
NEVER_TRAINS = (
    "{} was computed from a Value that the module does not hold, so it would never train. {}"
)


class Module:
    """A function with parameters. A subclass sets attributes in `__init__` and defines `forward`.

    `Value`s and other modules are found in attributes, and in lists, tuples and dicts within them.
    """

    training = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module computes. The docstring of its class gives the shapes."""
        raise NotImplementedError(f"{type(self).__name__} must define forward().")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        mode = current()
        token = MODE.set(Mode(mode.recording, mode.trace, mode.watch, (*mode.scope, self)))
        try:
            return self.forward(*args, **kwargs)
        finally:
            MODE.reset(token)

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, named "", and every module within it, each once, as (path, module)."""
        return [(name, item) for name, item in _members(self) if isinstance(item, Module)]

    def named_parameters(self) -> list[tuple[str, Value]]:
        """Every parameter, frozen or not, each once, as pairs like ("layers.0.weight", value)."""
        return [(name, v) for name, v in self._leaves().items() if not isinstance(v, State)]

    def parameters(self) -> list[Value]:
        """The values of `named_parameters()`, in the same order."""
        return [value for _, value in self.named_parameters()]

    def zero_grad(self) -> None:
        """Set every parameter's gradient to zero."""
        for parameter in self.parameters():
            write(parameter, "_grad", None)

    def train(self, mode: bool = True) -> Self:
        """Switch on dropout, noise and batch statistics, here and in every module within."""
        mode = flag("mode", mode)
        for _, module in self.named_modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """The same as `train(False)`."""
        return self.train(False)

    def to(self, device: str) -> Self:
        """Move the parameters and other leaves to "cpu" or "cuda", in place. Optimizers follow."""
        device = known(device)
        self._leaves()  # for its complaints
        held = [item for _, item in _members(self) if isinstance(item, Value)]
        leaving = [value for value in held if value.op is None and value.device != device]
        fields = [(value, name) for value in leaving for name in ("_data", "_grad")]
        # All copies first, so that a GPU which is missing or full changes nothing.
        copies = [None if (x := read(*field)) is None else moved(x, device) for field in fields]
        for field, copy in zip(fields, copies):
            write(*field, copy)
        return self

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy of the numbers of every parameter and `State`, by name, on the CPU."""
        return snapshot(self._leaves())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Copy in what `state_dict()` gave. A wrong name or shape raises and changes nothing."""
        restore(self._leaves(), state)

    def describe(self) -> str:
        """The settings that `repr` shows after the class's name."""
        return ""

    def __repr__(self) -> str:
        return _outline(self, {id(self)})

    def _leaves(self) -> dict[str, Value]:
        """Parameters and states. A result that `forward` kept for later is neither."""
        members = list(_members(self))
        values = [(name, item) for name, item in members if isinstance(item, Value)]
        paths = {id(item): name for name, item in members if isinstance(item, Module)}
        leaves: dict[str, Value] = {}
        for name, value in values:
            if not _is_kept(value, name, paths) and leaves.setdefault(name, value) is not value:
                raise ValueError(f"Two parameters are both named {name}. Rename a key.")
        for name, value in values:
            if value._op and not value._scope and _ancestors(value).isdisjoint(leaves.values()):
                raise ValueError(NEVER_TRAINS.format(name, how_to_make_a_leaf(value)))
        return leaves


class Sequential(Module):
    """Modules or plain functions, each applied to the result of the one before.

    They are kept in `layers`. `model[i]` is one of them, and `model[i:j]` shares its parameters.
    """

    def __init__(self, *modules: Callable[[Any], Any]) -> None:
        for module in modules:
            if not callable(module) or isinstance(module, type):
                raise TypeError(
                    f"Sequential takes modules and functions, not {module!r}. "
                    "Write Sequential(Layer(2, 3), mg.relu, Flatten()) or Sequential(*layers)."
                )
        self.layers = list(modules)

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def __len__(self) -> int:
        return len(self.layers)

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __repr__(self) -> str:
        lines = [f"{i}: {name_of(layer)}\n" for i, layer in enumerate(self.layers)]
        return f"{type(self).__name__}(\n{indent(''.join(lines), '  ')})"


def input_device(model: Any) -> str:
    """Where a model wants its input: with its first parameter, or failing that its first State."""
    leaves = model._leaves().values() if gpu_in_use() and isinstance(model, Module) else ()
    return next((v.device for v in sorted(leaves, key=lambda v: isinstance(v, State))), "cpu")


def how_to_make_a_leaf(value: Value) -> str:
    if value.op == "to":
        return 'Move the array first, as in Value(cupy.asarray(array)), or call model.to("cuda").'
    return "Do the arithmetic first: Value(0.1 * array), not 0.1 * Value(array)."


def name_of(function: Any) -> str:
    """A function's name, or a module's `repr`."""
    return getattr(function, "__name__", None) or repr(function)


def _members(root: Module, *, deep: bool = True) -> Iterator[tuple[str, Any]]:
    """`root` and every module and value that it holds, each once, in the order they were set."""
    seen = set()
    waiting: list[tuple[str, Any]] = [("", root)]
    while waiting:
        path, item = waiting.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, Module | Value):
            yield path, item
        if isinstance(item, Module) and (deep or item is root):
            item = vars(item)
        if isinstance(item, dict | list | tuple):
            parts = item.items() if isinstance(item, dict) else enumerate(item)
            prefix = f"{path}." if path else ""
            waiting += reversed([(f"{prefix}{k}", v) for k, v in parts if isinstance(v, _HOLDERS)])
        elif isinstance(item, set | frozenset) and any(isinstance(v, Module | Value) for v in item):
            raise TypeError(UNORDERED.format(path))


_HOLDERS = (Module, Value, dict, list, tuple, set, frozenset)


def _is_kept(value: Value, name: str, paths: dict[int, str]) -> bool:
    """Whether this is a result, with a graph or made in the `forward` of a module that holds it."""
    if value._op or value._needs_grad or isinstance(value, State):
        return bool(value._op)
    makers = [paths[id(m)] for m in getattr(value, "_scope", ()) if id(m) in paths]
    return any(not path or name.startswith(f"{path}.") for path in makers)


def _ancestors(value: Value) -> set[Value]:
    found: set[Value] = set()
    waiting = [value]
    while waiting:
        parents = set(waiting.pop().parents) - found
        found |= parents
        waiting += parents
    return found


def _outline(module: Module, enclosing: set[int]) -> str:
    lines = []
    for name, child in _members(module, deep=False):
        if isinstance(child, Module) and id(child) not in enclosing:
            own_repr = type(child).__repr__ is not Module.__repr__
            text = repr(child) if own_repr else _outline(child, enclosing | {id(child)})
            lines.append(f"{name}: {text}\n")
    children = "\n" + indent("".join(lines), "  ") if lines else ""
    return f"{type(module).__name__}({module.describe()}{children})"
