"""Stage 1: run the function once on stand-ins for arrays, and list the primitives that it applies.

The trace sits underneath the autodiff: a `Value`'s numbers are tracers, so the forward pass, the
rules of the backward pass and the optimizer's update all land in one list.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from ..cores import SMALL_PRODUCT, blas_on_one_core
from ..devices import is_cupy
from ..mode import switched
from ..ops import arithmetic, cuda, indexing, logic, products, shapes
from ..storage import Array, Buffer
from ..value import Primitive, Value, next_birth
from .errors import TraceError, refusal, users_line
from .tracer import IN_PLACE, Tracer, number

MASK = (
    "Indexing with a mask gives a shape that depends on the data, which jit cannot compile. "
    "Use np.where(mask, x, 0) instead."
)
ESCAPED = "This array was made inside a jitted function and kept. Return it from there instead."
CAUGHT = "The function catches an error that depends on the data, which compiled code cannot: {!r}"

HOLLOW_ABOVE = 512  # elements: the tape keeps no example that is larger

_VIEWS = (shapes.reshape, shapes.transpose, shapes.broadcast, indexing.getitem)

Field = tuple[Value, str]  # a Value's "_data" or "_grad"


class OnGpu(TraceError):
    """The function works on the GPU. That is so while `hold()` is true and `values` stay put."""

    def __init__(self) -> None:
        super().__init__('Only what runs on the CPU can be traced. Call model.to("cpu") first.')
        self.values: list[Value] = []
        self.hold: Callable[[], bool] = bool


class Trace:
    """The primitives that a function applied, and what it read from and wrote to older `Value`s.

    Those `Value`s are left as they are, so a failed trace changes nothing and other threads can
    go on using them.
    """

    def __init__(self) -> None:
        self.tape: list[Tracer] = []
        self.reads: dict[Field, Tracer] = {}
        self.writes: dict[Field, Array] = {}
        self.needs_grad: dict[Value, bool] = {}  # as each older Value was when first met
        self.made: WeakValueDictionary[int, Value] = WeakValueDictionary()  # the newer leaves
        self.failure: TraceError | None = None
        self.shown = ""  # the first line that made text of a tracer
        self._start = next_birth()
        self._loans: dict[Field, Tracer] = {}
        self._constants: dict[int, np.ndarray] = {}

    def input(self, example: Any) -> Tracer:
        if is_cupy(example):
            self.give_up()
        self.tape.append(tracer := Tracer(self.tape, example, None, (), None))
        return tracer

    def apply(self, op: Primitive, args: list[Any], params: dict[str, Any]) -> Array:
        examples, kept, traced = args.copy(), args.copy(), False
        for position, arg in enumerate(args):
            if type(arg) is Tracer:
                if arg.tape is not self.tape or arg.overwritten or arg.base is not None:
                    self.check_usable(arg)
                examples[position], kept[position], traced = arg.example, arg.record, True
            elif is_cupy(arg):
                self.give_up()
        if op is cuda.transfer:
            self.give_up()
        if not (traced or op.foreign):  # a user's may read anything, so it runs at every call
            return _untraced(op, args, params)
        # `skip_unused` follows most rules, so it stays one step: scalar programs trace much faster.
        if op.inline and op is not logic.skip_unused:
            return op.forward(*args, **params)
        if op is indexing.getitem and any(type(a) is Tracer and a.dtype == bool for a in args[1:]):
            raise refusal(MASK)

        is_view = op in _VIEWS and type(args[0]) is Tracer and not any(i.shape for i in args[1:])
        if is_view:
            examples[0] = np.asarray(examples[0])
        try:
            example = _untraced(op, examples, params)
        except Exception as error:
            self.failure = self.failure or TraceError(CAUGHT.format(error) + users_line())
            raise
        kept = [self._constant(arg) if type(arg) is np.ndarray else arg for arg in kept]
        tracer = self._noted(Tracer(self.tape, example, op, kept, params))
        if is_view and tracer.shape:
            tracer.base = args[0].root
        return tracer

    def give_up(self) -> NoReturn:
        """The function works on the GPU. That stands even if it catches the error."""
        self.failure = OnGpu()
        raise self.failure

    def _noted(self, tracer: Tracer) -> Tracer:
        large = tracer.shape and tracer.example.size > HOLLOW_ABOVE
        self.tape.append(tracer.hollow() if large else tracer)
        return tracer

    def check_usable(self, tracer: Tracer) -> None:
        if tracer.tape is not self.tape:
            raise refusal(ESCAPED)
        if tracer.root.overwritten:
            raise refusal(IN_PLACE, tracer.root.overwritten)

    def is_older(self, value: Value) -> bool:
        """Whether `value` was there before the trace. If so, note whether it is frozen."""
        if value._birth > self._start:
            if value._op is None:
                self.made[value._birth] = value
            return False
        self.needs_grad.setdefault(value, value._needs_grad)
        return True

    def read(self, owner: Value, name: str) -> Array:
        if not self.is_older(owner):
            return getattr(owner, name)
        field = (owner, name)
        if field in self.writes:
            return self.writes[field]
        if field not in self.reads:
            self.reads[field] = self.input(contents(owner, name))
        return self.reads[field]

    def write(self, owner: Value, name: str, array: Array) -> None:
        if self._loans:
            self._loans.pop((owner, name), None)
        if self.is_older(owner):
            self.writes[owner, name] = array
        else:
            setattr(owner, name, array)

    def lend(self, owner: Value, name: str) -> Array:
        array = self.read(owner, name)
        if not array.shape:
            return array if array.dtype == np.float32 else number(array)
        if (owner, name) not in self._loans:
            example, source = (
                (array.example, array.record) if type(array) is Tracer else (array, array)
            )
            self._loans[owner, name] = self._noted(
                Tracer(self.tape, example, arithmetic.copy, [source], {})
            )
        loan = self._loans[owner, name]
        self.check_usable(loan)
        return loan

    def check_not_overwritten(self, arguments: list[Any]) -> None:
        """Uncompiled, `x += ...` would have changed the caller's array, or a Value's."""
        for array in [*arguments, *self._loans.values()]:
            if type(array) is Tracer:
                self.check_usable(array)

    def restore_frozen(self) -> bool:
        """Put each older Value's `requires_grad` back, and say whether any had changed."""
        flipped = [value for value, flag in self.needs_grad.items() if value._needs_grad != flag]
        for value in flipped:
            value._needs_grad = not value._needs_grad
        return bool(flipped)

    def _constant(self, array: np.ndarray) -> np.ndarray:
        """A snapshot, since the function may refill the array; one for all uses if it does not."""
        known = self._constants.get(id(array))
        if known is None or _fingerprint(known) != _fingerprint(array):
            known = self._constants[id(array)] = array.astype(array.dtype.newbyteorder("="), "C")
        return known


def contents(owner: Value, name: str) -> Array:
    """What a field holds now, with no copy."""
    held = getattr(owner, name)
    if type(held) is Tracer:
        raise refusal(ESCAPED)
    if held is None:
        return np.zeros(owner.shape, owner.dtype)[()]
    return held.array[()] if type(held) is Buffer else held


def _fingerprint(array: np.ndarray) -> tuple[Any, ...]:
    return array.shape, array.dtype, array.tobytes()


def _untraced(op: Primitive, arrays: list[Any], params: dict[str, Any]) -> Array:
    if op is products.matmul:
        a, b = map(np.asarray, arrays)
        if a.size * b.size > SMALL_PRODUCT * prod(a.shape[-1:]):
            with blas_on_one_core():
                return op.forward(a, b)
    if not op.foreign:
        return op.forward(*arrays, **params)
    with switched(trace=None):  # a user's function may itself use Values, or call a jitted one
        return op.forward(*arrays, **params)
