"""The optimizers' formulas. All but `LaggedSGD` give the numbers of their PyTorch namesakes."""

from functools import partial
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array
from ..nn.settings import amount, flag
from .base import Optimizer, Params, Rate


def _betas(name: str, betas: Any) -> tuple[float, ...]:
    if np.shape(betas) != (2,):
        raise ValueError(f"betas is a pair such as (0.9, 0.999), not {betas!r}.")
    return tuple(amount("Each of betas", beta, below=1) for beta in betas)


_share = partial(amount, most=1)


class SGD(Optimizer):
    """Gradient descent: `velocity = momentum * velocity + g`, then `w -= lr * velocity`."""

    slots = ("velocity",)
    _checked: ClassVar = {"momentum": _share, "nesterov": flag, "weight_decay": amount}

    def __init__(
        self,
        params: Params,
        lr: Rate | None = None,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr)
        self.momentum = momentum
        self.nesterov = nesterov
        self.weight_decay = weight_decay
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

    def _moves_only_used_rows(self) -> bool:
        is_plain = not (self.momentum or self.weight_decay)
        return is_plain and self.update == SGD.update.__get__(self)  # a subclass may have its own


class LaggedSGD(Optimizer):
    """`w -= lr * g + momentum * previous g`, the rule of many classic backpropagation listings.

    Unlike the usual momentum, it remembers one step only, and `lr` does not scale that term.
    """

    slots = ("previous",)
    _checked: ClassVar = {"momentum": amount}

    def __init__(self, params: Params, lr: Rate, momentum: float) -> None:
        super().__init__(params, lr)
        self.momentum = momentum

    def update(self, w: Array, g: Array, t: Any, previous: Array) -> tuple[Array, ...]:
        return w - self.lr * g - self.momentum * previous, g


class Adam(Optimizer):
    """Steps of the gradient's running mean over its running root mean square.

    `betas` are the decay rates of those two. `weight_decay * w` is added to the gradient.
    """

    slots = ("mean", "mean_square")
    _checked: ClassVar = {"betas": _betas, "eps": amount, "weight_decay": amount}

    def __init__(
        self,
        params: Params,
        lr: Rate = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr)
        self.betas = betas
        self.eps = eps
        self.weight_decay = weight_decay

    def update(self, w: Array, g: Array, t: Any, mean: Array, square: Array) -> tuple[Array, ...]:
        if self.weight_decay:
            w, g = self._decayed(w, g)
        beta1, beta2 = self.betas
        mean = beta1 * mean
        mean += (1 - beta1) * g  # in place on a new array, which saves making another
        square = beta2 * square
        square += (1 - beta2) * g * g
        # Both started at zero. These two numbers undo that bias.
        rate, share = self.lr / (1 - beta1**t), (1 - beta2**t) ** 0.5
        root = np.sqrt(square)
        root += share * self.eps
        moved = mean / root
        moved *= -rate * share
        moved += w
        return moved, mean, square

    def _decayed(self, w: Array, g: Array) -> tuple[Array, Array]:
        return w, g + self.weight_decay * w


class AdamW(Adam):
    """`Adam` whose decay shrinks the weights directly, by `lr * weight_decay` a step."""

    # Only the default decay differs. It is written out so that the signature shows it.
    def __init__(
        self,
        params: Params,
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
    _checked: ClassVar = {
        "alpha": partial(amount, below=1),
        "eps": amount,
        "weight_decay": amount,
        "momentum": _share,
        "centered": flag,
    }

    def __init__(
        self,
        params: Params,
        lr: Rate = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
    ) -> None:
        super().__init__(params, lr)
        self.alpha = alpha
        self.eps = eps
        self.weight_decay = weight_decay
        self.momentum = momentum
        self.centered = centered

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
