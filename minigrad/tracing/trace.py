"""The interpreter that writes a `Program`: it runs a function once, on stand-ins for its arrays.

The trace sits underneath the autodiff: a `Value`'s numbers are tracers, so the forward pass, the
rules of the backward pass and the optimizer's update all land in one list of equations.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import prod
from typing import Any, NoReturn

import numpy as np

from ..arrays import Array, is_on_device, latest, may_hold_nan
from ..core import (
    DATA,
    FLAG,
    Buffer,
    Interpreter,
    Primitive,
    Value,
    current,
    held,
    hold,
    next_birth,
    read,
    skip_unused,
    stop_gradient,
    switched,
)
from ..cores import SMALL_PRODUCT, blas_on_one_core
from ..frames import users_line
from ..ops import arithmetic, indexing, products, shapes
from ..ops.creation import transfer
from .program import Atom, Equation, Loop, Program, Var
from .tracer import (
    NUMBERS,
    SCALARS,
    TraceError,
    Tracer,
    are_bare,
    example_of,
    innermost,
    number,
    refusal,
)

NEEDS_NUMBERS = (
    "{} needs the numbers, but under jit they are not known until the compiled code runs. {}"
)
LOOK_OUTSIDE = "Choose with np.where, or return the value and look at it outside."
MASK = (
    "Indexing with a mask gives a shape that depends on the data, which jit cannot compile. "
    "Use np.where(mask, x, 0) instead."
)
ESCAPED = (
    "This array was made inside a jitted function and kept, or inside a loop or transform within "
    "one. Return it from there instead."
)
CAUGHT = "The function catches an error that depends on the data, which compiled code cannot: {!r}"

CHANGES_ARGUMENT = (
    "This writes in place to an argument, or to a Value's data, and compiled code cannot pass that "
    "on. Write to a copy (`x = x.copy()`) and return it, or assign to `v.data`."
)

_VIEWS = {shapes.reshape, shapes.transpose, shapes.broadcast, indexing.getitem}

Field = tuple[Value, str]  # a Value's DATA or GRAD


class OnGpu(TraceError):
    """The function works on the GPU. That is so while `hold()` is true and `values` stay put."""

    def __init__(self) -> None:
        super().__init__('Only what runs on the CPU can be traced. Call model.to("cpu") first.')
        self.values: list[Value] = []
        self.hold: Callable[[], bool] = bool


class Traced(Tracer):
    """Stands for `variable`. From its `example`, NumPy tells the shapes of what follows.

    If it `is_constant`, it stands for the example itself, and is a tracer only to be written to.
    """

    __slots__ = ("example", "is_constant", "variable")

    def __init__(self, trace: Trace, example: Any, is_constant: bool = False) -> None:
        self.is_constant = is_constant
        is_number = type(example) in NUMBERS
        shape, dtype = ((), NUMBERS[type(example)]) if is_number else (example.shape, example.dtype)
        Tracer.__init__(self, trace, shape, dtype, is_number)
        self.example, self.variable = example, Var(shape, dtype, is_number)

    def __contents__(self) -> None:
        return None

    def __is_plain__(self) -> bool:
        return type(_unwrapped(latest(self))) is np.ndarray

    def __plain__(self, use: str, remedy: str = "") -> Array:
        if type(now := _unwrapped(latest(self))) is np.ndarray:
            return now
        if not self.interpreter.running:
            raise refusal(ESCAPED)
        raise refusal(NEEDS_NUMBERS.format(use, remedy + LOOK_OUTSIDE))

    def __repr__(self) -> str:
        if trace := innermost(Trace):  # good for a message, and for nothing else
            trace.outermost.shown = trace.outermost.shown or users_line() or " "
        return f"<traced {self.variable}>"


class Trace(Interpreter):
    """The primitives that a function applied, and what it read from and wrote to older `Value`s.

    Those `Value`s are left as they are, so a failed trace changes nothing and other threads can
    go on using them. A `nested` trace is of a loop's body, which may use the tracers around it.
    """

    def __init__(self, nested: bool = False) -> None:
        self.inputs: list[Var] = []
        self.equations: list[Equation] = []
        self.reads: dict[Field, Traced] = {}
        self.writes: dict[Field, Array] = {}
        self.needs_grad: dict[Value, bool] = {}  # as each older Value was when first met
        self.failure: TraceError | None = None
        self.shown = ""  # the first line that made text of a tracer
        self.outermost: Trace = innermost(Trace).outermost if nested else self
        self.start, self.running = next_birth(), True
        # Whether the examples are numbers that the function really meets. No loop is run for them.
        self._is_real = not nested
        self._outer_tracers: dict[int, tuple[Var, Tracer]] = {}
        self._loans: dict[tuple[int, str], Traced] = {}  # by a Value's birth and field
        self._constants: dict[int, np.ndarray] = {}

    def __exit__(self, *error: Any) -> None:
        self.running = False
        super().__exit__(*error)
        if self.failure and not error[0]:
            raise self.failure

    def input(self, example: Any) -> Traced:
        if is_on_device(example):
            self.give_up()
        tracer = Traced(self, example)
        self.inputs.append(tracer.variable)
        return tracer

    def wrap(self, array: Array) -> Array:
        """A tracer for a constant, if it is an array."""
        return Traced(self, array, True) if type(array) is np.ndarray and array.shape else array

    def program(self, outputs: Sequence[Array]) -> Program:
        atoms = list(map(self.atom, outputs))  # which may add inputs
        return Program(self.inputs, self.equations, atoms)

    def atom(self, x: Array) -> Atom:
        """What stands for an array or a `Value` in the program."""
        if type(x) is not Traced or x.interpreter is not self or x.successor or x.is_constant:
            x = latest(x)
            x = _unwrapped(self.read(x, DATA) if isinstance(x, Value) else x)
            if type(x) is np.ndarray:
                return self._constant(x)
            if not isinstance(x, Tracer):
                return self.give_up() if is_on_device(x) else x
        if x.interpreter is self:
            return x.variable
        if self.outermost is self or not x.interpreter.running:
            raise refusal(ESCAPED)
        if id(x) not in self._outer_tracers:
            self._outer_tracers[id(x)] = self.input(x.example).variable, x
        return self._outer_tracers[id(x)][0]

    def captured(self) -> list[tuple[Var, Array]]:
        """After a nested trace: each input that the function reached by itself, and what it is."""
        found: list[tuple[Var, Array]] = list(self._outer_tracers.values())
        for (value, name), tracer in self.reads.items():
            source = value if name == DATA else read(value, name)
            found.append((tracer.variable, tracer.variable.example if source is None else source))
        return found

    def apply(self, op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        return self.evaluate(op, args, params) if are_bare(args) else op.record(args, params, self)

    def evaluate(self, op: Primitive, arrays: Any, params: dict[str, Any]) -> Any:
        if op is transfer:
            self.give_up()
        has_tracer = False
        for x in arrays:
            if type(x) is Traced and x.is_constant:
                return self.wrap(self.evaluate(op, list(map(_unwrapped, arrays)), params))
            has_tracer = has_tracer or isinstance(x, Tracer)
        if not has_tracer:
            if any(map(is_on_device, arrays)):
                self.give_up()
            # A user's may read anything, so it runs at every call. A loop may be long.
            if not (op.foreign or isinstance(op, Loop)):
                return _computed(op, arrays, params)
        # `skip_unused` follows most rules, so it stays one step: scalar programs trace much faster.
        if not op.inline or op is skip_unused:
            return self._equation(op, arrays, params)

        args, outer = list(map(self.atom, arrays)), self.equations
        self.equations = parts = list[Equation]()
        try:
            out = latest(op.forward(*arrays, **params))
            if not (parts and type(out) is Traced and out.variable is parts[-1].results[0]):
                out = self._equation(arithmetic.copy, [out], {})
        finally:
            self.equations = outer
        outer.append(Equation(op, args, params, (out.variable,), bool(current().recording), parts))
        return out

    def _equation(self, op: Primitive, arrays: list[Array], params: dict[str, Any]) -> Any:
        args, examples = [], []
        for x in arrays:
            args.append(atom := x if type(x) in SCALARS else self.atom(x))
            examples.append(x.example if type(atom) is Var else x)
        if op in _VIEWS:
            if type(args[0]) is Var and not any(index.shape for index in args[1:]):
                examples[0] = np.asarray(examples[0])
            if op is indexing.getitem and any(type(a) is Var and a.dtype == bool for a in args[1:]):
                raise refusal(MASK)

        example = self._example(op, examples, args, params)
        if type(example) is tuple:
            out: Any = tuple([Traced(self, part) for part in example])
            results = tuple([tracer.variable for tracer in out])
        else:
            out = Traced(self, example)
            results = (out.variable,)
        self.equations.append(Equation(op, args, params, results, bool(current().recording)))
        return out

    def _example(self, op: Primitive, examples: list[Any], args: Any, params: Any) -> Any:
        if isinstance(op, Loop):
            self._is_real = False
            return op.examples(*examples, **params)
        if self._is_real:
            try:
                return _computed(op, examples, params)
            except Exception as error:
                self.failure = self.failure or TraceError(CAUGHT.format(error) + users_line())
                raise
        with np.errstate(all="ignore"):
            with suppress(Exception):  # if the numbers are to blame, the compiled code will say so
                return _computed(op, examples, params)
            return _computed(op, [_harmless(a) if type(a) is Var else a for a in args], params)

    def give_up(self) -> NoReturn:
        """The function works on the GPU. That stands even if it catches the error."""
        self.failure = self.outermost.failure = OnGpu()
        raise self.failure

    def is_older(self, value: Value) -> bool:
        """Whether `value` was there before the trace. If so, note whether it is frozen."""
        if value.birth > self.start:
            return False
        self.needs_grad.setdefault(value, held(value, FLAG))
        return True

    def requires_grad(self, value: Value) -> bool:
        self.is_older(value)
        return super().requires_grad(value)

    def read(self, value: Value, field: str) -> Array:
        if not self.is_older(value):
            return held(value, field)
        key = (value, field)
        if key in self.writes:
            return self.writes[key]
        if key not in self.reads:
            found = peek(value, field) if self.outermost is self else super().read(value, field)
            if found is None:
                found = Var(value.shape, value.dtype).example
            self.reads[key] = self.input(example_of(found))
        return self.reads[key]

    def write(self, value: Value, field: str, array: Array) -> None:
        if self._loans:
            self._loans.pop((value.birth, field), None)
        array = _unwrapped(latest(array))
        if self.is_older(value):
            self.writes[value, field] = array
        else:
            hold(value, field, array)

    def lend(self, value: Value, field: str) -> Array:
        array = self.read(value, field)
        if not array.shape:
            return stop_gradient(array) if array.dtype.char in "fFD" else number(array)
        if (key := (value.birth, field)) not in self._loans:
            self._loans[key] = self._equation(stop_gradient, [array], {})
        return self._loans[key]

    def check_not_overwritten(self, arguments: Sequence[Any]) -> None:
        """Uncompiled, `x += ...` would have changed the caller's array, or a Value's."""
        for array in [*arguments, *self._loans.values()]:
            if isinstance(array, Tracer) and array.successor:
                raise refusal(CHANGES_ARGUMENT, array.successor.line)

    def restore_frozen(self) -> bool:
        """Put each older Value's `requires_grad` back, and say whether any had changed."""
        flipped = {v: flag for v, flag in self.needs_grad.items() if held(v, FLAG) != flag}
        for value, flag in flipped.items():
            hold(value, FLAG, flag)
        return bool(flipped)

    def _constant(self, array: np.ndarray) -> np.ndarray:
        """A snapshot, since the function may refill the array; one for all uses if it does not."""
        known = self._constants.get(id(array))
        if known is None or _fingerprint(known) != _fingerprint(array):
            known = self._constants[id(array)] = array.astype(array.dtype.newbyteorder("="), "C")
        return known


