"""Layers and models."""

from .dense import MLP, Layer
from .module import Module, Sequential
from .noise import Dropout, GaussianNoise

__all__ = ["MLP", "Dropout", "GaussianNoise", "Layer", "Module", "Sequential"]
