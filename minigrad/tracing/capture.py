"""Trace one call: put stand-ins in the arguments, run the function, and take apart its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import random
from ..arrays import device_of, settled
from ..core import DATA, FLAG, GRAD, Value, held, hold, node
from .arguments import NO_PINS, Pins, Table, is_plain
from .guards import Guards
from .trace import LOOK_OUTSIDE, NEEDS_NUMBERS, OnGpu, Trace, Traced, peek
from .tracer import TraceError

CACHE_MISSES = (
    "The function fills a cache at every call, which compiled calls would not do. "
    "Call the cached function outside, and pass the result as an argument."
)


class Capture(NamedTuple):
    trace: Trace
    inputs: list[Traced | Value]  # the stand-ins, one for each of `describe`'s leaves
    result: Any  # what the function returned, with tracers in it
    guards: Guards


def capture(
    function: Callable[..., Any],
    args: Any,
    kwargs: Any,
    pins: Pins = NO_PINS,
    strict: bool = False,
) -> Capture:
    for _ in range(2):  # what the first call puts in a cache is guarded in the second
        guards = Guards(function, args, kwargs, strict, pins)
        captured = _capture(function, args, kwargs, pins, guards)
        start = captured.trace.start  # a `cached_property` may have made a Value since
        if not (guards.filled_a_cache or any(value.birth > start for value in guards.values)):
            return captured
    raise TraceError(CACHE_MISSES)


def _capture(
    function: Callable[..., Any], args: Any, kwargs: Any, pins: Pins, guards: Guards
) -> Capture:
    random.counter()  # a thread's is made at its first use, and must be older than the trace
    leaves: list[Any] = []
    pins.describe((args, kwargs), leaves)
    # Twins, made before the trace starts so that they count as older than it. They tell a Value
    # that is used as an argument from the same Value reached through a closure.
    twins = iter([_twin(leaf) for leaf in leaves if isinstance(leaf, Value)])
    trace = Trace()
    inputs: list[Traced | Value] = []

    def stand_in(item: Any) -> Any:
        found: list[Any] = []
        pins.describe(item, found)
        if not found:
            return item
        if isinstance(item, Value):
            inputs.append(next(twins))
            return inputs[-1]
        (numbers,) = found
        if type(numbers) is np.ndarray:
            numbers = numbers.astype(numbers.dtype.newbyteorder("="), copy=False)
        inputs.append(tracer := trace.input(numbers))
        return tracer if is_plain(item) else Table(tracer)

    arguments = pins.mapped(stand_in, (args, kwargs))
    before = pins.outline(arguments)

    def call() -> Any:
        if guards.uses_gpu or "cuda" in map(device_of, leaves):
            trace.give_up()
        with trace:
            return NO_PINS.mapped(settled, function(*arguments[0], **arguments[1]))

    try:
        result = guards.run(call)
    except OnGpu as error:
        error.values, error.hold = [*guards.values, *trace.needs_grad], guards.hold
        raise
    finally:
        flipped = trace.restore_frozen()
    trace.check_not_overwritten(inputs)
    if trace.shown and not guards.prints:
        raise TraceError(NEEDS_NUMBERS.format("Making text", LOOK_OUTSIDE) + trace.shown)
    if flipped:
        raise TraceError("The function changes a requires_grad for good. Do that outside jit.")
    if pins.outline(arguments) != before:
        raise TraceError("The function changes a list or dict that it is given. Return a new one.")
    if guards.reaches_a_dataclass:
        raise TraceError("The function is given a copy of a dataclass that it also reaches itself.")
    return Capture(trace, inputs, result, guards)


def _twin(value: Value) -> Value:
    twin = node(peek(value, DATA))
    twin.label = value.label
    hold(twin, FLAG, held(value, FLAG))
    hold(twin, GRAD, None if held(value, GRAD) is None else peek(value, GRAD))
    return twin
