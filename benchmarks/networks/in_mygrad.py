"""The tanh networks with mean squared error."""

from typing import Any

import mygrad

from ..timing import Run, repeated
from ..workloads import Workload
from .by_hand import optimizer


def steps(w: Workload) -> Run:
    mygrad.turn_memory_guarding_off()
    x, y = w.data()
    params: list[Any] = [mygrad.tensor(array) for array in w.weights()]
    update = optimizer(w, [p.data for p in params])

    def step() -> mygrad.Tensor:
        h: Any = x
        for weight, bias in zip(params[:-2:2], params[1:-2:2]):
            h = mygrad.tanh(mygrad.matmul(h, weight) + bias)
        loss = mygrad.mean(mygrad.square(mygrad.matmul(h, params[-2]) + params[-1] - y))
        loss.backward()
        update([p.grad for p in params])
        return loss

    return repeated(step, mygrad.Tensor.item)
