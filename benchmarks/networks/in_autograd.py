"""The tanh networks with mean squared error."""

from typing import Any

import autograd.numpy as anp
from autograd import value_and_grad

from ..timing import Run, repeated
from ..workloads import Workload
from .by_hand import optimizer


def steps(w: Workload) -> Run:
    (x, y), params = w.data(), w.weights()
    update = optimizer(w, params)

    def loss_of(*params: Any) -> Any:
        h = x
        for weight, bias in zip(params[:-2:2], params[1:-2:2]):
            h = anp.tanh(anp.dot(h, weight) + bias)
        return anp.mean(anp.square(anp.dot(h, params[-2]) + params[-1] - y))

    loss_and_grads = value_and_grad(loss_of, tuple(range(len(params))))

    def step() -> float:
        loss, grads = loss_and_grads(*params)
        update(grads)
        return loss

    return repeated(step, float)
