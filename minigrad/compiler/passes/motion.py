"""Move work out of a loop: what is the same at every step, and what can be done for all at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...arrays import Array
from ...core import Primitive, switched
from ...ops import arithmetic, indexing, products, shapes
from ...tracing import Equation, Loop, Program, Trace, Var, variables
from ...transforms.batching import vmap
from ...transforms.scanning import partial_scan_op, scan_op
from ..kernels.unrolling import MOST_ELEMENTS
from .sharing import MOST_BYTES, Test, is_dear, renamed

FEW_ROWS = 16  # a product with fewer spends its time on reading the other factor
FEW_ELEMENTS = 8  # so few leave a vector's lanes empty
MOST_TERMS = 200  # of a sum that is taken apart, by recursion

# `x + scatter(*operands)`. It is only ever lowered, as additions to a copy of `x`.
scatter_add = Primitive(
    lambda x, *operands, **params: x + indexing.scatter(*operands, **params), name="scatter_add"
)


def hoisted(loop: Equation, may_raise: Test) -> list[Equation]:
    """The equations that need neither the carry nor a row go before the loop."""
    fixed = loop.params["fixed"]
    early, body = loop.params["body"].split(fixed, lambda node: _can_move(node, may_raise))
    before = list(map(_converted, loop.args, early.inputs))
    outside = {var: node.results[0] for var, node in zip(early.inputs, before)}
    for node in early.equations:
        results = tuple(Var(var.shape, var.dtype) for var in node.results)
        before.append(node._replace(args=renamed(node.args, outside), results=results))
        outside.update(zip(node.results, results))
    given = dict(zip(early.inputs, loop.args))
    args = [*renamed(early.outputs, outside | given), *loop.args[fixed:]]
    params = loop.params | {"body": body, "fixed": len(early.outputs)}
    return [*before, loop._replace(args=args, params=params)]


def batched(loop: Equation, may_raise: Test) -> list[Equation]:
    """Dear work that waits for no earlier step, or that no later step waits for, leaves a scan."""
    if loop.op is not scan_op or loop.params["length"] == 1 or loop.params["body"].checkpointed:
        return [loop]
    *before, loop = _Mover(loop, may_raise).ahead()
    return [*before, *_Mover(loop, may_raise).behind()]


def in_place(loop: Equation, may_raise: Test) -> list[Equation]:
    """`x + scatter(...)` touches only the elements that are named, which pays if `x` is carried."""
    if loop.op is partial_scan_op:  # whose steps must round as separate calls do
        return [loop]
    body, fixed, carried = (loop.params[name] for name in ("body", "fixed", "carried"))
    makers = {var: node for node in body.equations for var in node.results}
    uses, new = _uses(body), dict[Any, list[Equation]]()
    totals = set(body.inputs[fixed : fixed + carried])
    for node in body.equations:
        for total in filter(totals.__contains__, variables(node.args)):
            term = _term(node, total)
            part = makers.get(term) if term and uses[term] == 1 else None
            if part and part.op is indexing.scatter and not has_mask(part):
                both = Equation(scatter_add, [total, *part.args], part.params, node.results)
                new[term], new[node.results[0]] = [], [both]
                totals.update(node.results)
    equations = [e for node in body.equations for e in new.get(_first(node), [node])]
    return [loop._replace(params=loop.params | {"body": replace(body, equations=equations)})]


class _Mover:
    """Writes, by tracing, the equations that compute a scan's variables for all steps at once."""

    def __init__(self, loop: Equation, may_raise: Test) -> None:
        self.loop, self.may_raise, self.length = loop, may_raise, loop.params["length"]
        self.body = body = loop.params["body"]
        fixed, end = loop.params["fixed"], loop.params["fixed"] + loop.params["carried"]
        self.carry, self.fixed = body.inputs[fixed:end], dict(zip(body.inputs[:fixed], loop.args))
        self.stacks = dict(zip(body.inputs[end:], loop.args[end:]))  # and the ys that are added
        self.makers = {var: node for node in body.equations for var in node.results}
        self.uses = _uses(body)
        self.movable: dict[Var | None, Equation] = {}  # by their first results
        self.room = MOST_BYTES // 4 // self.length
        self.added: dict[Var, Var] = {}

    def ahead(self) -> list[Equation]:
        known, wanted = {*self.fixed, *self.stacks}, []
        for node in self.body.equations:
            if _can_move(node, self.may_raise) and known.issuperset(variables(node.args)):
                known.update(node.results)
                self.movable[_first(node)] = node
                if self._gains(node) and self._fits(node.results):
                    wanted += node.results
        if not wanted:
            return [self.loop]
        stacks = [Var((self.length, *var.shape), var.dtype) for var in wanted]
        before = self._written(lambda: self._stacked(wanted), stacks)
        equations = [node for node in self.body.equations if _first(node) not in wanted]
        body = replace(self.body, inputs=[*self.body.inputs, *wanted], equations=equations)
        params = self.loop.params | {"body": body.pruned(self.may_raise)}
        return [*before, self.loop._replace(args=[*self.loop.args, *stacks], params=params)]

    def behind(self) -> list[Equation]:
        """For the ys, and for each carried total to which a step only adds a term."""
        loop, body, count, uses = self.loop, self.body, len(self.carry), self.uses
        terms = {
            i: term
            for i, (old, new) in enumerate(zip(self.carry, body.outputs))
            if type(new) is Var and new in self.makers and uses[old] == uses[new] == 1
            if (term := _term(self.makers[new], old)) and old.dtype.kind == "f"
        }
        chain = [new for i, new in enumerate(body.outputs[:count]) if i not in terms]
        # Inner loops stay whole: under vmap, one would read rows that another never wrote.
        chain += [var for e in body.equations if isinstance(e.op, Loop) for var in e.results]
        staying = replace(body, outputs=chain).pruned(lambda e: not _can_move(e, self.may_raise))
        needed = set(map(_first, staying.equations))
        self.movable = {
            _first(e): e for e in body.equations if _first(e) not in needed or _is_view(e)
        }

        ys = {i: y for i, y in enumerate(body.outputs) if i >= count and type(y) is Var}
        moved = [
            i
            for i, y in ys.items()
            if (y in self.stacks or self._has_gain([y])) and self._fits([y])
        ]
        # What stays a y needs no second stack.
        known = self.fixed | self.stacks
        self.stacks |= {
            y: loop.results[i] for i, y in ys.items() if i not in moved and y not in known
        }
        moved += [i for i, term in terms.items() if self._pays(term)]
        if not moved:
            return [loop]

        def compute() -> list[Array]:
            start = loop.args[len(self.fixed) :]
            return [
                self._outer(start[i], self.carry[i]) + self._summed(terms[i])
                if i < count
                else self._stacked([ys[i]])[0]
                for i in moved
            ]

        after = self._written(compute, [loop.results[i] for i in moved])
        results = [Var(y.shape, y.dtype) if i in moved else y for i, y in enumerate(loop.results)]
        unread = [*self.carry, *[0] * len(body.outputs)]  # pruning takes these away
        outputs = [unread[i] if i in moved else y for i, y in enumerate(body.outputs)]
        body = replace(body, outputs=[*outputs, *self.added]).pruned(self.may_raise)
        results += self.added.values()
        return [loop._replace(params=loop.params | {"body": body}, results=(*results,)), *after]

    def _part(self, outputs: Sequence[Any]) -> Program:
        """The movable equations that lead to these, from whatever else they read."""
        equations = Program([], [*self.movable.values()], outputs).pruned().equations
        made = {var for node in equations for var in node.results}
        read = variables([*outputs, *[x for node in equations for x in node.args]])
        return Program([x for x in dict.fromkeys(read) if x not in made], equations, outputs)

    def _has_gain(self, outputs: Sequence[Any]) -> bool:
        return any(self._gains(node) for node in self._part(outputs).equations)

    def _fits(self, outputs: Sequence[Any]) -> bool:
        """Whether there is room for these and what leads to them. If so, it is taken."""
        part = self._part(outputs)
        new = [x for x in part.inputs if x not in self.fixed and x not in self.stacks]
        new += [var for node in part.equations if not _is_view(node) for var in node.results]
        size = sum(var.size * var.dtype.itemsize for var in new)
        if size > self.room or any(var.is_number for var in part.inputs):
            return False
        self.room -= size
        return True

    def _kind(self, term: Var) -> str:
        """How the sum of a term over all steps can be had without a stack of the terms."""
        node = self.movable.get(term)
        if node is None or self.uses[term] > 1:
            return ""
        if any(type(x) is not Var or x.dtype != term.dtype for x in node.args):
            return ""
        sizes = [x.shape for x in node.args]
        only_places = node.op in (shapes.transpose, shapes.reshape, indexing.scatter)
        if only_places or (node.op is arithmetic.add and sizes == [term.shape] * 2):
            return "linear"
        factors = sum(x.size for x in node.args)
        if node.op is products.matmul and len(sizes[0]) == len(sizes[1]) == 2:
            return "product" * (factors < 2 * term.size)
        return "outer" * (node.op is arithmetic.multiply and 2 * factors < term.size)

    def _leaves(self, term: Var) -> list[Var]:
        """The terms that it is a sum of, but for their places."""
        leaves, waiting = [], [term]
        while waiting:
            if self._kind(term := waiting.pop()) == "linear":
                waiting += self.makers[term].args
            else:
                leaves.append(term)
        return leaves

    def _pays(self, term: Var) -> bool:
        """Whether its sum is better taken after the loop. If so, room is taken for the stacks."""
        leaves = self._leaves(term)
        factors = [x for y in leaves for x in (self.makers[y].args if self._kind(y) else [y])]
        is_compact = all(self._kind(x) or x.size <= MOST_ELEMENTS for x in leaves)
        gains = (term.size > MOST_ELEMENTS and is_compact) or self._has_gain(factors)
        return gains and len(leaves) <= MOST_TERMS and self._fits(factors)

    def _summed(self, term: Var) -> Array:
        kind = self._kind(term)
        if kind in ("", "outer"):  # the lowering sums a product without making it
            return self._stacked([term])[0].sum(0)
        node = self.makers[term]
        if kind == "linear":
            return node.op(*map(self._summed, node.args), **node.params)
        return np.tensordot(*self._stacked(node.args), ((0, 2), (0, 1)))  # type: ignore[call-overload]

    def _stacked(self, atoms: Sequence[Any]) -> list[Array]:
        part = self._part(atoms)
        for var in part.inputs:
            if var not in self.fixed and var not in self.stacks:
                self.stacks[var] = self.added[var] = Var((self.length, *var.shape), var.dtype)
        given = [self._outer((self.fixed | self.stacks)[var], var) for var in part.inputs]
        axes = [None if var in self.fixed else 0 for var in part.inputs]
        return vmap(lambda _, *args: part(*args), [0, *axes])(np.zeros(self.length), *given)

    def _outer(self, atom: Any, inner: Var) -> Array:
        """A tracer for what lies outside the loop, and is `inner` to its body."""
        tracer = self.trace.input(_converted(atom, inner).results[0].example)
        self.trace.equations.append(Equation(arithmetic.copy, [atom], {}, (tracer.variable,)))
        return tracer

    def _written(self, compute: Callable[[], list[Array]], results: list[Var]) -> list[Equation]:
        with switched(interpreter=None, recording=False), Trace(), Trace(nested=True) as self.trace:
            program = self.trace.program(compute())
        copies = [
            Equation(arithmetic.copy, [x], {}, (y,)) for x, y in zip(program.outputs, results)
        ]
        return [*program.decomposed().equations, *copies]

    def _gains(self, node: Equation) -> bool:
        """Whether it is much quicker for many steps together."""
        if node.op is not products.matmul:
            is_function = node.op.elementwise and node.op is not arithmetic.divide
            return is_function and is_dear(node, self.may_raise) and node.size < FEW_ELEMENTS
        shared = [i for i, x in enumerate(node.args) if type(x) is not Var or x in self.fixed]
        if len(shared) != 1 or (matrix := node.args[shared[0]]).ndim != 2:
            return False
        return matrix.size > FEW_ELEMENTS**2 and node.size < FEW_ROWS * matrix.shape[shared[0]]


