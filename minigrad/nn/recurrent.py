"""Recurrent layers: one step's formula, scanned along the sequence.

The parameters have PyTorch's names and shapes. Layer k has `weight_ih_lk` for its input and
`weight_hh_lk` for its state, each (gates * hidden_size, width), and `bias_ih_lk` and `bias_hh_lk`.
Those of the backward direction end in `_reverse`.
"""

import operator
from functools import partial
from itertools import product
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array, as_array, asarray_like, in_dtype
from ..core import current
from ..ops.activations import relu, sigmoid
from ..transforms import scan
from .dense import linear
from .inputs import as_value, drawn_as, positions
from .module import Module
from .noise import dropout
from .parameters import filled, uniform_weight
from .settings import amount, choice, count, flag
from .through_time import either, gates, unrolled


class _Recurrent(Module):
    _checked: ClassVar = {"dropout": partial(amount, most=1), "batch_first": flag}
    _gates: ClassVar[int]
    _states: ClassVar = 1  # how many arrays a step hands on. The first is also its output.

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Any = "float64",
    ) -> None:
        n_in, n = count("input_size", input_size), count("hidden_size", hidden_size)
        self._sizes = n_in, n, count("num_layers", num_layers)
        self._directions = ("", "_reverse") if flag("bidirectional", bidirectional) else ("",)
        self.batch_first, self.dropout = batch_first, dropout
        if dropout and num_layers == 1:
            raise ValueError("dropout acts between layers, so it needs num_layers of 2 or more.")
        rows, bias = self._gates * n, flag("bias", bias)
        for k, direction in product(range(num_layers), self._directions):
            for side, width in ("ih", n * len(self._directions) if k else n_in), ("hh", n):
                weight = uniform_weight((rows, width), 1 / (3 * n), dtype)
                setattr(self, f"weight_{side}_l{k}{direction}", weight)
            for side in "ih", "hh":
                zeros = filled(rows, 0, dtype, "bias") if bias else None
                setattr(self, f"bias_{side}_l{k}{direction}", zeros)

    input_size = property(lambda self: self._sizes[0], doc="The size of the input's last axis.")
    hidden_size = property(lambda self: self._sizes[1], doc="The size of the state's last axis.")
    num_layers = property(lambda self: self._sizes[2], doc="How many layers are stacked.")
    bidirectional = property(
        lambda self: len(self._directions) == 2, doc="Whether each layer also reads backward."
    )

    def _step(self, x: list[Array], h: list[Array], state: list[Array]) -> list[Array]:
        """The next state. `x` and `h` are the input and last output times each gate's weights."""
        raise NotImplementedError

    def forward(self, x: Any, state: Any = None, lengths: Any = None) -> tuple[Array, Any]:
        """(outputs, last state), for `x` of shape (N, T, input_size) or, singly, (T, input_size).

        The outputs are (N, T, directions * hidden_size). A state is (num_layers * directions, N,
        hidden_size), and zero by default. With `lengths`, (N,), each sequence ends at its own:
        what follows is not read, and gives outputs of zero.
        """
        x = as_value(in_dtype(x, vars(self)["weight_ih_l0"].dtype))
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size:
            shape = f"({'N, T' if self.batch_first else 'T, N'}, {self.input_size})"
            raise ValueError(f"{self} takes sequences of shape {shape}, not {x.shape}.")
        time = x.ndim - 2 if self.batch_first else 0
        given, x = x, x.swapaxes(0, time)  # scan goes along the first axis
        if not len(x):
            raise ValueError(
                f"{self} needs at least one step. For none, pad and give lengths of 0."
            )
        first = self._first_state(state, x)
        last: list[list[Array]] = []
        live = None if lengths is None else _live_steps(lengths, x)
        x = x if live is None else np.where(live, x, 0)
        x = drawn_as(given, x)
        for k in range(self.num_layers):
            x = dropout(x, self.dropout) if k and self.training else x
            outputs = []
            for direction in self._directions:
                start = [part[len(last)] for part in first]
                end, output = self._sweep(f"l{k}{direction}", x, start, live)
                last.append(end)
                outputs.append(output)
            x = np.concatenate(outputs, -1) if self.bidirectional else outputs[0]
            x = x if live is None else np.where(live, x, 0)
        state = tuple(np.stack(parts) for parts in zip(*last))
        return x.swapaxes(0, time), state if self._states > 1 else state[0]

    def _sweep(self, name: str, x: Array, start: list[Array], live: Array) -> tuple[Any, Array]:
        """One layer, in one direction."""
        weight, bias = getattr(self, f"weight_hh_{name}").T, getattr(self, f"bias_hh_{name}")
        # The input's share waits for no earlier step, so it is one product for all of them.
        x = linear(x, getattr(self, f"weight_ih_{name}").T, getattr(self, f"bias_ih_{name}"))
        reverse = name.endswith("reverse")
        if not (current().interpreter or current().transformed):
            return unrolled(self._step, start, x, weight, bias, live, reverse)

        def step(state: list[Array], now: tuple[Array, Array]) -> tuple[list[Array], Array]:
            x, live = now
            h = linear(state[0], weight, bias)
            new = self._step(gates(x, len(weight)), gates(h, len(weight)), state)
            return either(live, new, state), new[0]

        return scan(step, start, (x, live), reverse=reverse)

    def _first_state(self, state: Any, x: Array) -> list[Array]:
        shape = (self.num_layers * len(self._directions), *x.shape[1:-1], self.hidden_size)
        if state is None:
            return [asarray_like(np.zeros(shape, x.dtype), x)] * self._states
        is_pair = self._states > 1 and isinstance(state, tuple | list)
        parts = [in_dtype(part, x.dtype) for part in (state if is_pair else [state])]
        if (shapes := [part.shape for part in parts]) != [shape] * self._states:
            wanted = "a pair (h, c), each" if self._states > 1 else "an array"
            raise ValueError(
                f"The state of {self} is {wanted} of shape {shape}, not "
                f"{' and '.join(map(str, shapes))}. Give lengths by keyword: lengths=..."
            )
        return parts

    def describe(self) -> str:
        extras = f", num_layers={self.num_layers}" * (self.num_layers > 1)
        extras += ", bias=False" * (vars(self)["bias_ih_l0"] is None)
        extras += ", batch_first=False" * (not self.batch_first)
        extras += f", dropout={self.dropout}" * bool(self.dropout)
        extras += ", bidirectional=True" * self.bidirectional
        return f"{self.input_size}, {self.hidden_size}{extras}"


