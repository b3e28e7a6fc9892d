"""Stage 1: run the function once on stand-ins for arrays, and list the primitives that it applies.

The trace sits underneath the autodiff: a `Value`'s numbers are tracers, so the forward pass, the
rules of the backward pass and the optimizer's update all land in one list.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ..dispatch import FUNCTIONS, ArrayLike
from ..mode import switched
from ..ops import arithmetic, indexing, logic, shapes
from ..storage import Array, Buffer
from ..value import Primitive, Value, next_birth
from .errors import TraceError, refusal

NEEDS_NUMBERS = (
    "{} needs the numbers, but under jit they are not known until the compiled code runs. "
    "Choose with np.where, index with np.take, or return the value and look at it outside."
)
MASK = (
    "Indexing with a mask gives a shape that depends on the data, which jit cannot compile. "
    "Use np.where(mask, x, 0) instead."
)
IN_PLACE = (
    "Under jit, an array that others can see cannot be changed in place. "
    "Write `x = x + ...` or `x = x.at[i].set(...)`, and assign to `v.data` to change a Value."
)
ESCAPED = "This array was made inside a jitted function and kept. Return it from there instead."

# A Python number, which unlike a NumPy scalar does not widen float32.
number = Primitive(lambda x: x.item(), name="number")
_VIEWS = (shapes.reshape, shapes.transpose, shapes.broadcast, indexing.getitem)
_NUMBERS = {float: np.dtype(float), int: np.dtype(int), bool: np.dtype(bool)}


def _in_place(function: np.ufunc) -> Callable[[Any, Any], Any]:
    """`x += y` gives a new tracer. That is only right if nobody looks at the old one again."""

    def method(self: Tracer, other: Any) -> Any:
        result = FUNCTIONS[function](self, other)
        if not self.shape:
            return result
        if isinstance(result, Value):
            raise refusal(IN_PLACE)
        self.root.overwritten = True
        return np.broadcast_to(result, self.shape).astype(self.dtype)

    return method


class Tracer(ArrayLike):
    """Stands for an array: the result of `op` on `args`, or an input if `op` is None.

    `example` is what it holds in the call being traced, from which NumPy tells shapes and dtypes.
    """

    __slots__ = ("args", "base", "dtype", "example", "op", "overwritten", "params", "shape", "tape")
    shape: tuple[int, ...]

    def __init__(self, tape: list[Tracer], example: Any, op: Any, args: Any, params: Any) -> None:
        self.tape, self.example, self.op, self.args, self.params = tape, example, op, args, params
        self.base: Tracer | None = None  # the array of which this is a view
        self.overwritten = False
        self.dtype = example.dtype if hasattr(example, "dtype") else _NUMBERS[type(example)]
        self.shape = getattr(example, "shape", ())
        tape.append(self)

    @property
    def root(self) -> Tracer:
        return self if self.base is None else self.base

    @property
    def is_number(self) -> bool:
        return type(self.example) in _NUMBERS

    def _as_array(self) -> Tracer:
        return self.astype(self.dtype) if self.is_number else self

    def _plain(self, use: str) -> NoReturn:
        raise refusal(NEEDS_NUMBERS.format(use))

    def __bool__(self) -> NoReturn:
        self._plain("Branching on data (if, while, and, or, max, min)")

    def __index__(self) -> NoReturn:
        self._plain("Using data as a Python integer")

    def item(self) -> NoReturn:
        self._plain("item()")

    def tolist(self) -> NoReturn:
        self._plain("tolist()")

    def __format__(self, spec: str) -> str:
        return self._plain("Formatting") if spec else repr(self)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise refusal(IN_PLACE)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if "out" in kwargs or method == "at":
            raise refusal(IN_PLACE)
        return super().__array_ufunc__(ufunc, method, *args, **kwargs)

    __iadd__, __isub__ = _in_place(np.add), _in_place(np.subtract)
    __imul__, __itruediv__ = _in_place(np.multiply), _in_place(np.divide)
    __ifloordiv__, __imod__ = _in_place(np.floor_divide), _in_place(np.remainder)
    __ipow__, __imatmul__ = _in_place(np.power), _in_place(np.matmul)
    __iand__, __ior__ = _in_place(np.bitwise_and), _in_place(np.bitwise_or)
    __ixor__, __irshift__ = _in_place(np.bitwise_xor), _in_place(np.right_shift)

    def __deepcopy__(self, memo: Any = None) -> Tracer:
        return self.copy()

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"


Field = tuple[Value, str]  # a Value's "_data" or "_grad"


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
        self._start = next_birth()
        self._loans: dict[Field, Tracer] = {}
        self._constants: dict[int, np.ndarray] = {}

    def input(self, example: Any) -> Tracer:
        return Tracer(self.tape, example, None, (), None)

    def apply(self, op: Primitive, args: list[Any], params: dict[str, Any]) -> Array:
        examples = args.copy()
        traced = False
        for position, arg in enumerate(args):
            if type(arg) is Tracer:
                if arg.tape is not self.tape or arg.overwritten or arg.base is not None:
                    self.check_usable(arg)
                examples[position] = arg.example
                traced = True
        if not traced:
            return _untraced(op, args, params)
        # `skip_unused` follows most rules, so it stays one step: scalar programs trace much faster.
        if op.inline and op is not logic.skip_unused:
            return op.forward(*args, **params)
        if op is indexing.getitem and any(type(a) is Tracer and a.dtype == bool for a in args[1:]):
            raise refusal(MASK)

        viewed = args[0] if op in _VIEWS and len(args) == 1 else None
        if viewed is not None:
            examples[0] = np.asarray(examples[0])
        example = _untraced(op, examples, params)
        kept = [self._constant(arg) if type(arg) is np.ndarray else arg for arg in args]
        tracer = Tracer(self.tape, example, op, kept, params)
        if viewed is not None and tracer.shape:
            tracer.base = viewed.root
        return tracer

    def check_usable(self, tracer: Tracer) -> None:
        if tracer.tape is not self.tape:
            raise refusal(ESCAPED)
        if tracer.root.overwritten:
            raise refusal(IN_PLACE)

    def is_older(self, value: Value) -> bool:
        """Whether `value` was there before the trace. If so, note whether it is frozen."""
        if value._birth > self._start:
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
            example = getattr(array, "example", array)
            self._loans[owner, name] = Tracer(self.tape, example, arithmetic.copy, [array], {})
        loan = self._loans[owner, name]
        self.check_usable(loan)
        return loan

    def check_not_overwritten(self, arguments: list[Any]) -> None:
        """Uncompiled, `x += ...` would have changed the caller's array, or a Value's."""
        if any(getattr(x, "overwritten", False) for x in [*arguments, *self._loans.values()]):
            raise TraceError(IN_PLACE)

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
    if isinstance(held, Tracer):
        raise refusal(ESCAPED)
    if held is None:
        return np.zeros(owner.shape, owner.dtype)[()]
    return held.array[()] if type(held) is Buffer else held


def _fingerprint(array: np.ndarray) -> tuple[Any, ...]:
    return array.shape, array.dtype, array.tobytes()


def _untraced(op: Primitive, arrays: list[Any], params: dict[str, Any]) -> Array:
    if not op.foreign:
        return op.forward(*arrays, **params)
    with switched(trace=None):  # a user's function may itself use Values, or call a jitted one
        return op.forward(*arrays, **params)
