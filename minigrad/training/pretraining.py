"""Greedy pre-training: each hidden layer learns, without labels, to model the one below."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from .. import losses
from ..core import Value
from ..nn import MLP, RBM, Dropout, Layer, Module
from ..nn.columns import columns_after_training, set_trained_columns
from ..nn.evaluation import evaluating
from ..nn.module import name_of
from ..nn.settings import amount, choice, count
from ..ops.activations import sigmoid
from ..optim import Adam, Optimizer
from .data.arrays import checked_rows
from .fitting import Switch, fit
from .history import History
from .prediction import BATCH_SIZE, outputs

NEEDS_BOUNDS = (
    "{} needs sigmoid or tanh units, whose outputs can stand for probabilities, but hidden layer "
    '{} has {}. Build the MLP with one of those, or use method="autoencoder" without sparsity.'
)


def pretrain(
    mlp: MLP,
    X: Any,
    *,
    method: Literal["rbm", "autoencoder"] = "autoencoder",
    epochs: int = 10,
    batch_size: int | None = 32,
    optimizer: Callable[[list[Value]], Optimizer] = Adam,
    noise: float = 0.0,
    sparsity: float | None = None,
    sparsity_weight: float = 1.0,
    gibbs_steps: int = 1,
    jit: Switch = "auto",
    progress: Switch = "auto",
) -> list[History]:
    """Set the hidden layers of `mlp` from unlabelled rows `X`, (N, n_in), first layer first.

    Each trains for `epochs` on what the one below gives, with the optimizer that
    `optimizer(parameters)` makes. The output layer is left as it is, and so is a frozen layer.
    Returns a history for each layer trained. On an error, the model is as it was.

    method           "rbm" trains by contrastive divergence with `gibbs_steps` rounds of sampling,
                     and "autoencoder" to reconstruct the layer's input
    noise            the share of an autoencoder's inputs that is set to zero (denoising)
    sparsity         the share of rows for which each unit should be on; `losses.kl_sparsity` of
                     that, times `sparsity_weight`, is added to a loss that is summed over inputs
    """
    if not isinstance(mlp, MLP):
        raise TypeError(f"pretrain takes an nn.MLP, not {type(mlp).__name__}.")
    choice("method", method, ("rbm", "autoencoder"))
    if not callable(optimizer):
        raise TypeError("Each layer needs its own optimizer. Pass lambda p: optim.SGD(p, lr=0.1).")
    if amount("noise", noise, below=1) and method == "rbm":
        raise ValueError('noise is for method="autoencoder". An RBM samples its own.')
    if count("gibbs_steps", gibbs_steps) > 1 and method != "rbm":
        raise ValueError('gibbs_steps is for method="rbm".')
    hidden = mlp.layers[:-1]
    if not hidden:
        raise ValueError("This MLP has no hidden layer to pre-train.")
    for i, layer in enumerate(hidden):
        bounded = _applies(layer, sigmoid) or _applies(layer, np.tanh)
        if (method == "rbm" or sparsity is not None) and not bounded:
            need = "An RBM" if method == "rbm" else "Sparsity"
            raise ValueError(NEEDS_BOUNDS.format(need, i, name_of(layer.activation)))
        if method == "rbm" and layer.bias is None:
            raise ValueError(f"An RBM needs a bias, but hidden layer {i} has none.")
    rows, columns = checked_rows(X, "X")[:], columns_after_training(mlp, X=X)
    if rows.shape[1:] != (hidden[0].n_in,):
        raise ValueError(f"This MLP takes X of shape (N, {hidden[0].n_in}), not {rows.shape}.")
    strength = amount("sparsity_weight", sparsity_weight)
    share = None if sparsity is None else amount("sparsity", sparsity, most=1)

    def sparse(learner: Any, x: Any) -> Value:
        return strength * losses.kl_sparsity(learner.probabilities(x), share or 0)

    before, histories, signed = mlp.state_dict(), [], False
    try:
        for layer in hidden:
            if layer.weight.requires_grad:
                # What tanh gives, from -1 to 1, is modelled as probabilities.
                binary = signed or (rows.min() >= 0 and rows.max() <= 1)
                inputs = (rows + 1) / 2 if signed and method == "rbm" else rows
                learner: Machine | Autoencoder
                if method == "rbm":
                    learner = Machine(layer, binary, gibbs_steps)
                else:
                    learner = Autoencoder(layer, binary and not signed, noise)
                history = fit(
                    learner.to(layer.weight.device),
                    inputs,
                    inputs,
                    loss=learner.loss,
                    optimizer=optimizer(learner.parameters()),
                    epochs=epochs,
                    batch_size=batch_size,
                    penalty=None if share is None else sparse,
                    jit=jit,
                    progress=progress,
                )
                histories.append(history)
                if isinstance(learner, Machine):
                    learner.copy_to(layer, signed)
            if layer is not hidden[-1]:
                rows, signed = outputs(layer, rows, BATCH_SIZE), _applies(layer, np.tanh)
    except Exception:
        mlp.load_state_dict(before)
        raise
    set_trained_columns(mlp, columns)
    return histories


def _applies(layer: Layer, function: Callable[[Any], Any]) -> bool:
    """Whether the layer's activation is this function, however it was written."""
    points = np.linspace(-8, 8, 9)[:, None].repeat(layer.n_out, axis=1)
    with evaluating(layer):
        probe = Value(points).to(layer.weight.device)
        found: Any = None if layer.activation is None else layer.activation(probe)
        return np.shape(found) == points.shape and np.allclose(found, function(probe))


class Autoencoder(Module):
    """A layer, and a decoder that reuses its weights. Inputs in [0, 1] are taken as `binary`."""

    def __init__(self, layer: Layer, binary: bool, noise: float) -> None:
        self.layer, self.binary, self.noise = layer, binary, Dropout(noise)
        self.tanh = _applies(layer, np.tanh)
        self.bias = Value(np.zeros(layer.n_in, layer.weight.dtype), "bias")

    def forward(self, x: Any) -> Value:
        return self.layer(self.noise(x)) @ self.layer.weight.T + self.bias

    def loss(self, decoded: Value, x: Any) -> Value:
        mean = (
            losses.binary_cross_entropy(decoded, x) if self.binary else losses.mse(decoded, x) / 2
        )
        return mean * self.layer.n_in

    def probabilities(self, x: Any) -> Value:
        return (self.layer(x) + 1) / 2 if self.tanh else self.layer(x)


class Machine(Module):
    """An RBM of a layer's shape. It makes no prediction, so its loss does all the work."""

    def __init__(self, layer: Layer, binary: bool, steps: int) -> None:
        visible = "binary" if binary else "gaussian"
        self.rbm = RBM(layer.n_in, layer.n_out, visible=visible, dtype=layer.weight.dtype)
        self.steps = steps

    def forward(self, x: Any) -> Any:
        return x

    def loss(self, _: Any, x: Any) -> Value:
        return self.rbm.contrastive_divergence(x, self.steps)

    def probabilities(self, x: Any) -> Value:
        return self.rbm(x)

    def copy_to(self, layer: Any, signed: bool) -> None:
        """Make `layer` give the hidden probabilities p, or with tanh, 2p - 1."""
        weight, bias = self.rbm.weight.data, self.rbm.bias.data
        if signed:  # the machine saw (x + 1) / 2
            weight, bias = weight / 2, bias + weight.sum(axis=0) / 2
        scale = 0.5 if _applies(layer, np.tanh) else 1  # tanh(z / 2) = 2 sigmoid(z) - 1
        layer.weight.data, layer.bias.data = scale * weight, scale * bias
