"""Layers and models."""

from .attention import MultiheadAttention
from .dense import MLP, Layer
from .embedding import Embedding
from .images import AvgPool2d, Conv1d, Conv2d, ConvTranspose2d, Flatten, MaxPool2d
from .module import Module, Sequential
from .noise import Dropout, GaussianNoise
from .normalization import BatchNorm, GroupNorm, LayerNorm
from .rbm import RBM
from .recurrent import GRU, LSTM, RNN
from .upsampling import Upsample

__all__ = [
    "GRU",
    "LSTM",
    "MLP",
    "RBM",
    "RNN",
    "AvgPool2d",
    "BatchNorm",
    "Conv1d",
    "Conv2d",
    "ConvTranspose2d",
    "Dropout",
    "Embedding",
    "Flatten",
    "GaussianNoise",
    "GroupNorm",
    "Layer",
    "LayerNorm",
    "MaxPool2d",
    "Module",
    "MultiheadAttention",
    "Sequential",
    "Upsample",
]