def peek(value: Value, field: str) -> Array:
    """What a field holds now, with no copy. A gradient of None gives zeros."""
    stored = held(value, field)
    if isinstance(stored, Tracer):
        raise refusal(ESCAPED)
    if stored is None:
        return np.zeros(value.shape, value.dtype)[()]
    return stored.array[()] if type(stored) is Buffer else stored


def _unwrapped(x: Array) -> Array:
    return x.example if type(x) is Traced and x.is_constant else x


def _fingerprint(array: np.ndarray) -> tuple[Any, ...]:
    return array.shape, array.dtype, array.tobytes()


def _harmless(var: Var) -> Any:
    """An example that is in range as an index, true as a check, and regular as a matrix."""
    if var.is_number:
        return var.dtype.type(1).item()
    if var.dtype.kind in "fc" and var.ndim > 1 and var.shape[-1] == var.shape[-2]:
        return np.broadcast_to(np.eye(var.shape[-1], dtype=var.dtype), var.shape)
    return np.full(var.shape, var.dtype.kind in "fcb", var.dtype)[()]


def _computed(op: Primitive, arrays: list[Any], params: dict[str, Any]) -> Array:
    if op is products.matmul:
        a, b = map(np.asarray, arrays)
        if a.size * b.size > SMALL_PRODUCT * prod(a.shape[-1:]):
            with blas_on_one_core():
                return op.forward(a, b)
    if op is skip_unused and not may_hold_nan(arrays[0]) and arrays[0].shape == np.shape(arrays[1]):
        return arrays[0]  # it follows most rules, and a copy of each share would be dear
    if not op.foreign:
        return op.forward(*arrays, **params)
    with switched(interpreter=None):  # a user's may itself use Values, or call a jitted function
        return op.forward(*arrays, **params)
