"""The restricted Boltzmann machine."""

from functools import partial
from typing import Any, ClassVar

from .. import random
from ..arrays import Array
from ..ops.activations import sigmoid, softplus
from ..recording import no_grad
from .inputs import as_rows, as_value, probabilities
from .module import Module
from .parameters import filled, uniform_weight
from .settings import choice, count

OUT_OF_RANGE = (
    'Binary visible units take data from 0 to 1; got {}. Scale it, or use visible="gaussian".'
)


class RBM(Module):
    """A model of unlabelled rows `v`, (..., n_visible), with binary hidden units `h`.

    Visible units are "binary", for data in [0, 1], or "gaussian", for standardized data. `weight`
    is (n_visible, n_hidden) and `bias` is (n_hidden,), so that calling the machine gives what a
    sigmoid `Layer` would: the probability that each hidden unit is on. Samples carry no gradient.
    """

    _checked: ClassVar = {"visible": partial(choice, among=("binary", "gaussian"))}

    def __init__(
        self, n_visible: int, n_hidden: int, *, visible: str = "binary", dtype: Any = "float64"
    ) -> None:
        shape = count("n_visible", n_visible), count("n_hidden", n_hidden)
        self.visible = visible
        self.weight = uniform_weight(shape, 0.01**2, dtype)
        self.bias = filled(n_hidden, 0, dtype, "bias")
        self.visible_bias = filled(n_visible, 0, dtype, "visible_bias")

    def forward(self, v: Any) -> Array:
        return sigmoid(self._rows(v) @ self.weight + self.bias)

    def visible_mean(self, h: Any) -> Array:
        """The expected visible units, (..., n_visible), given hidden ones, (..., n_hidden)."""
        drive = as_rows(h, self.weight, self.bias.size, self) @ self.weight.T + self.visible_bias
        return sigmoid(drive) if self.visible == "binary" else drive

    def reconstruct(self, v: Any) -> Array:
        """`v` passed up to the hidden probabilities and down again, with no sampling."""
        return self.visible_mean(self(v))

    def free_energy(self, v: Any) -> Array:
        """-log of each row's probability, up to one constant: (..., n_visible) gives (...)."""
        v = self._rows(v)
        hidden = softplus(v @ self.weight + self.bias).sum(axis=-1)
        if self.visible == "binary":
            return -(v * self.visible_bias).sum(axis=-1) - hidden
        return 0.5 * ((v - self.visible_bias) ** 2).sum(axis=-1) - hidden

    @no_grad()
    def sample_hidden(self, v: Any) -> Array:
        """Zeros and ones, (..., n_hidden), drawn given `v`."""
        return _coins(self(v))

    @no_grad()
    def sample_visible(self, h: Any) -> Array:
        """Visible units, (..., n_visible), drawn given `h`."""
        mean = self.visible_mean(h)
        if self.visible == "binary":
            return _coins(mean)
        return mean + random.normal(mean.shape, mean.dtype, device=mean.device)

    def sample(self, v: Any, steps: int = 1) -> Array:
        """`v` after `steps` rounds of Gibbs sampling, which tend to the model's distribution."""
        for _ in range(count("steps", steps)):
            v = self.sample_visible(self.sample_hidden(v))
        return v

    def contrastive_divergence(self, v: Any, steps: int = 1) -> Array:
        """The loss to train by: the mean free energy of `v` less that of `sample(v, steps)`.

        Its gradient approximates that of the negative log-likelihood. Its value does not measure
        progress; the error of `reconstruct` is a better guide.
        """
        v = as_value(self._rows(v))
        if not v.size:
            raise ValueError(f"A loss needs at least one sample, but got shape {v.shape}.")
        if self.visible == "binary":
            v = probabilities(v, OUT_OF_RANGE)
        return (self.free_energy(v) - self.free_energy(self.sample(v, steps))).mean()

    def _rows(self, v: Any) -> Array:
        return as_rows(v, self.weight, self.visible_bias.size, self)

    def describe(self) -> str:
        return f"{self.visible_bias.size}, {self.bias.size}, visible={self.visible!r}"


def _coins(p: Array) -> Array:
    return (p > random.uniform(p.shape, p.dtype, device=p.device)).astype(p.dtype)
