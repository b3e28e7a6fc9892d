"""`Module`, the base of every layer and model, and `Sequential`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from textwrap import indent
from typing import Any, ClassVar, Self

import numpy as np

from ..arrays import (
    ArrayLike,
    as_array,
    device_name,
    devices_in_use,
    is_on_device,
    is_sparse,
    moved,
)
from ..core import DATA, GRAD, MODE, Mode, State, Value, current, read, write
from ..habits import advise
from . import copies
from .assignment import WATCHED, check_has_effect, check_replacement
from .columns import check_columns, trained_columns
from .draws import drawn_numbers, redrawn
from .evaluation import TrainingFlag, keep_flag
from .layouts import in_our_layout
from .members import Member, Model, is_numbers, members, replace
from .results import CONSTRUCTORS, check_results, is_result, noting_results
from .settings import flag, float_type
from .snapshots import MARK, arrays_of, put_arrays, restore, snapshot

_ARRAYS = (np.ndarray, Value)  # quicker to rule out than to ask whether they are data frames
GAVE_A_TUPLE = (
    "{} gave a tuple, such as (outputs, state). To hand on its first part, follow it with "
    "`lambda pair: pair[0]` in the Sequential."
)


class Module(Model):
    """A function with parameters. A subclass sets attributes in `__init__` and defines `forward`.

    `Value`s and other modules are found in attributes, and in whatever those hold.
    """

    training = TrainingFlag(True)
    _input_dtype: str | None = None  # set by `astype`
    # A layer's settings, each with the function of (name, setting) that checks and converts it.
    _checked: ClassVar[Mapping[str, Callable[[str, Any], Any]]] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        keep_flag(cls)
        for name in CONSTRUCTORS:
            if name in vars(cls):
                setattr(cls, name, noting_results(vars(cls)[name]))

    def __setattr__(self, name: str, new: Any) -> None:
        if name == "training":
            keep_flag(type(self))  # a dataclass sets its defaults after `__init_subclass__`
            if new != self.training:
                Module.train(self, bool(new))
        elif name in self._checked:
            new = self._checked[name](name, new)
        elif name in WATCHED:
            check_has_effect(self, name, new)
        if isinstance(old := self.__dict__.get(name), Value) and not current().scope:
            check_replacement(self, name, old, new)
        object.__setattr__(self, name, new)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module computes. The docstring of its class gives the shapes."""
        raise NotImplementedError(f"{type(self).__name__} must define forward().")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) not in _ARRAYS and hasattr(type(args[0]), "columns"):
            check_columns(args[0], trained_columns(self).get("X"), "The input")
        if self._input_dtype:
            args = _floats_as(self._input_dtype, args)
            kwargs = {name: _floats_as(self._input_dtype, x) for name, x in kwargs.items()}
        mode = current()
        token = MODE.set(
            Mode(mode.recording, mode.interpreter, (*mode.scope, self), mode.transformed)
        )
        try:
            return self.forward(*args, **kwargs)
        except (AttributeError, TypeError, ValueError) as error:
            advise(error)
            raise
        finally:
            MODE.reset(token)

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, named "", and every module within it, each once, as (path, module)."""
        return [(m.path, m.item) for m in members(self) if isinstance(m.item, Module)]

    def named_parameters(self) -> list[tuple[str, Value]]:
        """Every parameter, frozen or not, each once, as pairs like ("layers.0.weight", value)."""
        return [(name, v) for name, v in named_leaves(self).items() if not isinstance(v, State)]

    def parameters(self) -> list[Value]:
        """The values of `named_parameters()`, in the same order."""
        return [value for _, value in self.named_parameters()]

    def zero_grad(self) -> None:
        """Set every parameter's gradient to zero."""
        for parameter in self.parameters():
            write(parameter, GRAD, None)

    def freeze(self) -> Self:
        """Stop every parameter from training. To stop running statistics too, call `eval()`."""
        for parameter in self.parameters():
            parameter.requires_grad = False
        return self

    def unfreeze(self) -> Self:
        """Let every parameter that holds floats train."""
        for parameter in self.parameters():
            parameter.requires_grad = parameter.dtype.kind in "fc"
        return self

    def train(self, mode: bool = True) -> Self:
        """Switch on dropout, noise and batch statistics, here and in every module within."""
        mode = flag("mode", mode)
        for _, module in self.named_modules():
            object.__setattr__(module, "training", mode)
        return self

    def eval(self) -> Self:
        """The same as `train(False)`."""
        return self.train(False)

    def to(self, device: str) -> Self:
        """Move the parameters and other leaves to "cpu" or "cuda", in place. Optimizers follow."""
        device = device_name(device)
        named_leaves(self)  # for its complaints
        held = [m.item for m in members(self) if isinstance(m.item, Value)]
        leaving = [value for value in held if value.op is None and value.device != device]
        fields = [(value, name) for value in leaving for name in (DATA, GRAD)]
        # All copies first, so that a GPU which is missing or full changes nothing.
        there = [None if (x := read(*field)) is None else moved(x, device) for field in fields]
        for field, copy in zip(fields, there):
            write(*field, copy)
        return self

    def astype(self, dtype: Any) -> Self:
        """Convert all the floats that it holds to "float32" or "float64", in place.

        From then on it converts the arrays of floats that it is called on, too. Optimizers follow.
        """
        dtype, held = float_type(dtype), members(self)
        _leaves(held)  # for its complaints
        for member in held:
            item = member.item
            if isinstance(item, Module):
                vars(item)["_input_dtype"] = dtype.name
            elif (is_numbers(item) or is_sparse(item)) and (
                new := _floats_as(dtype, item)
            ) is not item:
                replace(member.holder, member.key, new)
            elif isinstance(item, Value) and item.op is None:
                for field in (DATA, GRAD):
                    if (array := read(item, field)) is not None:
                        write(item, field, _floats_as(dtype, array))
        return self

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy of every parameter, `State` and plain array, by name, on the CPU."""
        held = members(self)
        return snapshot(_leaves(held)) | arrays_of(held)

    def load_state_dict(
        self, state: Mapping[str, Any], strict: bool = True, layout: str | None = None
    ) -> None:
        """Copy in what `state_dict()` gave. A wrong name or shape raises and changes nothing.

        Unless `strict`, names that only one side has are passed over. With `layout="torch"`, the
        state has PyTorch's names and order of axes.
        """
        held = members(self)
        leaves, state = _leaves(held), in_our_layout(state, held, layout)
        marked = [name for name in state if str(name).endswith(MARK)]
        arrays = {name.removesuffix(MARK): as_array(state.pop(name)) for name in marked}
        if not flag("strict", strict):
            if shared := [name for name in leaves if name in state]:  # else, refuse as ever
                leaves, state = {k: leaves[k] for k in shared}, {k: state[k] for k in shared}
        elif not any(m.path in state for m in held if not m.direct):
            # An older file holds direct members only.
            leaves = {m.path: m.item for m in held if m.direct and m.path in leaves}
        draws, drawn = redrawn(held, arrays), drawn_numbers(held)
        arrays = {path: array for path, array in arrays.items() if path not in drawn}
        restore(leaves, state)
        for draw in draws:
            replace(*draw)
        put_arrays(members(self) if draws else held, arrays)

    def describe(self) -> str:
        """The settings that `repr` shows after the class's name."""
        return ""

    def __repr__(self) -> str:
        return _outline(self, {id(self)})

    __getstate__, __setstate__ = copies.get_state, copies.set_state
    __deepcopy__ = copies.deep_copy


