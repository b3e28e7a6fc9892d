from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import losses, nn, optim
from minigrad.arrays import moved

from ..timing import Run, repeated
from ..workloads import KERNELS, MOMENTUM, Workload


def build(w: Workload) -> tuple[nn.Module, optim.Optimizer, Callable[..., Any]]:
    model: nn.Module = nn.MLP(
        w.sizes[0], w.sizes[1:], w.activation, dropout=w.dropout, dtype=w.dtype
    )
    if w.convolves:
        stages: list[Any] = []
        for n_out, n_in, size, _ in KERNELS:
            stages += [nn.Conv2d(n_in, n_out, size, dtype=w.dtype), mg.relu, nn.MaxPool2d(2)]
        model = nn.Sequential(*stages, nn.Flatten(), model)
    params = model.to(w.device).parameters()
    for parameter, array in zip(params, w.weights(), strict=True):
        parameter.data = array
    opt = optim.Adam(params, w.lr) if w.adam else optim.SGD(params, w.lr, MOMENTUM)
    if w.own_loss:
        return model, opt, lambda out, y: ((out - y) ** 2).mean()
    return model, opt, losses.cross_entropy if w.classifies else losses.mse


def steps(w: Workload, jit: bool = True) -> Run:
    (model, opt, criterion), (x, y) = build(w), (moved(array, w.device) for array in w.data())

    def step(x: np.ndarray, y: np.ndarray) -> mg.Value:
        opt.zero_grad()
        loss = criterion(model(x), y)
        loss.backward()
        opt.step()
        return loss

    call = mg.jit(step) if jit else step
    return repeated(lambda: call(x, y), mg.Value.item)


def epochs(w: Workload, x: np.ndarray, y: np.ndarray, jit: bool | str = "auto") -> Run:
    model, opt, loss = build(w)
    settings: dict[str, Any] = {
        "batch_size": w.batch,
        "shuffle": len(x) > w.batch,
        "jit": jit,
        "progress": False,
    }
    return lambda n: mg.fit(model, x, y, loss=loss, optimizer=opt, epochs=n, **settings).loss[-1]
