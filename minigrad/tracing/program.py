"""A traced function as a value: inputs, equations and outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..core import Primitive, stop_gradient


class Var:
    """An input of a program, or a result of one of its equations.

    If `is_number`, it is a Python number, which unlike a NumPy scalar does not widen float32.
    """

    __slots__ = ("dtype", "is_number", "shape")

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, is_number: bool = False) -> None:
        self.shape, self.dtype, self.is_number = shape, dtype, is_number

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def example(self) -> Any:
        """Zeros of its kind, which take no memory."""
        zero = self.dtype.type(0)
        return zero.item() if self.is_number else np.broadcast_to(zero, self.shape)[()]

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


Atom = Any  # a `Var`, or a constant: an array or a number


class Equation(NamedTuple):
    """`results = op(*args, **params)`. A loop has a `Program` among its params, named "body"."""

    op: Primitive
    args: Sequence[Atom]
    params: dict[str, Any]
    results: tuple[Var, ...]
    recording: bool = True  # False under `no_grad`
    decomposition: Sequence[Equation] = ()  # the same results, from simpler primitives

    @property
    def shape(self) -> tuple[int, ...]:
        return self.results[0].shape

    @property
    def dtype(self) -> np.dtype:
        return self.results[0].dtype

    @property
    def size(self) -> int:
        return self.results[0].size


class Loop(Primitive):
    """A primitive that runs a program, `body`, again and again.

    Its arguments and the body's inputs are `fixed` constants, then `carried` values, then the rest.
    Its results and the body's outputs are the next carried values, then the rest.
    """

    def examples(self, *args: Array, **params: Any) -> tuple[Array, ...]:
        """Arrays of the results' shapes and dtypes, found without running the loop."""
        raise NotImplementedError

    def jvp(self, tangents: Any, *args: Array, **params: Any) -> list[tuple[Array, Array]]:
        """Each result with its tangent, from one run of the loop."""
        raise NotImplementedError

    steered = 0  # how many of the first carried values decide whether it goes on
    has_history = False  # its last results are the stacks of each step's carry


# Marks the results of a `checkpoint`, and their gradients.
recomputed: Primitive = Primitive(
    lambda x: x,
    lambda g, out, x: recomputed(g),
    name="recomputed",
    elementwise=True,
    selects=True,
    inline=True,
)


@dataclass(frozen=True, eq=False)
class Program:
    inputs: Sequence[Var]
    equations: Sequence[Equation]
    outputs: Sequence[Atom]
    checkpointed: bool = False  # a decomposed one had a `checkpoint`, which asks to spare memory

    def __call__(self, *args: Array) -> list[Array]:
        """The outputs. Each primitive is called in turn, so every transform applies to this."""
        known: dict[Var, Array] = dict(zip(self.inputs, args, strict=True))

        def find(atom: Atom) -> Array:
            return known[atom] if type(atom) is Var else atom

        for equation in self.equations:
            found = equation.op(*map(find, equation.args), **equation.params)
            for var, x in zip(equation.results, found if type(found) is tuple else (found,)):
                if getattr(x, "dtype", var.dtype) != var.dtype:  # a number has become an array
                    x = x.astype(var.dtype)
                known[var] = x if equation.recording else stop_gradient(x)
        return list(map(find, self.outputs))

    def decomposed(self) -> Program:
        """For a back end: without the primitives that are made of others, also within loops."""
        marked = self.checkpointed or any(e.op is recomputed for e in self.equations)
        return replace(self, equations=list(_decomposed(self.equations)), checkpointed=marked)

    def pruned(self, also: Callable[[Equation], bool] = lambda equation: False) -> Program:
        """For a back end: only what the outputs need, and the equations for which `also` holds.

        Loops lose the arguments and results that nobody needs.
        """
        needed, kept = set(variables(self.outputs)), []
        for equation in reversed(self.equations):
            if isinstance(equation.op, Loop):
                equation = _pruned_loop(equation, needed, also)
                if not (needed.intersection(equation.results) or equation.params["body"].any(also)):
                    continue
            elif needed.isdisjoint(equation.results) and not also(equation):
                continue
            kept.append(equation)
            needed.update(variables(equation.args))
        return replace(self, equations=kept[::-1])

    def split(self, fixed: int, can_move: Callable[[Equation], bool]) -> tuple[Program, Program]:
        """Of a loop's body: the work that needs only its first `fixed` inputs, and the rest.

        The rest takes the outputs of that work in place of those inputs.
        """
        known, early, late = dict.fromkeys(self.inputs[:fixed]), [], []
        for equation in self.equations:
            if can_move(equation) and all(x in known for x in variables(equation.args)):
                known.update(dict.fromkeys(equation.results))
                early.append(equation)
            else:
                late.append(equation)
        read = set(variables([*self.outputs, *[x for equation in late for x in equation.args]]))
        passed = [var for var in known if var in read]
        rest = replace(self, inputs=[*passed, *self.inputs[fixed:]], equations=late)
        return Program(self.inputs[:fixed], early, passed), rest

    def any(self, test: Callable[[Equation], bool]) -> bool:
        """Whether `test` holds for an equation, here or within a loop."""
        return any(
            equation.params["body"].any(test) if isinstance(equation.op, Loop) else test(equation)
            for equation in self.equations
        )

    def reached(self, marked: Sequence[bool]) -> list[bool]:
        """Which outputs depend on the marked inputs."""
        found = {var for var, mark in zip(self.inputs, marked) if mark}
        for equation in self.equations:
            marks = [type(atom) is Var and atom in found for atom in equation.args]
            if isinstance(equation.op, Loop):
                marks = reached_in_loop(equation.op, marks, **equation.params)[1]
                found.update(var for var, mark in zip(equation.results, marks) if mark)
            elif any(marks):
                found.update(equation.results)
        return [type(atom) is Var and atom in found for atom in self.outputs]

    def __str__(self) -> str:
        return "\n".join(_lines(self, {}))