class RNN(_Recurrent):
    """Elman's network: `h = tanh(W x + U h + b)`, or with `nonlinearity="relu"`, a rectifier."""

    _checked: ClassVar = {
        **_Recurrent._checked,
        "nonlinearity": partial(choice, among=("tanh", "relu")),
    }
    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Any = "float64",
    ) -> None:
        self.nonlinearity = nonlinearity
        settings = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *settings, dtype=dtype)

    def _step(self, x: list[Array], h: list[Array], state: list[Array]) -> list[Array]:
        return [(np.tanh if self.nonlinearity == "tanh" else relu)(x[0] + h[0])]

    def describe(self) -> str:
        return super().describe() + ", nonlinearity='relu'" * (self.nonlinearity == "relu")


class GRU(_Recurrent):
    """Gated recurrent units: a gate chooses between each unit's old state and a new candidate."""

    _gates = 3

    def _step(self, x: list[Array], h: list[Array], state: list[Array]) -> list[Array]:
        (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = x, h
        reset, keep = sigmoid(x_reset + h_reset), sigmoid(x_keep + h_keep)
        new = np.tanh(x_new + reset * h_new)
        return [keep * state[0] + (1 - keep) * new]


class LSTM(_Recurrent):
    """Long short-term memory: gates write, keep and show a cell. The state is a pair (h, c)."""

    _gates, _states = 4, 2

    def _step(self, x: list[Array], h: list[Array], state: list[Array]) -> list[Array]:
        write, keep, new, show = map(operator.add, x, h)
        cell = sigmoid(keep) * state[1] + sigmoid(write) * np.tanh(new)
        return [sigmoid(show) * np.tanh(cell), cell]


def _live_steps(lengths: Any, x: Array) -> Array:
    """For `x` of shape (T, N, features), booleans (T, N, 1) that are false on the padding."""
    lengths, steps = as_array(lengths), len(x)
    if lengths.shape != x.shape[1:-1]:
        raise ValueError(f"lengths is one number a sequence, {x.shape[1:-1]}, not {lengths.shape}.")
    message = f"With {steps} steps, lengths are whole numbers from 0 to {steps}; got {{}}."
    lengths = positions(lengths, steps + 1, message)
    times = np.arange(steps).reshape(-1, *[1] * (x.ndim - 1))
    return asarray_like(asarray_like(times, lengths) < lengths[..., None], x)
