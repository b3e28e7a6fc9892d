"""`scan` and `while_loop` become one kind of statement, a `Loop`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...tracing import Equation, Program
from ...transforms.looping import while_op
from ...transforms.scanning import bounded_scan_op, partial_scan_op
from .listing import INT, Listing, sliced
from .memory import Memory, View, fresh, padded
from .shifts import reads_shifted
from .statements import Loop, Reduce, Row

# Adds a program's statements to a listing, given the views of its inputs. Gives its outputs'.
Inline = Callable[[Listing, Program, Sequence[View]], list[View]]


def lower_loop(ir: Listing, node: Equation, inline: Inline) -> list[View]:
    inputs, count = node.params["body"].inputs, node.params["fixed"]
    views = [ir.cast(ir.view(arg), var.dtype) for arg, var in zip(node.args, inputs)]
    fixed, rest, carried = views[:count], views[count:], node.params["carried"]
    if node.op is not while_op:
        return _scan(ir, node, inline, fixed, rest[:carried], rest[carried:])
    body, carry = Listing(ir.target, ir.numbers), _copies(ir, rest)
    updates = _updates(body, carry, inline(body, node.params["body"], [*fixed, *carry]))
    read = (*fixed, *_flipped_once(ir, body, fixed), *carry)
    ir.statements.append(Loop(node.op.name, (*carry,), read, carry[0], body.statements, updates))
    return carry


def _scan(
    ir: Listing, node: Equation, inline: Inline, fixed: list[View], init: list[View], xs: list[View]
) -> list[View]:
    """A while loop that also carries the number of its step, which picks the rows."""
    program, length = node.params["body"], node.params["length"]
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
    going, index = _copies(ir, [ir.test("less", start, stop), start])
    carry = [fresh(view.shape, view.dtype) for view in init]
    ys = [fresh(var.shape, var.dtype) for var in node.results[len(carry) :]]
    x_rows = [View(Memory(x.memory.size, x.dtype), x.start, x.shape[1:], x.strides[1:]) for x in xs]
    y_rows = [fresh(y.shape[1:], y.dtype) for y in ys]
    order = slice(None, None, -1 if node.params["reverse"] else 1)
    rows = [Row(row, sliced(stack, order)) for row, stack in zip(x_rows + y_rows, xs + ys)]

    body = Listing(ir.target, ir.numbers)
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
    found = [body.test("less", following, stop), following, *found]
    updates = _updates(body, places + y_rows, found)
    kept, turn = state[2:], None
    if turns:
        state.append(turn := _copies(ir, [ir.view(0)])[0])
        updates.append((turn.memory, body.map("subtract", INT, body.view(1), turn)))
    fixed += _flipped_once(ir, body, fixed)
    written, read = (*state, *ys), (*fixed, *state, *xs, stop)
    loop = Loop(node.op.name, written, read, going, body.statements, updates, index, (*rows,))
    as_calls = node.op is partial_scan_op
    ir.statements.append(loop._replace(as_calls=as_calls, turn=turn, turns=(*turns,)))
    return [_row(ir, x, turn) if turn and x != old else x for x, old in zip(kept, carry)] + ys


def _row(ir: Listing, stack: View, number: View) -> View:
    row, offset = sliced(stack, 0), ir.map("multiply", INT, number, ir.view(stack.strides[0]))
    return ir.map("copy", row.dtype, row._replace(index=offset.broadcast(row.shape)))


def _flipped_once(ir: Listing, body: Listing, fixed: list[View]) -> list[View]:
    """A product may want a fixed factor in another order. That copy goes before the loop."""
    memories = {view.memory for view in fixed}
    flips = [s for s in body.statements if type(s) is Reduce and s.op == "flip"]
    flips = [flip for flip in flips if flip.operands[0].memory in memories]
    body.statements[:] = [s for s in body.statements if s not in flips]
    ir.statements += flips
    return [flip.target for flip in flips]


def _copies(ir: Listing, views: list[View]) -> list[View]:
    """The loop changes what it carries, so it needs its own."""
    copies = [fresh(view.shape, view.dtype) for view in views]
    for copy, view in zip(copies, views):
        ir.store(copy, view)
    return copies


def _updates(body: Listing, places: list[View], found: list[View]) -> list[tuple[Memory, View]]:
    pairs = zip(places, found, strict=True)
    return [(old.memory, body.cast(new, old.dtype)) for old, new in pairs if new != old]
