"""Seeded random programs over odd shapes, for comparing jitted results with eager ones."""

import numpy as np

import minigrad as mg
from minigrad.ops.windows import windows

SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 10, 15, 16, 17, 23, 33, 50, 64, 67]

# Smooth and well conditioned, so that differences in rounding stay small.
UNARY = [
    np.tanh,
    np.negative,
    np.sin,
    np.cos,
    mg.sigmoid,
    mg.softplus,
    lambda x: np.exp(np.tanh(x)),
    lambda x: np.expm1(-(x**2)),
    lambda x: np.log(1.5 + x**2),
    lambda x: np.log1p(x * x),
    lambda x: np.sqrt(x**2 + 1),
    lambda x: (x**2 + 1) ** -1.5,
    lambda x: np.tanh(x) ** 3,
    lambda x: mg.relu(x) * np.tanh(x),
    lambda x: abs(x) * np.tanh(x),
    lambda x: np.where(x > 0, np.tanh(x), x),
]
BINARY = [
    np.add,
    np.subtract,
    lambda a, b: a * np.tanh(b),
    lambda a, b: a / (2 + b * b),
    lambda a, b: np.maximum(a, b) + np.minimum(a, b),
]


class RandomProgram:
    """`program(*program.inputs)` runs the same operations every time, and returns gradients too."""

    def __init__(self, seed, dtype, special=False):
        self.seed, self.dtype, self.special = seed, dtype, special
        self.inputs, self.rng = [], np.random.default_rng([seed, 1])
        with np.errstate(all="ignore"):
            self._run(self._new_input)

    def __call__(self, *inputs):
        remaining = iter(inputs)
        return self._run(lambda shape, below=None: next(remaining))

    def _new_input(self, shape, below=None):
        if below is not None:
            array = self.rng.integers(-below, below, shape)
        else:
            array = self.rng.normal(size=shape).astype(self.dtype)
            if self.special and self.rng.random() < 0.3:
                array.flat[self.rng.integers(array.size)] = self.rng.choice(
                    [np.nan, np.inf, -np.inf]
                )
        self.inputs.append(array)
        return array

    def _run(self, new_input):
        rng, leaves = np.random.default_rng(self.seed), []

        def pick(options):
            return options[rng.integers(len(options))]

        def leaf(*shape):
            leaves.append(mg.Value(new_input(shape)))
            return leaves[-1]

        x = leaf(*[pick(SIZES) for _ in range(rng.integers(1, 4))])
        kept = [x]
        for _ in range(rng.integers(2, 9)):
            if x.ndim == 0 or x.size > 50_000 or x.ndim > 4:
                x = leaf(pick(SIZES), pick(SIZES)) * x.mean()
            axis = int(rng.integers(x.ndim))
            n, before = x.shape[axis], (slice(None),) * axis
            match int(rng.integers(16)):
                case 0 | 1:
                    x = pick(UNARY)(x)
                case 2:
                    x = pick(BINARY)(x, leaf(*[pick([1, m]) for m in x.shape[axis:]]))
                case 3:
                    x = pick(BINARY)(x, pick([k for k in [*kept, x] if k.shape == x.shape]))
                case 4:
                    x = x @ leaf(x.shape[-1], *pick([[], [pick(SIZES)]])) / x.shape[-1]
                case 5:
                    x = x @ leaf(*x.shape[:-2], pick(SIZES), x.shape[-1]).mT / x.shape[-1]
                case 6:
                    depth = x.shape[-2:][0]
                    x = leaf(pick(SIZES), depth) @ x / depth
                case 7:
                    reduce = pick([np.mean, np.mean, mg.logsumexp])
                    axes = tuple({axis, int(rng.integers(x.ndim))})
                    x = reduce(x, axis=axes, keepdims=pick([True, False]))
                case 8:  # on fresh numbers, where rounding cannot make or break a tie
                    x = x + pick([np.max, np.min])(leaf(*x.shape), axis=axis, keepdims=True)
                case 9:
                    x = x.transpose(tuple(rng.permutation(x.ndim).tolist()))
                    x = pick([x, x.reshape(-1, x.shape[0])])
                case 10:
                    cut = slice(int(rng.integers(n)), None, pick([1, 2, 3, 7, -1, -2]))
                    x = x[(*before, pick([cut, cut, int(rng.integers(-n, n)), None]))]
                case 11:
                    index = new_input(pick([(), (pick(SIZES),), (3, 2)]), below=n)
                    last = [new_input(index.shape, below=x.shape[-1])] if axis < x.ndim - 1 else []
                    x = x[(*before, index, ..., *pick([last, []]))]
                case 12:
                    part = x.at[(*before, pick([new_input((5,), below=n), slice(0, None, 2)]))]
                    x = pick([part.set, part.add])(leaf(*x.shape[axis + 1 :]))
                case 13:
                    x = pick([np.concatenate, np.stack])([x, np.tanh(x), leaf(*x.shape)], axis)
                case 14:
                    x = pick([mg.softmax, mg.log_softmax])(x, axis)
                case 15:
                    size = tuple(min(m, pick([2, 3])) for m in x.shape[-2:])
                    step = (pick([1, 2]),) * len(size)
                    x = windows(x, size=size, stride=step, dilation=(1,) * len(size))
            kept.append(x)
        (x * leaf(*x.shape)).sum().backward()
        return [x.data, pick(kept).data, *[leaf.grad for leaf in leaves]]


def assert_same(got, want):
    """Equal up to rounding, measured against the largest element, with NaN and inf in place."""
    for a, b in zip(got, want, strict=True):
        assert type(a) is type(b)
        a, b = np.asarray(a), np.asarray(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        tolerance = 2000 * np.finfo(b.dtype).eps
        scale = np.abs(b[np.isfinite(b)]).max(initial=1)
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * scale)
