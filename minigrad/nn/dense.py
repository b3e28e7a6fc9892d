"""Fully connected layers."""

from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from typing import Any, ClassVar

from ..arrays import Array
from ..ops import activations, arithmetic
from ..ops.products import affine
from .inputs import as_rows
from .module import Module, name_of
from .noise import Dropout
from .parameters import filled, uniform_weight
from .settings import amount, count, flag

Activation = str | Callable[[Any], Any] | None


def tanh(x: Any) -> Array:
    return arithmetic.tanh(x)  # np.tanh, without the detour through NumPy's dispatch


# These pass on about half of their input's variance, so their weights start larger.
RECTIFIERS: dict[str, Callable[[Any], Any]] = {
    "relu": activations.relu,
    "leaky_relu": activations.leaky_relu,
    "softplus": activations.softplus,
    "gelu": activations.gelu,
    "silu": activations.silu,
}
ACTIVATIONS: dict[str, Callable[[Any], Any] | None] = {
    "linear": None,
    "identity": None,
    "tanh": tanh,
    "sigmoid": activations.sigmoid,
    "softmax": activations.softmax,
    "log_softmax": activations.log_softmax,
    **RECTIFIERS,
}


def _function(activation: Activation) -> Callable[[Any], Any] | None:
    if isinstance(activation, str):
        if activation not in ACTIVATIONS:
            names = ", ".join(ACTIVATIONS)
            raise ValueError(f"No activation is named {activation!r}. Use a function, or: {names}.")
        return ACTIVATIONS[activation]
    if isinstance(activation, type):
        raise TypeError(f"The activation is a class. Make one: {activation.__name__}(...).")
    if activation is not None and not callable(activation):
        raise TypeError(f"An activation is a name, a function or None, not {activation!r}.")
    return activation


def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    return x @ weight if bias is None else affine(x, weight, bias)


class Layer(Module):
    """`activation(x @ weight + bias)`, from shape (..., n_in) to (..., n_out).

    `weight` is (n_in, n_out) and `bias` is (n_out,) or None. The activation is a name, any function
    or None. The input, which may also be a list of scalar `Value`s, is cast to `dtype`.
    """

    _checked: ClassVar = {"activation": lambda _, activation: _function(activation)}
    _transposed_in_torch = "weight"

    def __init__(
        self,
        n_in: int,
        n_out: int,
        activation: Activation = None,
        *,
        bias: bool = True,
        dtype: Any = "float64",
    ) -> None:
        n_in, n_out, bias = count("n_in", n_in), count("n_out", n_out), flag("bias", bias)
        self.activation: Any = activation
        # He's variance for rectifiers, and Glorot's for the rest.
        fan = n_in if self.activation in RECTIFIERS.values() else n_in + n_out
        self.weight = uniform_weight((n_in, n_out), 2 / fan, dtype)
        self.bias = filled(n_out, 0, dtype, "bias") if bias else None

    @property
    def n_in(self) -> int:
        """The size of the input's last axis."""
        return self.weight.shape[0]

    @property
    def n_out(self) -> int:
        """The size of the output's last axis."""
        return self.weight.shape[1]

    def forward(self, x: Any) -> Array:
        weight, bias = self.weight, self.bias
        x = as_rows(x, weight, weight.shape[0], self)
        out = x @ weight if bias is None else affine(x, weight, bias)
        return out if self.activation is None else self.activation(out)

    def describe(self) -> str:
        activation = "" if self.activation is None else f", {name_of(self.activation)}"
        return f"{self.n_in}, {self.n_out}{activation}{', bias=False' * (self.bias is None)}"


class MLP(Module):
    """A stack of `Layer`s, kept in `layers`, from shape (..., n_in) to (..., sizes[-1]).

    Hidden layers use `activation` and are followed by `dropout`; the last layer uses `output`.
    `bias` is one flag for all layers, or a list of one flag a layer.
    """

    def __init__(
        self,
        n_in: int,
        sizes: Sequence[int],
        activation: Activation = "tanh",
        *,
        output: Activation = None,
        bias: bool | Sequence[bool] = True,
        dropout: float = 0.0,
        dtype: Any = "float64",
    ) -> None:
        if not isinstance(sizes, Iterable):
            raise TypeError(f"sizes lists each layer's width, as in [16, 1]; got {sizes!r}.")
        widths = [count("Each of sizes", size) for size in sizes]
        if not widths:
            raise ValueError("sizes must hold at least the width of the output layer.")
        biases = list(bias) if isinstance(bias, Iterable) else [bias] * len(widths)
        if len(biases) != len(widths):
            raise ValueError(f"bias has {len(biases)} flag(s) for {len(widths)} layer(s).")
        functions = [_function(activation)] * (len(widths) - 1) + [_function(output)]
        dropout = amount("dropout", dropout, most=1)
        self.layers = [
            Layer(before, after, function, bias=has_bias, dtype=dtype)
            for before, after, function, has_bias in zip([n_in, *widths], widths, functions, biases)
        ]
        self.dropout: Any = dropout

    def __setattr__(self, name: str, new: Any) -> None:
        if name == "dropout" and isinstance(new, Real):
            p = amount(name, new, most=1)
            new = Dropout(p) if p else None
            if new and not self.training:
                new.eval()
        super().__setattr__(name, new)

    def forward(self, x: Any) -> Array:
        for layer in self.layers[:-1]:
            x = layer(x) if self.dropout is None else self.dropout(layer(x))
        return self.layers[-1](x)
