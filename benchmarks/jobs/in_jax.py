from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import relu, sigmoid

from ..timing import Run
from . import batches as b
from .in_minigrad import first_weights

Params = list[Array]
LAYOUT = ("NHWC", "HWIO", "NHWC")


def mlp(params: Params, x: Array, activation: Any = relu) -> Array:
    for weight, bias in zip(params[:-2:2], params[1::2]):
        x = activation(x @ weight + bias)
    return x @ params[-2] + params[-1]


def pick(x: Array, places: Array) -> Array:
    return jnp.take_along_axis(x, places[..., None], -1)[..., 0]


def cross_entropy(logits: Array, labels: Array) -> Array:
    return -pick(jax.nn.log_softmax(logits), labels).mean()


def convolve(x: Array, kernel: Array, stride: int, padding: int, spread: int = 1) -> Array:
    margins = [(padding, padding)] * 2
    return lax.conv_general_dilated(x, kernel, (stride,) * 2, margins, (spread,) * 2, None, LAYOUT)


def dqn(params: Params, target: Params, *batch: Array) -> tuple[Array, Params]:
    state, action, reward, after, going = batch
    future = pick(mlp(target, after), mlp(params, after).argmax(1))
    errors = pick(mlp(params, state), action) - (reward + b.DISCOUNT * future * going)
    return jnp.mean(errors**2), target


def lstm(params: Params, words: Array, following: Array) -> Array:
    table, w_in, w_state, b_in, b_state, *head = params

    def step(state: tuple[Array, Array], x: Array) -> tuple[Any, Array]:
        write, keep, new, show = jnp.split(x + state[0] @ w_state.T, 4, -1)
        cell = sigmoid(keep) * state[1] + sigmoid(write) * jnp.tanh(new)
        return (h := sigmoid(show) * jnp.tanh(cell), cell), h

    zeros = jnp.zeros((len(words), w_state.shape[1]))
    _, outputs = lax.scan(step, (zeros, zeros), table[words.T] @ w_in.T + (b_in + b_state))
    return cross_entropy(mlp(head, outputs), following.T)


def resnet(params: Params, running: Params, x: Array, labels: Array) -> tuple[Array, Params]:
    weights, measured = iter(params), []

    def unit(x: Array, stride: int = 1) -> Array:
        x = convolve(x, next(weights), stride, 1)
        mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
        measured.append(jnp.stack([mean, variance]))
        return (x - mean) * (next(weights) * lax.rsqrt(variance + 1e-5)) + next(weights)

    for stride in 1, 2:
        x = relu(unit(x, stride))
        x = relu(x + unit(relu(unit(x))))
    loss = cross_entropy(mlp(list(weights), x.mean((1, 2))), labels)
    return loss, [0.9 * old + 0.1 * new for old, new in zip(running, measured)]


def transformer(params: Params, words: Array, following: Array) -> Array:
    def normalized(x: Array, weight: Array, bias: Array) -> Array:
        return jax.nn.standardize(x, epsilon=1e-5) * weight + bias

    x = params[0][words] + params[1]
    for p in params[2:14], params[14:26]:
        heads = (normalized(x, *p[:2]) @ p[2].T + p[3]).reshape(*words.shape, 3, b.HEADS, -1)
        mixed = jax.nn.dot_product_attention(*jnp.unstack(heads, axis=2), is_causal=True)
        x += mlp(p[4:6], mixed.reshape(x.shape))
        x += mlp(p[8:], normalized(x, *p[6:8]))
    return cross_entropy(mlp(params[26:], x), following)


def autoencoder(params: Params, x: Array) -> Array:
    h = convolve(x, params[0], 1, 2)
    h = relu(h.reshape(len(x), 16, 2, 16, 2, -1).max((2, 4)) + params[1])
    h = relu(convolve(h, params[2], 2, 1) + params[3])
    h = relu(convolve(h, params[4][::-1, ::-1].swapaxes(2, 3), 1, 2, spread=2) + params[5])
    h = convolve(h, params[6][::-1, ::-1].swapaxes(2, 3), 1, 2, spread=2) + params[7]
    return jnp.mean((h - x) ** 2)


def recsys(tables: Params, user: Array, item: Array, rating: Array) -> tuple[Params, Array]:
    """The gradient is taken by the rows, as one by the tables would be dense."""
    rows = [tables[0][user], tables[1][item]]
    loss, grads = jax.value_and_grad(lambda r: jnp.mean(((r[0] * r[1]).sum(1) - rating) ** 2))(rows)
    return [t.at[i].add(-b.SGD_RATE * g) for t, i, g in zip(tables, (user, item), grads)], loss


def dpsgd(params: Params, x: Array, labels: Array, *noise: Array) -> tuple[Params, Array]:
    one = jax.value_and_grad(lambda p, x, label: cross_entropy(mlp(p, x, jnp.tanh), label))
    loss, grads = jax.vmap(one, (None, 0, 0))(params, x, labels)
    squares = sum((g * g).reshape(len(x), -1).sum(1) for g in grads)
    shares = jnp.minimum(1, b.CLIP * lax.rsqrt(squares)) / len(x)
    means = [jnp.tensordot(shares, g, 1) + b.NOISE * z for g, z in zip(grads, noise)]
    return [p - b.SGD_RATE * g for p, g in zip(params, means)], loss.mean()


def stateless(loss_of: Callable[..., Array]) -> Callable[..., tuple[Array, Params]]:
    return lambda params, other, *batch: (loss_of(params, *batch), other)


# Each takes, and returns beside the loss, what changes without a gradient.
LOSSES = {"dqn": dqn, "resnet": resnet}
LOSSES |= {loss.__name__: stateless(loss) for loss in (lstm, transformer, autoencoder)}


def adam_step(job: str, state: Any, *batch: Array) -> tuple[Any, Array]:
    params, other, means, squares, t = state
    (loss, other), grads = jax.value_and_grad(LOSSES[job], has_aux=True)(params, other, *batch)
    means = [0.9 * m + 0.1 * g for m, g in zip(means, grads)]
    squares = [0.999 * v + 0.001 * g * g for v, g in zip(squares, grads)]
    rate, scale = b.ADAM_RATE / (1 - 0.9**t), 1 / (1 - 0.999**t)
    params = [
        p - rate * m / (jnp.sqrt(scale * v) + 1e-8) for p, m, v in zip(params, means, squares)
    ]
    if job == "dqn":
        other = [old + b.TAU * (new - old) for old, new in zip(other, params)]
    return (params, other, means, squares, t + 1), loss


def steps(job: str) -> Run:
    jax.config.update("jax_enable_x64", False)
    params = [w.transpose(2, 3, 1, 0) if w.ndim == 4 else w for w in first_weights(job)]
    batch = [x.transpose(0, 2, 3, 1) if x.ndim == 4 else x for x in b.BATCHES[job]]
    state: Any = params
    step: Any = {"recsys": recsys, "dpsgd": dpsgd}.get(job, partial(adam_step, job))
    if job in LOSSES:
        other = [np.stack([0 * w, w]) for w in params[1:-2:3]] if job == "resnet" else []
        params, other = (params[:6], params[6:]) if job == "dqn" else (params, other)
        state = params, other, [0 * w for w in params], [0 * w for w in params], np.float32(1)
    state, batch = jax.device_put((state, batch))
    jitted = jax.jit(step, donate_argnums=0)

    def run(n: int) -> float:
        nonlocal state
        for _ in range(n):
            state, loss = jitted(state, *batch)
        return float(jax.block_until_ready((state, loss))[1])

    return run
