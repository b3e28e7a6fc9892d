"""Trace one call: put stand-ins in the arguments, run the function, and take apart its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import random
from ..arrays import device_of
from ..core import DATA, FLAG, GRAD, Value, held, hold, node
from .arguments import Table, describe, is_plain, outline, rebuild
from .errors import TraceError
from .guards import Guards
from .trace import LOOK_OUTSIDE, NEEDS_NUMBERS, OnGpu, Trace, Traced, peek


class Capture(NamedTuple):
    trace: Trace
    inputs: list[Traced | Value]  # the stand-ins, one for each of `describe`'s leaves
    result: Any  # what the function returned, with tracers in it
    guards: Guards
    assumed: list[Any]  # the other arguments, which must live as long as their ids are relied on


def capture(
    function: Callable[..., Any],
    args: Any,
    kwargs: Any,
    pin_values: bool,
    strict: bool = False,
) -> Capture:
    guards = Guards(function, args, kwargs, strict)
    random.counter()  # a thread's is made at its first use, and must be older than the trace
    leaves: list[Any] = []
    describe((args, kwargs), leaves, pin_values)
    # Twins, made before the trace starts so that they count as older than it. They tell a Value
    # that is used as an argument from the same Value reached through a closure.
    twins = iter([_twin(leaf) for leaf in leaves if isinstance(leaf, Value)])
    trace = Trace()
    inputs: list[Traced | Value] = []
    assumed: list[Any] = [function]

    def stand_in(item: Any) -> Any:
        found: list[Any] = []
        describe(item, found, pin_values)
        if not found:
            assumed.append(item)
            return item
        if isinstance(item, Value):
            inputs.append(next(twins))
            return inputs[-1]
        (numbers,) = found
        if type(numbers) is np.ndarray:
            numbers = numbers.astype(numbers.dtype.newbyteorder("="), copy=False)
        inputs.append(tracer := trace.input(numbers))
        return tracer if is_plain(item) else Table(tracer)

    arguments = rebuild((args, kwargs), stand_in)
    before = outline(arguments)

    def call() -> Any:
        if guards.uses_gpu or "cuda" in map(device_of, leaves):
            trace.give_up()
        with trace:
            return function(*arguments[0], **arguments[1])

    try:
        result = guards.run(call)
    except OnGpu as error:
        error.values, error.hold = [*guards.values, *trace.needs_grad], guards.hold
        raise
    except ValueError as error:  # NumPy reports a failed `out[i] = x` as its own
        if isinstance(error.__cause__, TraceError):
            raise error.__cause__ from None
        raise
    finally:
        flipped = trace.restore_frozen()
    trace.check_not_overwritten(inputs)
    if trace.shown and not guards.prints:
        raise TraceError(NEEDS_NUMBERS.format("Making text", LOOK_OUTSIDE) + trace.shown)
    if flipped:
        raise TraceError("The function changes a requires_grad for good. Do that outside jit.")
    if outline(arguments) != before:
        raise TraceError("The function changes a list or dict that it is given. Return a new one.")
    return Capture(trace, inputs, result, guards, assumed)


def _twin(value: Value) -> Value:
    twin = node(peek(value, DATA))
    twin.label = value.label
    hold(twin, FLAG, held(value, FLAG))
    hold(twin, GRAD, None if held(value, GRAD) is None else peek(value, GRAD))
    return twin