def variables(atoms: Sequence[Atom]) -> list[Var]:
    return [atom for atom in atoms if type(atom) is Var]


def reached_in_loop(
    op: Loop, marked: Sequence[bool], body: Program, fixed: int, carried: int, **_: Any
) -> tuple[list[bool], list[bool]]:
    """Which inputs of a loop's body, at any step, and which results depend on marked arguments."""
    inputs, carry = list(marked), slice(fixed, fixed + carried)
    while True:
        outputs = body.reached(inputs)
        before = inputs[carry]
        steered = any(before[: op.steered])
        inputs[carry] = [old or new or steered for old, new in zip(before, outputs)]
        if inputs[carry] == before:
            return inputs, before + outputs[carried:]


def _decomposed(equations: Sequence[Equation]) -> Iterator[Equation]:
    for equation in equations:
        if equation.decomposition:
            yield from _decomposed(equation.decomposition)
        elif isinstance(equation.op, Loop):
            body = equation.params["body"].decomposed()
            yield equation._replace(params=equation.params | {"body": body})
        else:
            yield equation


def _pruned_loop(loop: Equation, needed: set[Var], also: Callable[[Equation], bool]) -> Equation:
    body, fixed, carried = (loop.params[name] for name in ("body", "fixed", "carried"))
    steered: int = loop.op.steered  # type: ignore[attr-defined]
    wanted = [i < steered or var in needed for i, var in enumerate(loop.results)]
    while True:  # a carried value that the body reads must be computed for the next step
        part = replace(body, outputs=_chosen(body.outputs, wanted)).pruned(also)
        atoms = [*part.outputs, *[atom for equation in part.equations for atom in equation.args]]
        read = set(variables(atoms))
        used = [var in read for var in body.inputs]
        carry = [a or b for a, b in zip(wanted[:carried], used[fixed:])]
        if carry == wanted[:carried]:
            break
        wanted[:carried] = carry
    used[fixed : fixed + carried] = carry
    part = replace(part, inputs=_chosen(body.inputs, used))
    params = loop.params | {"body": part, "fixed": sum(used[:fixed]), "carried": sum(carry)}
    results = tuple(_chosen(loop.results, wanted))
    return loop._replace(args=_chosen(loop.args, used), params=params, results=results)


def _chosen(items: Sequence[Any], flags: Sequence[bool]) -> list[Any]:
    return [item for item, flag in zip(items, flags) if flag]


def _lines(program: Program, names: dict[Var, str]) -> Iterator[str]:
    def name(atom: Atom) -> str:
        if type(atom) is Var:
            return names.setdefault(atom, f"v{len(names)}")
        return f"constant{list(atom.shape)}" if np.ndim(atom) else str(atom)

    def declared(variables: Sequence[Var]) -> str:
        return ", ".join(f"{name(var)}: {var}" for var in variables)

    yield f"given {declared(program.inputs)}"
    for op, args, params, results, *_ in program.equations:
        settings = [f"{key}={item}" for key, item in params.items() if key != "body"]
        yield f"  {declared(results)} = {op.name}({', '.join([*map(name, args), *settings])})"
        if isinstance(op, Loop):
            yield from (f"    {line}" for line in _lines(params["body"], names))
    yield f"return {', '.join(map(name, program.outputs))}"
