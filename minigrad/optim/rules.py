"""The optimizers' formulas. All but `LaggedSGD` give the numbers of their PyTorch namesakes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..arrays import Array
from ..core import Value
from ..nn.settings import amount, flag
from .base import Optimizer, Rate


class SGD(Optimizer):
    """Gradient descent: `velocity = momentum * velocity + g`, then `w -= lr * velocity`."""

    slots = ("velocity",)

    def __init__(
        self,
        params: Iterable[Value],
        lr: Rate,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr)
        self.momentum = amount("momentum", momentum, most=1)
        self.nesterov = flag("nesterov", nesterov)
        self.weight_decay = amount("weight_decay", weight_decay)
        if nesterov and not momentum:
            raise ValueError("nesterov=True needs a momentum above 0.")

    def update(self, w: Array, g: Array, t: Any, velocity: Array) -> tuple[Array, ...]:
        if self.weight_decay:
            g = g + self.weight_decay * w
        if self.momentum:
            velocity = self.momentum * velocity
            velocity += g  # in place on a new array, which saves making another
            g = g + self.momentum * velocity if self.nesterov else velocity
        moved = -self.lr * g
        moved += w
        return moved, velocity


class LaggedSGD(Optimizer):
    """`w -= lr * g + momentum * previous g`, the rule of many classic backpropagation listings.

    Unlike the usual momentum, it remembers one step only, and `lr` does not scale that term.
    """

    slots = ("previous",)

    def __init__(self, params: Iterable[Value], lr: Rate, momentum: float) -> None:
        super().__init__(params, lr)
        self.momentum = amount("momentum", momentum)

    def update(self, w: Array, g: Array, t: Any, previous: Array) -> tuple[Array, ...]:
        return w - self.lr * g - self.momentum * previous, g


class Adam(Optimizer):
    """Steps of the gradient's running mean over its running root mean square.

    `betas` are the decay rates of those two. `weight_decay * w` is added to the gradient.
    """

    slots = ("mean", "mean_square")

    def __init__(
        self,
        params: Iterable[Value],
        lr: Rate = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr)
        if np.shape(betas) != (2,):
            raise ValueError(f"betas is a pair such as (0.9, 0.999), not {betas!r}.")
        self.betas = tuple(amount("Each of betas", beta, below=1) for beta in betas)
        self.eps = amount("eps", eps)
        self.weight_decay = amount("weight_decay", weight_decay)

    def update(self, w: Array, g: Array, t: Any, mean: Array, square: Array) -> tuple[Array, ...]:
        if self.weight_decay:
            w, g = self._decayed(w, g)
        beta1, beta2 = self.betas
        mean = beta1 * mean + (1 - beta1) * g
        square = beta2 * square + (1 - beta2) * g * g
        # Both started at zero. These two numbers undo that bias.
        rate, scale = self.lr / (1 - beta1**t), (1 - beta2**t) ** -0.5
        return w - rate * mean / (scale * np.sqrt(square) + self.eps), mean, square

    def _decayed(self, w: Array, g: Array) -> tuple[Array, Array]:
        return w, g + self.weight_decay * w


class AdamW(Adam):
    """`Adam` whose decay shrinks the weights directly, by `lr * weight_decay` a step."""

    # Only the default decay differs. It is written out so that the signature shows it.
    def __init__(
        self,
        params: Iterable[Value],
        lr: Rate = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def _decayed(self, w: Array, g: Array) -> tuple[Array, Array]:
        return w * (1 - self.lr * self.weight_decay), g


class RMSprop(Optimizer):
    """Steps of the gradient over its running root mean square, whose decay rate is `alpha`.

    With `centered=True`, the divisor is the running standard deviation instead.
    """

    slots = ("mean_square", "mean", "velocity")

    def __init__(
        self,
        params: Iterable[Value],
        lr: Rate = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
    ) -> None:
        super().__init__(params, lr)
        self.alpha = amount("alpha", alpha, below=1)
        self.eps = amount("eps", eps)
        self.weight_decay = amount("weight_decay", weight_decay)
        self.momentum = amount("momentum", momentum, most=1)
        self.centered = flag("centered", centered)

    def update(
        self, w: Array, g: Array, t: Any, square: Array, mean: Array, velocity: Array
    ) -> tuple[Array, ...]:
        if self.weight_decay:
            g = g + self.weight_decay * w
        spread = square = self.alpha * square + (1 - self.alpha) * g * g
        if self.centered:
            mean = self.alpha * mean + (1 - self.alpha) * g
            spread = np.maximum(square - mean * mean, 0)  # rounding can take it below zero
        g = g / (np.sqrt(spread) + self.eps)
        if self.momentum:
            g = velocity = self.momentum * velocity + g
        return w - self.lr * g, square, mean, velocity
