"""`scan` and `while_loop` become one kind of statement, a `Loop`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...tracing import Equation, Program
from ...transforms.scanning import bounded_scan_op, partial_scan_op
from .listing import BOOL, INT, Listing, sliced
from .memory import Memory, View, fresh, padded
from .shifts import reads_shifted
from .statements import Loop, Reduce, Row

# Adds a program's statements to a listing, given the views of its inputs. Gives its outputs'.
Inline = Callable[[Listing, Program, Sequence[View]], list[View]]


def lower_while(ir: Listing, node: Equation, inline: Inline) -> list[View]:
    """The first carried value says whether it goes on."""
    fixed, init, _ = _arguments(ir, node)
    body, carry = Listing(ir.target), _copies(ir, init)
    updates = _updates(body, carry, inline(body, node.params["body"], [*fixed, *carry]))
    fixed += _flipped_once(ir, body, fixed)
    ir.statements.append(
        Loop(node.op.name, (*carry,), (*fixed, *carry), carry[0], body.statements, updates)
    )
    return carry


def lower_scan(ir: Listing, node: Equation, inline: Inline) -> list[View]:
    """A while loop that also carries the number of its step, which picks the rows."""
    program, length = node.params["body"], node.params["length"]
    fixed, init, xs = _arguments(ir, node)
    if length == 1:
        found = inline(ir, program, [*fixed, *init, *[sliced(x, 0) for x in xs]])
        return [*found[: len(init)], *[y.with_axis(0) for y in found[len(init) :]]]

    start, stop = ir.view(0), ir.view(length)
    if node.op is partial_scan_op:
        start, stop = init[:2]
    elif node.op is bounded_scan_op and node.params["reverse"]:
        start = ir.map("subtract", INT, stop, init[0])
    elif node.op is bounded_scan_op:
        stop = init[0]
    going, index = _copies(ir, [_less(ir, start, stop), start])
    carry = [fresh(view.shape, view.dtype) for view in init]
    ys = [fresh(var.shape, var.dtype) for var in node.results[len(carry) :]]
    x_rows = [View(Memory(x.memory.size, x.dtype), x.start, x.shape[1:], x.strides[1:]) for x in xs]
    y_rows = [fresh(y.shape[1:], y.dtype) for y in ys]
    order = slice(None, None, -1 if node.params["reverse"] else 1)
    rows = [Row(row, sliced(stack, order)) for row, stack in zip(x_rows + y_rows, xs + ys)]

    body = Listing(ir.target)
    found = inline(body, program, [*fixed, *carry, *x_rows])
    following = body.map("add", INT, index, body.view(1))
    state, places, turns = [going, index], [going, index], list[Row]()
    for old, first, new in zip(carry, init, found):
        if not reads_shifted(body, new, old):
            ir.store(old, first)
            state.append(old)
            places.append(old)
            continue
        # It cannot be updated in place. To save a copy, two rows take turns as old and new.
        pitch = padded(old.size * old.dtype.itemsize) // old.dtype.itemsize
        pair = View(Memory(2 * pitch, old.dtype), 0, (2, *old.shape), (pitch, *old.strides))
        state.append(pair)
        places.append(fresh(old.shape, old.dtype))
        ir.store(sliced(pair, 0), first)
        turns += [Row(old, pair), Row(places[-1], sliced(pair, slice(None, None, -1)))]
    updates = _updates(body, places + y_rows, [_less(body, following, stop), following, *found])
    kept, turn = state[2:], None
    if turns:
        state.append(turn := _copies(ir, [ir.view(0)])[0])
        updates.append((turn.memory, body.map("subtract", INT, body.view(1), turn)))
    fixed += _flipped_once(ir, body, fixed)
    targets, operands = (*state, *ys), (*fixed, *state, *xs, stop)
    loop = Loop(node.op.name, targets, operands, going, body.statements, updates, index, (*rows,))
    as_calls = node.op is partial_scan_op
    ir.statements.append(loop._replace(as_calls=as_calls, turn=turn, turns=(*turns,)))
    return [_row(ir, x, turn) if turn and x != old else x for x, old in zip(kept, carry)] + ys


def _row(ir: Listing, stack: View, number: View) -> View:
    row, offset = sliced(stack, 0), ir.map("multiply", INT, number, ir.view(stack.strides[0]))
    return ir.map("copy", row.dtype, row._replace(index=offset.broadcast(row.shape)))


def _arguments(ir: Listing, node: Equation) -> tuple[list[View], list[View], list[View]]:
    """What is fixed, what is carried, and the stacks."""
    inputs, fixed = node.params["body"].inputs, node.params["fixed"]
    views = [ir.cast(ir.view(arg), var.dtype) for arg, var in zip(node.args, inputs)]
    end = fixed + node.params["carried"]
    return views[:fixed], views[fixed:end], views[end:]


def _flipped_once(ir: Listing, body: Listing, fixed: list[View]) -> list[View]:
    """A product may want a fixed factor in another order. That copy goes before the loop."""
    memories, flipped, staying = {view.memory for view in fixed}, [], []
    for statement in body.statements:
        if (
            type(statement) is Reduce
            and statement.op == "flip"
            and statement.operands[0].memory in memories
        ):
            ir.statements.append(statement)
            flipped.append(statement.target)
        else:
            staying.append(statement)
    body.statements[:] = staying
    return flipped


def _copies(ir: Listing, views: list[View]) -> list[View]:
    """The loop changes what it carries, so it needs its own."""
    copies = [fresh(view.shape, view.dtype) for view in views]
    for copy, view in zip(copies, views):
        ir.store(copy, view)
    return copies


def _updates(body: Listing, places: list[View], found: list[View]) -> list[tuple[Memory, View]]:
    pairs = zip(places, found, strict=True)
    return [(old.memory, body.cast(new, old.dtype)) for old, new in pairs if new != old]


def _less(ir: Listing, a: View, b: View) -> View:
    return ir.map("less", BOOL, a, b, dtypes=(INT, INT))
