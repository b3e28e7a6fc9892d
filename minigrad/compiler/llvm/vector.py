"""Write LLVM IR with Python's operators. Plain text is ten times as quick as llvmlite's builder."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

BOOL, BYTE, INT = np.dtype(bool), np.dtype(np.uint8), np.dtype(np.int64)
_serial_numbers = itertools.count()  # modules share a library, so names must never repeat


@cache
def element_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def _binary(floats: str, signed: str, unsigned: str = "", compares: bool = False) -> Any:
    def method(self: Vector, other: Any) -> Vector:
        op = {"f": floats, "i": signed}.get(self.dtype.kind, unsigned or signed)
        text = f"{op} {self}, {self.like(other).name}"
        return self.code.value(text, BOOL if compares else self.dtype, self.lanes)

    return method


def _reflected(method: Any) -> Any:
    return lambda self, other: method(self.like(other), self)


class Vector:
    """An SSA value of `lanes` elements, or a scalar if `lanes` is 0."""

    def __init__(self, code: Code, name: str, dtype: np.dtype, lanes: int) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes
        self.type = f"<{lanes} x {element_type(dtype)}>" if lanes else element_type(dtype)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def suffix(self) -> str:
        """How this type is spelled in the name of an intrinsic."""
        scalar = (
            f"f{8 * self.dtype.itemsize}" if self.dtype.kind == "f" else element_type(self.dtype)
        )
        return f"v{self.lanes}{scalar}" if self.lanes else scalar

    def like(self, other: Any) -> Vector:
        if isinstance(other, Vector):
            return other
        return self.code.constant(other, self.dtype, self.lanes)

    __add__ = __radd__ = _binary("fadd", "add")
    __mul__ = __rmul__ = _binary("fmul", "mul")
    __sub__, __truediv__ = _binary("fsub", "sub"), _binary("fdiv", "")
    __rsub__, __rtruediv__ = _reflected(__sub__), _reflected(__truediv__)
    __floordiv__, __mod__ = _binary("", "udiv"), _binary("", "urem")  # both as if unsigned
    __and__, __or__, __xor__ = _binary("", "and"), _binary("", "or"), _binary("", "xor")
    __lshift__, __rshift__ = _binary("", "shl"), _binary("", "ashr", "lshr")
    __lt__ = _binary("fcmp olt", "icmp slt", "icmp ult", compares=True)
    __le__ = _binary("fcmp ole", "icmp sle", "icmp ule", compares=True)
    __gt__, __ge__ = _reflected(__lt__), _reflected(__le__)
    __eq__ = _binary("fcmp oeq", "icmp eq", compares=True)
    __ne__ = _binary("fcmp une", "icmp ne", compares=True)

    def __invert__(self) -> Vector:
        return self ^ -1

    def __neg__(self) -> Vector:
        if self.dtype.kind != "f":
            return 0 - self
        return self.code.value(f"fneg {self}", self.dtype, self.lanes)

    def intrinsic(self, name: str, *others: Any) -> Vector:
        arguments = [str(self.like(argument)) for argument in (self, *others)]
        text = self.code.call(self.type, f"llvm.{name}.{self.suffix}", arguments)
        return self.code.value(text, self.dtype, self.lanes)

    def libm(self, name: str, *others: Vector) -> Vector:
        """A function of the C library, lane by lane."""
        code, result, scalar = self.code, self, element_type(self.dtype)
        for lane in range(self.lanes):
            parts = [code.emit(f"extractelement {x}, i32 {lane}") for x in (self, *others)]
            typed = [f"{scalar} {part}" for part in parts]
            found = code.emit(code.call(scalar, name + "f" * (scalar == "float"), typed))
            text = f"insertelement {result}, {scalar} {found}, i32 {lane}"
            result = code.value(text, self.dtype, self.lanes)
        return result

    def astype(self, dtype: np.dtype) -> Vector:
        """Convert as NumPy does."""
        old = self.dtype
        if dtype.kind == "b" and old.kind != "b":
            return self != 0
        if element_type(old) == element_type(dtype):
            return Vector(self.code, self.name, dtype, self.lanes)
        grows = old.kind == "b" or dtype.itemsize > old.itemsize
        if old.kind == dtype.kind == "f":
            return self._converted("fpext" if grows else "fptrunc", dtype)
        if dtype.kind == "f":
            return self._converted("sitofp" if old.kind == "i" else "uitofp", dtype)
        if old.kind == "f":  # frozen, so that a number out of range gives some fixed integer
            whole = self._converted("fptoui" if dtype == np.uint64 else "fptosi", INT)
            return self.code.value(f"freeze {whole}", INT, self.lanes).astype(dtype)
        return self._converted(("sext" if old.kind == "i" else "zext") if grows else "trunc", dtype)

    def view(self, dtype: np.dtype) -> Vector:
        """The same bits as another type."""
        return self._converted("bitcast", dtype)

    def _converted(self, op: str, dtype: np.dtype) -> Vector:
        wanted = Vector(self.code, "", dtype, self.lanes).type
        return self.code.value(f"{op} {self} to {wanted}", dtype, self.lanes)

    def shuffle(self, lanes: Iterable[int], other: Any = 0) -> Vector:
        """Pick lanes by number. Those of `other` are numbered after our own."""
        picked = [f"i32 {lane}" for lane in lanes]
        text = (
            f"shufflevector {self}, {self.like(other)}, <{len(picked)} x i32> <{', '.join(picked)}>"
        )
        return self.code.value(text, self.dtype, len(picked))

    def splat(self, lanes: int) -> Vector:
        """A scalar, in each of so many lanes."""
        lone = self.code.value(f"bitcast {self} to <1 x {self.type}>", self.dtype, 1)
        return lone.shuffle([0] * lanes)

    def padded(self, lanes: int, fill: Any = 0) -> Vector:
        if lanes == self.lanes:
            return self
        return self.shuffle([min(lane, self.lanes) for lane in range(lanes)], fill)


Index = Vector | int  # arithmetic on an index that is known while compiling emits nothing


def where(condition: Vector | bool, yes: Any, no: Any) -> Any:
    if not isinstance(condition, Vector):
        return yes if condition else no
    model = next((x for x in (yes, no) if isinstance(x, Vector)), None)
    model = condition.code.constant(0, INT, condition.lanes) if model is None else model
    text = f"select {condition}, {model.like(yes)}, {model.like(no)}"
    return model.code.value(text, model.dtype, model.lanes)


def least(a: Index, b: Index) -> Index:
    return where(a < b, a, b)


class Function(NamedTuple):
    """All of a function's IR but its name, and the intrinsics that it calls."""

    text: str
    declarations: dict[str, str]


