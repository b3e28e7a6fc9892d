"""How long a step will take, from sizes alone. No clock is asked, so a run repeats exactly."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import Interpreter, Primitive, Value


class Cost(Interpreter):
    """Counts what a forward pass computes, and estimates a whole step's time in nanoseconds."""

    def __init__(self, parameters: tuple[Value, ...]) -> None:
        self.operations = len(parameters)
        self.elements = sum(parameter.size for parameter in parameters)
        self.products = 0

    def apply(self, op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        out = super().apply(op, args, params)
        if isinstance(out, Value):
            self.operations += 1
            self.elements += out.size
            if op.name in ("matmul", "affine"):
                self.products += out.size * np.shape(args[0])[-1]
        return out

    def of_step(self, compiled: bool) -> float:
        an_operation, an_element = (50, 0.2) if compiled else (6500, 0.9)
        return an_operation * self.operations + an_element * self.elements + 0.015 * self.products

    def repays_compiling(self, steps: int, shapes: int) -> bool:
        """Whether `steps` steps win back the compile time for that many shapes of batch."""
        saved = steps * (self.of_step(compiled=False) - self.of_step(compiled=True))
        return saved > 1.2e8 + shapes * 5e6 * self.operations