def _converted(atom: Any, inner: Var) -> Equation:
    """A loop's argument in the dtype in which its body sees it."""
    return Equation(arithmetic.copy, [atom], {}, (Var(getattr(atom, "shape", ()), inner.dtype),))


def has_mask(node: Equation) -> bool:
    """Whether an array of truth values may be among its indices, which only NumPy can follow."""
    indices = node.args[2 if node.op is indexing.assign else 1 :]
    return any(getattr(arg, "dtype", None) == np.bool_ for arg in indices)


def _can_move(node: Equation, may_raise: Test) -> bool:
    """Python's numbers stay, since an array of them would widen float32."""
    numbers = any(var.is_number for var in variables([*node.args, *node.results]))
    return not (isinstance(node.op, Loop) or may_raise(node) or numbers)


def _is_view(node: Equation) -> bool:
    is_slice = node.op is indexing.getitem and len(node.args) == 1
    return is_slice or node.op in (shapes.transpose, shapes.reshape, shapes.broadcast)


def _term(node: Equation, total: Var) -> Var | None:
    """What `node` adds to `total`, if that is what it does and no shape or dtype changes."""
    others = [x for x in node.args if x is not total]
    if node.op is not arithmetic.add or len(others) != 1 or type(others[0]) is not Var:
        return None
    return others[0] if (others[0].shape, others[0].dtype) == (total.shape, total.dtype) else None


def _first(node: Equation) -> Var | None:
    return node.results[0] if node.results else None


def _uses(body: Program) -> Counter[Var]:
    return Counter(variables([*body.outputs, *[x for node in body.equations for x in node.args]]))