class Module:
    """Functions, known by a digest of their text. Those `compiled` before are left out."""

    def __init__(self, vector_bytes: int, compiled: dict[bytes, str]) -> None:
        self.names: dict[bytes, str] = {}  # of the new functions
        self._vector_bytes, self._compiled = vector_bytes, compiled
        self._definitions: list[str] = []
        self._declarations: dict[str, str] = {}

    def define(self, function: Function, returns: str = "void") -> str:
        """The function's name. An equal one is defined only once."""
        text, declarations = function
        digest = blake2b(text.encode(), digest_size=16).digest()
        if not (name := self._compiled.get(digest) or self.names.get(digest)):
            name = self.names[digest] = f"f{next(_serial_numbers)}"
            self._declarations |= declarations
            self._definitions.append(f"define {returns} @{name}{text}")
        return name

    def __str__(self) -> str:
        bits = 8 * self._vector_bytes
        attributes = f'attributes #0 = {{ nounwind "prefer-vector-width"="{bits}" }}'
        return "\n".join([*self._definitions, *self._declarations.values(), attributes])


class Code:
    """The body of one function."""

    def __init__(self) -> None:
        self.lines, self.block = ["entry:"], "entry"
        self.declarations: dict[str, str] = {}

    def function(self, parameters: list[str], last: str = "ret void") -> Function:
        lines = [f"({', '.join(parameters)}) #0 {{", *self.lines, f"  {last}", "}"]
        return Function("\n".join(lines), self.declarations)

    def do(self, text: str) -> None:
        self.lines.append(f"  {text}")

    def emit(self, text: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"  {name} = {text}")
        return name

    def value(self, text: str, dtype: np.dtype, lanes: int = 0) -> Vector:
        return Vector(self, self.emit(text), dtype, lanes)

    def constant(self, number: Any, dtype: np.dtype, lanes: int = 0) -> Vector:
        if dtype.kind == "f":
            text = "0x" + struct.pack(">d", dtype.type(number)).hex()
        else:
            text = str(bool(number)).lower() if dtype.kind == "b" else str(int(number))
        if lanes:  # lane by lane, since LLVM 15 has no `splat`
            text = "<" + ", ".join([f"{element_type(dtype)} {text}"] * lanes) + ">"
        return Vector(self, text, dtype, lanes)

    def table(self, numbers: Sequence[int], dtype: np.dtype) -> Vector:
        elements = ", ".join(str(self.constant(number, dtype)) for number in numbers)
        return Vector(self, f"<{elements}>", dtype, len(numbers))

    def call(self, returns: str, name: str, arguments: list[str]) -> str:
        """The text of a call. Each argument is its type, a space and its value."""
        types = [a[: a.index(">") + 1] if a[0] == "<" else a.split()[0] for a in arguments]
        self.declarations[name] = f"declare {returns} @{name}({', '.join(types)})"
        return f"call {returns} @{name}({', '.join(arguments)})"

    def advance(self, pointer: str, dtype: np.dtype, count: Index) -> str:
        """The address `count` elements on. A vector of counts gives a vector of addresses."""
        if isinstance(count, int) and count == 0:
            return pointer
        typed = f"i64 {count}" if isinstance(count, int) else count
        return self.emit(f"getelementptr i{8 * dtype.itemsize}, ptr {pointer}, {typed}")

    def loop(self, start: Index, stop: Index, body: Callable[..., Any], carried: Any = ()) -> Any:
        """`for i in range(start, stop): carried = body(i, *carried)`, and the last `carried`.

        The range may be empty only if both ends are known.
        """
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= 1:
            return body(start, *carried) if stop > start else carried
        before, head = self.block, f"loop{len(self.lines)}"
        self.start(head, f"br label %{head}")
        first = [self.constant(0, INT).like(start), *carried]
        top = len(self.lines)
        counter, *values = [self.value("phi", value.dtype, value.lanes) for value in first]
        # `expect` returns its argument, but hides it from LLVM's strength reduction, which takes a
        # sixth of the compile time and pays only in the loops of a reduction.
        results = body(counter if carried else counter.intrinsic("expect", 0), *values) or ()
        following = counter + 1
        for i, (phi, a, b) in enumerate(zip([counter, *values], first, [following, *results])):
            self.lines[top + i] += f" {phi.type} [{a.name}, %{before}], [{b.name}, %{self.block}]"
        self.start(f"{head}.end", f"br {following < stop}, label %{head}, label %{head}.end")
        return results

    @contextmanager
    def forever(self) -> Iterator[tuple[Callable[[], None], Callable[[], None]]]:
        """An endless loop, with what writes its `continue` and its `break`."""
        label = f"again{len(self.lines)}"

        def go_to(goal: str) -> None:
            self.start(f"dead{len(self.lines)}", f"br label %{goal}")

        self.start(label, f"br label %{label}")
        yield lambda: go_to(label), lambda: go_to(f"{label}.end")
        self.start(f"{label}.end", f"br label %{label}")

    @contextmanager
    def only_if(self, condition: Vector) -> Iterator[None]:
        label = f"then{len(self.lines)}"
        self.start(label, f"br {condition}, label %{label}, label %{label}.end")
        yield
        self.start(f"{label}.end", f"br label %{label}.end")

    def when(self, condition: Vector | bool, body: Callable[[], Any]) -> None:
        """Like `only_if`, for a condition that may be known while compiling."""
        if isinstance(condition, Vector):
            with self.only_if(condition):
                body()
        elif condition:
            body()

    def if_all(
        self, tests: list[Vector], usual: Callable[[], Any], rare: Callable[[], Any]
    ) -> None:
        label, odds = f"rare{len(self.lines)}", '!prof !{!"branch_weights", i32 99, i32 1}'
        for i, test in enumerate(tests):
            self.start(f"{label}.{i}", f"br {test}, label %{label}.{i}, label %{label}, {odds}")
        usual()
        self.start(label, f"br label %{label}.end")
        rare()
        self.start(f"{label}.end", f"br label %{label}.end")

    def unless_all(self, usual: Vector, result: Vector, rare: Callable[[], Vector]) -> Vector:
        """`result` in the lanes that are `usual`. `rare()` runs only if there are others."""
        before = self.block
        all_usual = self.call("i1", f"llvm.vector.reduce.and.{usual.suffix}", [str(usual)])
        with self.only_if(~self.value(all_usual, BOOL)):
            mended, inside = where(usual, result, rare()), self.block
        text = f"phi {result.type} [{result.name}, %{before}], [{mended.name}, %{inside}]"
        return self.value(text, result.dtype, result.lanes)

    def start(self, block: str, jump: str) -> None:
        self.lines += [f"  {jump}", f"{block}:"]
        self.block = block
