from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ..timing import Run, repeated
from ..workloads import KERNELS, MOMENTUM, Workload


def build(w: Workload) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    layers: list[nn.Module] = []
    if w.convolves:
        for n_out, n_in, size, _ in KERNELS:
            layers += [nn.Conv2d(n_in, n_out, size), nn.MaxPool2d(2), nn.ReLU()]
        layers.append(nn.Flatten())
    for n_in, n_out in pairwise(w.sizes[:-1]):
        layers += [nn.Linear(n_in, n_out), nn.Tanh() if w.activation == "tanh" else nn.ReLU()]
        layers += [nn.Dropout(w.dropout)] if w.dropout else []
    model: Any = nn.Sequential(*layers, nn.Linear(w.sizes[-2], w.sizes[-1]))
    for parameter, array in zip(model.parameters(), w.weights(), strict=True):
        parameter.data = torch.from_numpy((array.T if array.ndim == 2 else array).copy())
    params = list(model.to(w.device, memory_format=torch.channels_last).parameters())
    opt: torch.optim.Optimizer
    if w.adam:
        opt = torch.optim.Adam(params, w.lr, fused=True)
    else:
        opt = torch.optim.SGD(params, w.lr, MOMENTUM, fused=True)
    criterion = functional.cross_entropy if w.classifies else functional.mse_loss

    def step(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        opt.zero_grad()
        loss = ((model(x) - y) ** 2).mean() if w.own_loss else criterion(model(x), y)
        loss.backward()
        opt.step()
        return loss.detach()

    return step


def steps(w: Workload) -> Run:
    step, (x, y) = build(w), (torch.from_numpy(array).to(w.device) for array in w.data())
    return repeated(lambda: step(x, y), float)


def epochs(w: Workload, x: np.ndarray, y: np.ndarray) -> Run:
    step, (inputs, targets) = build(w), (torch.from_numpy(a).to(w.device) for a in (x, y))

    def epoch() -> list[torch.Tensor]:
        if len(x) == w.batch:
            return [step(inputs, targets)]
        order = torch.randperm(len(x), device=w.device)  # a DataLoader is slower
        return list(map(step, inputs[order].split(w.batch), targets[order].split(w.batch)))

    return repeated(epoch, lambda losses: torch.stack(losses).mean().item())
