"""A compiled call as one node of the graph, whose rule is compiled too.

The trace is a pure function of the numbers that the call read. The node keeps those, and its rule
pulls gradients back through that function, which computes its insides again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ...arrays import Array
from ...core import DATA, FLAG, Buffer, Primitive, Value, current, held, node, read
from ...tracing import Equation, Loop, Program, Trace, Var, peek
from ...transforms.ancestors import KEEPS_PARAMETER, keeps_a_parameter, recorded_since
from ...transforms.conventions import as_results
from ...transforms.tape import pull_back

NO_GRAPH = (
    "A jitted function keeps no graph, so no gradient can be taken through its result, if it "
    "updates parameters. Move backward() or mg.grad inside the jitted function."
)

Owner = int  # a `Value` or an array: `i` is a call's leaf, and `~i` one that the function reaches


def resolve(owner: Owner, leaves: Any, values: Any) -> Any:
    return leaves[owner] if owner >= 0 else values[~owner]


class Source(NamedTuple):
    """Where an input of the program comes from. `field` is empty for a plain argument."""

    owner: Owner
    field: str = ""
    written: bool = False


def _no_gradient(reason: str, *args: Any) -> NoReturn:
    raise RuntimeError(reason)


# For the result of a training step, whose old parameters are gone when it returns.
UPDATES = Primitive(_no_gradient, joint_rule=partial(_no_gradient, NO_GRAPH), name="jit")


class Derivative:
    """For the `results` of a trace. A call computes their numbers, and then those of `kept`.

    `jit` compiles the rule, when it is first needed.
    """

    def __init__(
        self,
        trace: Trace,
        results: list[Value],
        sources: dict[Var, Source],
        jit: Callable[..., Any],
    ) -> None:
        outputs = [trace.atom(y) for y in results]
        equations, needed = _needed(trace.equations, outputs)
        inputs = [var for var in trace.inputs if var in needed]
        self._sources: list[Any] = [tuple(sources[var]) for var in inputs]  # which unpack faster
        places = {
            value: inputs.index(tracer.variable)
            for (value, field), tracer in trace.reads.items()
            if field == DATA and tracer.variable in needed
        }
        self._reaches = _reaches(results, places, trace.start)

        # A user's primitive may not give the same twice, so the node keeps its results too.
        self.kept: list[Var] = []
        for i, equation in enumerate(equations):
            if equation.op.foreign:
                given = [Var(var.shape, var.dtype) for var in equation.results]
                equations[i] = _replayed(equation, given)
                inputs += given
                self.kept += equation.results
        program = Program(inputs, equations, outputs)
        pull = jit(partial(_pull, program, foreign_in(equations)))
        rule: Any = partial(_rule, pull, self._reaches)
        if keeps_a_parameter(trace.start, results):  # by returning it
            rule = partial(_no_gradient, KEEPS_PARAMETER.format("jit"))
        self._op = Primitive(program, joint_rule=rule, name="jit")

    def record(self, run: Any, leaves: Any, values: Any, boxes: list[np.ndarray]) -> list[Value]:
        """Keep the inputs' numbers, `run` the call, and make nodes of what it puts in `boxes`."""
        inputs, saved = [], []
        for owner, field, written in self._sources:
            source = leaves[owner] if owner >= 0 else values[~owner]
            if not field:
                array = source.copy() if type(source) is np.ndarray else source
            elif written or field != DATA:  # compiled code writes in place
                array = peek(source, field).copy()
            elif type(array := held(source, DATA)) is Buffer or source.successor:
                array = read(source)
            inputs.append(source if field == DATA else array)
            saved.append(array)
        run()

        if len(boxes) == 1:  # as a loss is, whose call should take no longer than it must
            out = boxes[0].copy() if boxes[0].ndim else boxes[0][()]
            return [node(out, self._op, tuple(inputs), (out, *saved), {}, current().scope)]
        outs = [box.copy()[()] for box in boxes]
        outs, kept = outs[: len(self._reaches)], outs[len(self._reaches) :]
        return as_results(self._op, (*inputs, *kept), saved + kept, outs)


def _rule(pull: Any, reaches: list[int], g: Any, out: Any, *args: Array) -> list[Array]:
    seeds, wanted = list(g) if type(g) is tuple else [g], 0
    for seed, reach in zip(seeds, reaches):
        wanted |= 0 if seed is None else reach
    return pull(wanted, args, seeds)


def _pull(program: Program, foreign: Any, wanted: int, args: Any, seeds: Any) -> list[Array]:
    """The gradients of the `wanted` arguments, a bit each. `foreign` is there for the guards."""
    places = [i for i in range(len(args)) if wanted >> i & 1]

    def call(*chosen: Array) -> list[Array]:
        return program(*(dict(enumerate(args)) | dict(zip(places, chosen))).values())

    found = dict(zip(places, pull_back(call, [args[i] for i in places], seeds)))
    return [found.get(i) for i in range(len(args))]


def foreign_in(equations: Sequence[Equation]) -> list[Primitive]:
    """The user's primitives, also within loops."""
    bodies = [each.params["body"].equations for each in equations if isinstance(each.op, Loop)]
    inner = [op for body in bodies for op in foreign_in(body)]
    return list(dict.fromkeys([*[each.op for each in equations if each.op.foreign], *inner]))


def _needed(equations: Sequence[Equation], outputs: list[Any]) -> tuple[list[Equation], set[Var]]:
    """Unlike `Program.pruned`, this leaves a loop the results that its rule reads."""
    needed, kept = {atom for atom in outputs if type(atom) is Var}, []
    for equation in reversed(equations):
        if not needed.isdisjoint(equation.results):
            kept.append(equation)
            needed.update([atom for atom in equation.args if type(atom) is Var])
    return kept[::-1], needed


def _reaches(results: list[Value], places: dict[Value, int], start: int) -> list[int]:
    """For each result, a bit for each input that its graph leads to. The others get no gradient."""
    bits = {value: 1 << place for value, place in places.items() if held(value, FLAG)}
    for value in sorted(recorded_since(start, results), key=attrgetter("birth")):
        bits[value] = 0
        for parent in value.parents if held(value, FLAG) else ():
            bits[value] |= bits.get(parent, 0)
    return [bits[y] for y in results]


def _replayed(equation: Equation, results: list[Var]) -> Equation:
    """The same rules, for results that are given as further arguments."""
    op, n = equation.op, len(equation.args)

    def forward(*args: Array, **params: Any) -> Any:
        return tuple(map(np.asarray, args[n:])) if len(args) > n + 1 else args[n]

    def without_results(rule: Any) -> Any:
        return rule and (lambda g, out, *args, **params: rule(g, out, *args[:n], **params))

    rules = [*map(without_results, op.rules), *[None] * len(results)]
    replay = Primitive(forward, *rules, name=op.name, elementwise=op.elementwise, foreign=True)
    return equation._replace(op=replay, args=[*equation.args, *results])
