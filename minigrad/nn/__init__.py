"""Layers and models."""

from .dense import MLP, Layer
from .embedding import Embedding
from .images import AvgPool2d, Conv2d, Flatten, MaxPool2d
from .module import Module, Sequential
from .noise import Dropout, GaussianNoise
from .normalization import BatchNorm, LayerNorm
from .rbm import RBM

__all__ = [
    "MLP",
    "RBM",
    "AvgPool2d",
    "BatchNorm",
    "Conv2d",
    "Dropout",
    "Embedding",
    "Flatten",
    "GaussianNoise",
    "Layer",
    "LayerNorm",
    "MaxPool2d",
    "Module",
    "Sequential",
]