class Sequential(Module):
    """Modules or plain functions, each applied to the result of the one before.

    They are kept in `layers`. `model[i]` is one of them, and `model[i:j]` shares its parameters.
    """

    _unnamed_in_torch = "layers"

    def __init__(self, *modules: Callable[[Any], Any]) -> None:
        for module in modules:
            if not callable(module) or isinstance(module, type):
                raise TypeError(
                    f"Sequential takes modules and functions, not {module!r}. "
                    "Write Sequential(Layer(2, 3), mg.relu, Flatten()) or Sequential(*layers)."
                )
        self.layers = list(modules)

    def forward(self, x: Any) -> Any:
        for position, layer in enumerate(self.layers):
            try:
                x = layer(x)
            except (TypeError, ValueError) as error:
                if position and type(x) is tuple:
                    error.add_note(GAVE_A_TUPLE.format(name_of(self.layers[position - 1])))
                raise
        return x

    def _first_layer(self) -> Any:
        return next(iter(self.layers), None)

    def __len__(self) -> int:
        return len(self.layers)

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __repr__(self) -> str:
        lines = [f"{i}: {name_of(layer)}\n" for i, layer in enumerate(self.layers)]
        return f"{type(self).__name__}(\n{indent(''.join(lines), '  ')})"


def named_leaves(module: Module) -> dict[str, Value]:
    """Its parameters and `State`s, by name."""
    return _leaves(members(module))


def input_device(model: Any) -> str:
    """Where a model wants its input: with its first parameter, or failing that its first State."""
    leaves = named_leaves(model).values() if devices_in_use() and isinstance(model, Module) else ()
    return next((v.device for v in sorted(leaves, key=lambda v: isinstance(v, State))), "cpu")


def name_of(function: Any) -> str:
    """A function's name, or a module's `repr`."""
    return getattr(function, "__name__", None) or repr(function)


def _floats_as(dtype: Any, x: Any) -> Any:
    """`x` with its floats converted. A list or a dict may be a cache, so it is left as it is."""
    if type(x) is tuple:
        return tuple(_floats_as(dtype, part) for part in x)
    is_array = isinstance(x, ArrayLike | np.generic) or type(x) is np.ndarray or is_on_device(x)
    if not (is_array or is_sparse(x)) or x.dtype.kind not in "fc":
        return x
    dtype = np.result_type(dtype, np.complex64) if x.dtype.kind == "c" else dtype
    return x if x.dtype == dtype else x.astype(dtype)


def _leaves(held: list[Member]) -> dict[str, Value]:
    """Parameters and states. A result that `forward` kept for later is neither."""
    leaves: dict[str, Value] = {}
    results = []
    for member in held:
        if not isinstance(member.item, Value):
            continue
        if is_result(member):
            results.append(member)
        elif leaves.setdefault(member.path, member.item) is not member.item:
            raise ValueError(f"Two parameters are both named {member.path}. Rename a key.")
    check_results(results, leaves.values())
    return leaves


def _outline(module: Module, enclosing: set[int]) -> str:
    lines = []
    for member in members(module, enter=lambda _: False):
        name, child = member.path, member.item
        if member.direct and isinstance(child, Module) and id(child) not in enclosing:
            own_repr = type(child).__repr__ is not Module.__repr__
            text = repr(child) if own_repr else _outline(child, enclosing | {id(child)})
            lines.append(f"{name}: {text}\n")
    children = "\n" + indent("".join(lines), "  ") if lines else ""
    return f"{type(module).__name__}({module.describe()}{children})"
