from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..timing import Run
from ..workloads import KERNELS, MOMENTUM, Workload

# Everything that training changes, by name. It is donated to each call.
State = dict[str, Any]


def loss_of(
    w: Workload, params: list[jax.Array], x: jax.Array, y: jax.Array, key: Any
) -> jax.Array:
    layers = list(zip(params[::2], params[1::2]))
    if w.convolves:
        for kernel, bias in layers[: len(KERNELS)]:
            x = lax.conv_general_dilated(
                x, kernel, (1, 1), "VALID", None, None, ("NHWC", "HWIO", "NHWC")
            )
            n, height, width, channels = x.shape
            pools = x.reshape(n, height // 2, 2, width // 2, 2, channels)
            x = jax.nn.relu(pools.max(axis=(2, 4)) + bias)
        x, layers = x.transpose(0, 3, 1, 2).reshape(len(x), -1), layers[len(KERNELS) :]
    for i, (weight, bias) in enumerate(layers[:-1]):
        x = getattr(jax.nn, w.activation)(x @ weight + bias)
        if w.dropout:
            kept = jax.random.uniform(jax.random.fold_in(key, i), x.shape, "float32") >= w.dropout
            x = jnp.where(kept, x / (1 - w.dropout), 0)
    out = x @ layers[-1][0] + layers[-1][1]
    if w.classifies:
        return -jnp.take_along_axis(jax.nn.log_softmax(out), y[:, None], axis=1).mean()
    return jnp.mean((out - y) ** 2)


def step(w: Workload, state: State, batch: tuple[jax.Array, jax.Array]) -> tuple[State, jax.Array]:
    new, key = dict(state), None
    if w.dropout:
        new["key"], key = jax.random.split(state["key"])
    loss, grads = jax.value_and_grad(partial(loss_of, w))(state["params"], *batch, key)
    if w.adam:
        new["t"] = t = state["t"] + 1
        new["m"] = [0.9 * m + 0.1 * g for m, g in zip(state["m"], grads)]
        new["v"] = [0.999 * v + 0.001 * g * g for v, g in zip(state["v"], grads)]
        first, second = 1 / (1 - 0.9**t), 1 / (1 - 0.999**t)
        moves = [first * m / (jnp.sqrt(second * v) + 1e-8) for m, v in zip(new["m"], new["v"])]
    else:
        new["m"] = moves = [MOMENTUM * m + g for m, g in zip(state["m"], grads)]
    new["params"] = [p - w.lr * move for p, move in zip(state["params"], moves)]
    return new, loss


def start(w: Workload, x: np.ndarray, y: np.ndarray) -> tuple[State, tuple[jax.Array, jax.Array]]:
    """The first state and the data, on the device and with channels last."""
    jax.config.update("jax_enable_x64", w.dtype == "float64")
    params = [a.transpose(2, 3, 1, 0) if a.ndim == 4 else a for a in w.weights()]
    state: State = {"params": params, "m": [np.zeros_like(p) for p in params]}
    if w.adam:
        state |= {"v": [np.zeros_like(p) for p in params], "t": np.zeros((), w.dtype)}
    if w.dropout:
        state["key"] = jax.random.key(0)
    return jax.device_put((state, (x.transpose(0, 2, 3, 1) if w.convolves else x, y)))


def steps(w: Workload) -> Run:
    state, batch = start(w, *w.data())
    jitted = jax.jit(partial(step, w), donate_argnums=0)

    def run(n: int) -> float:
        nonlocal state
        for _ in range(n):
            state, loss = jitted(state, batch)
        return float(jax.block_until_ready((state, loss))[1])

    return run


def epochs(w: Workload, x: np.ndarray, y: np.ndarray) -> Run:
    """Native loops, except that XLA runs a convolution several times slower inside one."""
    state, data = start(w, x, y)
    rng = np.random.default_rng(0)  # jax.random.permutation sorts, which is far slower

    @partial(jax.jit, donate_argnums=0)
    def repeat(state: State, data: Any, n: int) -> tuple[State, jax.Array]:
        first = (state, jnp.zeros((), w.dtype))
        return lax.fori_loop(0, n, lambda _, carry: step(w, carry[0], data), first)

    def step_on(data: Any, state: State, rows: jax.Array) -> tuple[State, jax.Array]:
        return step(w, state, (data[0][rows], data[1][rows]))

    one_step = jax.jit(step_on, donate_argnums=1)
    scan = jax.jit(lambda data, *rest: lax.scan(partial(step_on, data), *rest), donate_argnums=1)

    def run(n: int) -> float:
        nonlocal state
        if len(x) == w.batch and not w.convolves:
            state, losses = repeat(state, data, n)
        else:
            for _ in range(n):
                order = rng.permutation(len(x)).astype(np.int32).reshape(-1, w.batch)
                if w.convolves:
                    losses = [0.0] * len(order)
                    for i, rows in enumerate(order):
                        state, losses[i] = one_step(data, state, rows)
                else:
                    state, losses = scan(data, state, order)
        return float(np.mean(np.asarray(jax.block_until_ready((state, losses))[1])))

    return run
