"""Optimizers, gradient clipping and learning-rate schedules."""

from .base import Optimizer
from .clipping import clip_grad_norm, clip_grad_value
from .rules import SGD, Adam, AdamW, LaggedSGD, RMSprop
from .schedules import CosineDecay, ExponentialDecay, LinearDecay, StepDecay, Warmup

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "CosineDecay",
    "ExponentialDecay",
    "LaggedSGD",
    "LinearDecay",
    "Optimizer",
    "RMSprop",
    "StepDecay",
    "Warmup",
    "clip_grad_norm",
    "clip_grad_value",
]
