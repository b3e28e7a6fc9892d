"""The networks that are trained, with the data and first weights that every contestant gets."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

MOMENTUM = 0.9
# The convolutional network: two 5x5 convolutions, each with 2x2 pooling, turn an image into 256.
IMAGE, KERNELS = (1, 28, 28), ((8, 1, 5, 5), (16, 8, 5, 5))


@dataclass(frozen=True)
class Workload:
    name: str
    sizes: tuple[int, ...]
    batch: int
    activation: str = "tanh"
    classifies: bool = False  # cross-entropy, or else mean squared error
    own_loss: bool = False  # the mean squared error written out, not the library's
    adam: bool = False  # or else SGD with momentum
    dropout: float = 0.0
    dtype: str = "float32"
    convolves: bool = False
    device: str = "cpu"  # only minigrad and PyTorch look at it

    def __str__(self) -> str:
        return self.name

    @property
    def lr(self) -> float:
        return 0.001 if self.adam else 0.01

    @property
    def flops(self) -> int:
        """In a step's matrix products: three a layer, but the input needs no gradient."""
        products = [2 * self.batch * n_in * n_out for n_in, n_out in pairwise(self.sizes)]
        return 3 * sum(products) - products[0]

    def weights(self) -> list[np.ndarray]:
        """Weight, bias, weight, bias and so on."""
        rng, arrays = np.random.default_rng(0), []
        for shape in KERNELS if self.convolves else ():
            arrays += [rng.normal(0, np.prod(shape[1:]) ** -0.5, shape), np.zeros(shape[0])]
        for n_in, n_out in pairwise(self.sizes):
            arrays += [rng.normal(0, n_in**-0.5, (n_in, n_out)), np.zeros(n_out)]
        return [array.astype(self.dtype) for array in arrays]

    def data(self, batches: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Random rows, and targets that can be learned from them in part."""
        rng, rows = np.random.default_rng(1), batches * self.batch
        x = rng.normal(size=(rows, *(IMAGE if self.convolves else self.sizes[:1])))
        flat = x.reshape(rows, -1)
        y = flat @ rng.normal(0, flat.shape[1] ** -0.5, (flat.shape[1], self.sizes[-1]))
        y += rng.normal(0, 0.3, y.shape)
        return x.astype(self.dtype), y.argmax(axis=1) if self.classifies else y.astype(self.dtype)


MLPS = {
    workload.name: workload
    for workload in (
        Workload("moons", (2, 16, 16, 1), 100),
        Workload("table", (20, 64, 64, 3), 32),
        Workload("digits", (64, 128, 10), 32),
        Workload("chain", (4, 32, 16, 4), 10_000),
        Workload("mnist", (784, 128, 10), 64),
        Workload("tang", (70, 512, 512, 10), 200),
        Workload("128-256-256-16", (128, 256, 256, 16), 96),
        Workload("256-1024-1024-8", (256, 1024, 1024, 8), 96),
    )
}
CNN = Workload("cnn", (256, 120, 10), 64, "relu", classifies=True, convolves=True)
WORKLOADS = {**MLPS, "cnn": CNN}


def variants_of(workload: Workload) -> list[Workload]:
    name, (*widths, outputs) = workload.name, workload.sizes
    classifier = replace(workload, sizes=(*widths, max(outputs, 2)), classifies=True)
    return [
        replace(classifier, name=f"{name}, cross-entropy and Adam", adam=True),
        replace(workload, name=f"{name}, ReLU and dropout", activation="relu", dropout=0.2),
        replace(workload, name=f"{name}, float64", dtype="float64"),
    ]


def random_workloads(seed: int) -> list[Workload]:
    """Sizes that nobody chose, from small to large, with one or two hidden layers."""
    rng, workloads = np.random.default_rng(seed), []
    for widest in (30, 60, 120, 500):
        *widths, batch = rng.integers(widest // 6, widest, rng.integers(3, 5)).tolist()
        sizes = (*widths, int(rng.integers(1, 13)))
        workloads.append(
            Workload(f"random {'-'.join(map(str, sizes))}, batch {batch}", sizes, batch)
        )
    return workloads
