"""A row for every supported function: how to draw its arguments, in each of NumPy's conventions."""

import os
import zlib
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.special

import minigrad as mg
from minigrad import Value
from minigrad.arrays import device_of, moved
from minigrad.core import skip_unused
from minigrad.ops.indexing import placed
from minigrad.ops.linalg import solve_triangular
from minigrad.ops.windows import windows
from minigrad.tracing.trees import leaves

EXAMPLES = int(os.environ.get("MINIGRAD_EXAMPLES", 12))


def draws(count, key=""):
    """The same examples in every run. Each `key` has its own."""
    return (Draw(zlib.crc32(str(key).encode()), i) for i in range(max(count, 1)))


def name(key):
    return getattr(key, "__name__", key)


def floats_in(result):
    return [part for part in leaves(result) if isinstance(part, Value) and part.dtype.kind in "fc"]


def sine_loss(result):
    parts = [x.real + 2 * x.imag if x.dtype.kind == "c" else x for x in floats_in(result)]
    return sum((np.sin(part).sum() for part in parts), 0.0)


class Row(NamedTuple):
    ours: Any
    reference: Any
    arguments: Any  # from a Draw to (args, kwargs); the float arrays among args are the variables


class Draw:
    """Random arguments. Numbers are generic, so that no kink is met by accident.

    The first example has axes, and none of them empty, since a test may afford no other.
    """

    def __init__(self, seed, number):
        self.random, self.is_first = np.random.default_rng([seed, number]), not number

    def pick(self, *options):
        return options[self.int(0, len(options) - 1)]

    def flag(self):
        return self.pick(False, True)

    def int(self, low, high):
        return int(self.random.integers(low, high + 1))

    def shuffled(self, items):
        return self.random.permutation(items).tolist()

    def shape(self, least=0, most=3, empty=True):
        least = min(max(least, self.is_first), most)
        return tuple(self.size(empty) for _ in range(self.int(least, most)))

    def size(self, empty=True):
        if self.is_first:
            return self.pick(2, 3)
        return self.pick(2, 3, 1, 2, 3, 1, 2, 3, 0) if empty else self.pick(2, 3, 1)

    def array(self, shape=None, low=-2.0, high=2.0):
        return self.random.uniform(low, high, self.shape() if shape is None else shape)

    def like(self, x):
        real = self.array(np.shape(x))
        return real + 1j * self.array(np.shape(x)) if np.iscomplexobj(x) else real

    def filled(self, least=0, most=3):
        return self.array(self.shape(least, most, empty=False))

    def at_least(self, least):
        return self.array(self.shape(least))

    def integers(self, shape, low, high):
        return self.random.integers(low, high, shape)

    def broadcastable(self, count):
        shape = self.shape()
        tails = (shape[self.int(0, len(shape)) :] for _ in range(count))
        return [tuple(self.pick(n, n, 1) for n in tail) for tail in tails]

    def axis(self, ndim):
        return self.int(-ndim, ndim - 1)

    def axis_or_none(self, a):
        return self.axis(a.ndim) if a.ndim and self.flag() else None

    def distinct_axes(self, ndim, count):
        order = self.shuffled(range(ndim))
        return tuple(i - ndim * self.flag() for i in order[:count])

    def axes(self, a):
        several = self.flag()
        return self.distinct_axes(a.ndim, self.int(0, a.ndim)) if several else self.axis_or_none(a)

    def matrices(self):
        """Far from singular, with eigenvalues and singular values well apart. Not symmetric."""
        n = self.int(1, 3)
        return self.array((*self.shape(0, 1), n, n), -0.3, 0.3) + np.diag(np.arange(n) + 1.5)

    def basic_index(self, shape):
        def part(n):
            start, stop = (self.pick(None, self.int(-n - 1, n + 1)) for _ in "ab")
            cut = slice(start, stop, self.pick(None, 1, 2, -1, -2))
            return self.int(-n, n - 1) if n and self.flag() else cut

        parts = list(map(part, shape))
        start, stop = sorted(self.int(0, len(shape)) for _ in "ab")
        parts = self.pick(parts, parts[:stop], [*parts[:start], ..., *parts[stop:]])
        for _ in range(self.pick(0, 0, 1, 2)):
            parts.insert(self.int(0, len(parts)), None)
        return parts[0] if len(parts) == 1 and self.flag() else tuple(parts)

    def index(self, shape):
        kind = self.pick("basic", "mask", "mixed")
        if kind == "basic" or 0 in shape:
            return self.basic_index(shape)
        if kind == "mask":
            return self.random.random(shape[: self.int(0, len(shape))]) < 0.6
        picks = self.shape(1, 2)
        parts = [
            self.pick(slice(None), slice(None, None, -2), -1, *[self.integers(picks, -n, n)] * 2)
            for n in shape
        ]
        start = self.int(0, len(shape))
        return self.pick(tuple(parts), tuple(parts[:start]), (..., *parts[start:]))


def call(*args, **kwargs):
    return args, kwargs


TABLE = {}


def rows(*functions, ours=None, reference=None):
    def add(arguments):
        for key in functions:
            TABLE[key] = Row(ours or key, reference or key, arguments)

    return add


def named(names, module=np):
    return [getattr(module, title) for title in names.split() if hasattr(module, title)]


def unary(low=-2.0, high=2.0):
    return lambda d: call(d.array(None, low, high))


def binary(low=-2.0, high=2.0):
    def arguments(d):
        a, b = (d.array(shape, low, high) for shape in d.broadcastable(2))
        return call(*d.pick((a, b), (a, b), (a, 1.25), (2, b)))

    return arguments


def reducing(empty=True):
    def arguments(d):
        a = d.array(d.shape(empty=empty))
        return call(a, axis=d.axes(a), keepdims=d.flag())

    return arguments


def with_zeros(d, a):
    return np.where(d.random.random(a.shape) < 0.3, 0, a)


rows(*named("negative positive conjugate real copy absolute fabs sign square exp exp2 expm1"))(
    unary()
)
rows(*named("sin cos arctan sinh cosh tanh arcsinh deg2rad radians rad2deg degrees"))(unary())
rows(*named("floor ceil trunc rint signbit spacing modf frexp isnan isinf isfinite logical_not"))(
    unary()
)
rows(*named("log log2 log10 log1p sqrt cbrt reciprocal"))(unary(0.2, 3))
rows(*named("arcsin arccos arctanh tan"))(unary(-0.9, 0.9))
rows(np.arccosh)(unary(1.1, 3))
rows(*named("add subtract multiply maximum minimum fmax fmin logaddexp logaddexp2"))(binary())
rows(*named("arctan2 hypot copysign nextafter heaviside isclose allclose array_equal"))(binary())
rows(*named("equal not_equal less less_equal greater greater_equal"))(binary())
rows(*named("logical_and logical_or logical_xor"))(binary())
rows(*named("divide floor_divide remainder fmod divmod power float_power"))(binary(0.3, 3))
rows(*named("bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm"))(
    lambda d: call(*(d.integers(shape, 0, 9) for shape in d.broadcastable(2)))
)
rows(np.bitwise_count)(lambda d: call(d.integers(d.shape(), 0, 99)))
rows(np.invert)(lambda d: call(d.array() > 0))
rows(np.ldexp)(lambda d: call(a := d.array(), d.integers(a.shape, -3, 3)))
rows(np.round, np.around)(lambda d: call(d.array(), d.int(0, 1)))
rows(np.nan_to_num)(
    lambda d: call(np.where((a := d.array()) > 1, d.pick(np.nan, np.inf), a), nan=1.0, posinf=2.0)
)
rows(np.astype)(lambda d: call(d.array(), d.pick(np.float64, np.int64, bool)))
rows(*named("shape ndim size isrealobj iscomplexobj ravel flatnonzero argwhere"))(unary())
rows(*named("zeros_like ones_like squeeze atleast_1d atleast_2d atleast_3d"))(unary())
rows(np.empty_like, reference=np.zeros_like)(
    lambda d: call(d.array(), d.pick(None, int), shape=d.pick(None, (2, 1)))
)
rows(np.full_like, ours=(_full := lambda a: np.full_like(a, a.sum())), reference=_full)(unary())
rows(np.can_cast)(lambda d: call(d.array(), d.pick(np.float32, np.int64)))
rows(np.result_type)(lambda d: call(d.array(), d.pick(1.0, np.float32, np.int64)))
rows(np.nonzero)(lambda d: call(with_zeros(d, d.at_least(1))))

rows(*named("sum any all count_nonzero"))(reducing())
rows(*named("mean max amax min amin median ptp"))(reducing(empty=False))
rows(np.prod)(lambda d: call(a := with_zeros(d, d.array()), d.axes(a), keepdims=d.flag()))
rows(np.cumsum, np.cumprod)(
    lambda d: call(
        a := with_zeros(d, d.array(d.pick(d.shape(), (d.int(4, 9),)), -1.2, 1.2)), d.axis_or_none(a)
    )
)
rows(np.add.reduce, np.multiply.reduce)(reducing())
rows(np.maximum.reduce, np.minimum.reduce, np.logaddexp.reduce)(
    lambda d: call(a := d.filled(1), *d.pick((), (d.axis_or_none(a),)), keepdims=d.flag())
)
rows(np.add.accumulate, np.multiply.accumulate)(
    lambda d: call(a := d.at_least(1), *d.pick((), (d.axis(a.ndim),)))
)
rows("outer", ours=(_outer := lambda a, b, ufunc: ufunc.outer(a, b)), reference=_outer)(
    lambda d: call(
        *(d.array(d.shape(0, 2)) for _ in "ab"), ufunc=d.pick(np.subtract, np.hypot, np.less)
    )
)


def _called(*args, ufunc, **keywords):
    return ufunc(*args, **keywords)


@rows("keywords", ours=_called, reference=_called)
def _(d):
    ufunc, keywords = d.pick(
        (np.multiply, {"dtype": float, "order": "F"}),
        (np.less, {"dtype": bool}),
        (np.add, {"dtype": int, "casting": "unsafe"}),
        (np.vecdot, {"axis": 0, "keepdims": d.flag()}),
    )
    return call(a := d.at_least(1), d.array(a.shape), ufunc=ufunc, **keywords)


rows(np.var, np.std)(
    lambda d: call(
        d.array((3, 2, 3)), d.pick(None, 0, -1, (0, 1)), ddof=d.int(0, 1), keepdims=d.flag()
    )
)
rows(np.argmax, np.argmin)(lambda d: call(a := d.filled(), d.axis_or_none(a), keepdims=d.flag()))
rows(np.sort, np.argsort)(lambda d: call(a := d.at_least(1), d.axis_or_none(a)))
rows(np.searchsorted)(lambda d: call(np.sort(d.array((4,))), d.array(), d.pick("left", "right")))


@rows(np.average)
def _(d):
    a = d.filled(1)
    axis = d.distinct_axes(a.ndim, d.int(1, a.ndim))
    shape = d.pick(a.shape, tuple(a.shape[i] for i in axis))
    return call(a, axis, d.pick(d.array(shape, 0.5), None), d.flag(), keepdims=d.flag())


@rows(np.clip)
def _(d):
    a, low, high = (d.array(shape) for shape in d.broadcastable(3))
    return call(a, *d.pick((low, high), (None, high), (-1, 0.5), (low, None)))


@rows(np.where)
def _(d):
    condition, a, b = (d.array(shape) for shape in d.broadcastable(3))
    return call(d.pick(condition > 0, condition), *d.pick((a, b), (a, 0), (1.5, b)))


@rows(np.diff)
def _(d):
    a = d.at_least(1)
    return call(a, d.int(0, 3), d.axis(a.ndim), *d.pick((), (d.array(()),), (a + 1, d.array(()))))


@rows(np.trapezoid)
def _(d):
    y = d.at_least(1)
    axis = d.axis(y.ndim)
    return call(y, d.pick(None, d.array(y.shape), d.array((y.shape[axis],))), 0.5, axis)


@rows(np.interp)
def _(d):
    n = d.int(1, 4)
    xp = np.arange(n) * 0.8 - 1 + d.array((n,), -0.2, 0.2)
    return call(d.array(), xp, d.array((n,)), **d.pick({}, {"left": 3, "right": 4}, {"period": 3}))


rows(np.polyval)(lambda d: call(d.array((d.int(0, 4),)), d.pick(d.array(), 0.5)))
rows(np.convolve, np.correlate)(
    lambda d: call(d.array(d.int(1, 5)), d.array(d.int(1, 5)), d.pick("full", "same", "valid"))
)
rows(np.linspace)(lambda d: call(*binary()(d)[0], d.int(0, 4), d.flag()))
rows(np.meshgrid)(
    lambda d: call(
        *(d.array(d.shape(1, 1)) for _ in range(d.int(1, 3))),
        sparse=d.flag(),
        indexing=d.pick("xy", "ij"),
    )
)

rows(np.reshape)(lambda d: call(a := d.array(), d.pick(a.size, a.shape[::-1]), order=d.pick(*"CF")))
rows(np.transpose)(lambda d: call(a := d.array(), d.pick(None, d.distinct_axes(a.ndim, a.ndim))))
rows(np.matrix_transpose, np.fliplr, np.flipud)(lambda d: call(d.at_least(2)))
rows(np.swapaxes)(lambda d: call(a := d.at_least(1), d.axis(a.ndim), d.axis(a.ndim)))
rows(np.moveaxis)(
    lambda d: call(a := d.at_least(2), d.distinct_axes(a.ndim, 2), d.distinct_axes(a.ndim, 2))
)
rows(np.expand_dims)(
    lambda d: call(a := d.array(), d.pick(d.axis(a.ndim + 1), d.distinct_axes(a.ndim + 2, 2)))
)
rows(np.broadcast_to)(lambda d: call(a := d.array(), (2, *(2 if n == 1 else n for n in a.shape))))
rows(np.broadcast_arrays)(lambda d: call(*map(d.array, d.broadcastable(3))))
rows(np.flip)(lambda d: call(a := d.array(), d.axes(a)))
rows(np.tile)(lambda d: call(d.array(d.shape(0, 2)), d.pick(2, d.shape())))
rows(np.roll)(lambda d: call(a := d.at_least(1), d.pick(1, -4, (1, 2)), d.axis_or_none(a)))
rows(np.hstack, np.vstack, np.dstack, np.column_stack)(
    lambda d: call([a := d.array(), d.array(a.shape)])
)
rows(np.stack)(lambda d: call([a := d.array(), d.array(a.shape)], d.axis(a.ndim + 1)))
rows(np.append)(lambda d: call(a := d.array(), d.array(a.shape), d.axis_or_none(a)))
rows(np.split)(lambda d: call(d.array((2, 4)), d.pick(1, 2, [1], [3, 1, -1, 9]), d.axis(2)))
rows(np.array_split)(lambda d: call(a := d.at_least(1), d.pick(2, 4, [1]), d.axis(a.ndim)))
rows(np.tril, np.triu)(lambda d: call(d.at_least(1), d.int(-2, 2)))
rows(np.diag)(lambda d: call(d.array(d.shape(1, 2)), d.int(-2, 2)))
rows(np.diagonal, np.trace)(
    lambda d: call(a := d.at_least(2), d.int(-3, 3), *d.distinct_axes(a.ndim, 2))
)


@rows(np.concatenate)
def _(d):
    a = d.at_least(1)
    axis = d.axis_or_none(a)
    return call([a, d.array(np.repeat(a, d.int(0, 2), axis).shape), d.array(a.shape)], axis)


@rows(np.repeat)
def _(d):
    a = d.array()
    axis = d.axis_or_none(a)
    each = d.integers(a.size if axis is None else a.shape[axis], 0, 3).tolist()
    return call(a, d.pick(0, 2, [2], each), axis)


@rows(np.pad)
def _(d):
    a = d.filled(1, 2)
    widths = d.pick(1, (0, 4), d.integers((a.ndim, 2), 0, 3).tolist())
    mode = d.pick(
        "constant", "constant", "edge", "reflect", "symmetric", "wrap", "mean", "linear_ramp"
    )
    fill = d.pick({}, {"constant_values": 2}, {"constant_values": (1, -1.5)})
    return call(a, widths, mode, **(fill if mode == "constant" else {}))


@rows(np.take)
def _(d):
    a, mode = d.filled(), d.pick("raise", "wrap", "clip")
    axis = d.axis_or_none(a)
    n = (a.size if axis is None else a.shape[axis]) + 2 * (mode != "raise")
    return call(a, d.integers(d.shape(0, 2), -n, n), axis, mode=mode)


@rows(np.take_along_axis)
def _(d):
    a = d.filled(1)
    axis = d.axis(a.ndim)
    shape = [d.size() if i == axis % a.ndim else d.pick(n, 1) for i, n in enumerate(a.shape)]
    return call(a, d.integers(shape, -a.shape[axis], a.shape[axis]), axis)


def _changed(x, values, index, adding):
    if hasattr(x, "at"):
        return x.at[index].add(values) if adding else x.at[index].set(values)
    if not isinstance(values, np.ndarray | np.generic):
        return _changed(values.sum() * 0 + x, values, index, adding)  # only Values have `.at`
    x = np.array(x)
    values = np.broadcast_to(values, x[index].shape)  # `np.add.at` does not always do so itself
    np.add.at(x, index, values) if adding else x.__setitem__(index, values)
    return x


@rows("at", ours=_changed, reference=_changed)
def _(d):
    x = d.array()
    shape = x[index := d.index(x.shape)].shape
    return call(x, d.array(shape[d.int(0, len(shape)) :]), index=index, adding=d.flag())


def _picked(x, index):
    return x[index]


rows("getitem", ours=_picked, reference=_picked)(
    lambda d: call(a := d.array(), index=d.index(a.shape))
)
rows(
    "assemble",
    ours=lambda a, b: placed((3,), (a, [0, 2, 0]), (b, slice(1, None))),
    reference=lambda a, b: np.array([a[0] + a[2], b[0], a[1] + b[1]]),
)(lambda d: call(d.array(3), d.array(2)))
rows("to", ours=lambda x: moved(moved(x, "cpu"), device_of(x)), reference=lambda x: x)(unary())
rows("skip_unused", ours=lambda x: skip_unused(x, x), reference=lambda x: x)(unary())
rows(
    "windows",
    ours=lambda x, step: windows(x, size=(2,), stride=(step,), dilation=(2,)),
    reference=lambda x, step: np.stack([x[..., :-2:step], x[..., 2::step]], -2),
)(lambda d: call(d.array((*d.shape(0, 1), 6)), d.int(1, 3)))


@rows(np.matmul)
def _(d):
    k, (left, right) = d.size(), (batch[-1:] for batch in d.broadcastable(2))
    a, b = d.pick((k,), (*left, d.size(), k)), d.pick((k,), (*right, k, d.size()))
    return call(d.array(a), d.array(b))


@rows(np.dot)
def _(d):
    k = d.size()
    b = d.pick((k,), (k, 2), (2, k, 3), ())
    return call(d.array((*d.shape(0, 2), k)), d.array(b))


@rows(np.tensordot)
def _(d):
    a = d.array()
    axes = d.distinct_axes(a.ndim, d.int(0, a.ndim))
    if d.flag():
        return call(a, d.array((*a.shape[a.ndim - len(axes) :], 2)), len(axes))
    return call(a, d.array((2, *(a.shape[i] for i in axes))), (axes, range(1, len(axes) + 1)))


@rows(np.einsum)
def _(d):
    sizes, batch = {letter: d.size() for letter in "ijKl"}, d.shape(0, 2)
    terms = ["".join(d.pick(*"ijKl") for _ in d.shape()) for _ in range(d.int(1, 3))]
    used = d.shuffled(sorted(set("".join(terms))))
    dots = d.pick("", "...")
    output = d.pick("", "->" + "".join(used[: d.int(0, len(used))]) + dots)
    operands = []
    for term in terms:
        mine = {letter: d.pick(n, n, n, 1) for letter, n in sizes.items()}
        hidden = batch[d.int(0, len(batch)) :] if dots else ()
        operands.append(d.array((*hidden, *(mine[letter] for letter in term))))
    return call(", ".join(dots + term for term in terms) + output, *operands)


rows(np.inner)(lambda d: call(a := d.at_least(1), d.array((*d.shape(0, 1), a.shape[-1]))))
rows(np.outer, np.kron)(lambda d: call(d.array(d.shape(0, 2)), d.array(d.shape(0, 2))))
rows(np.vdot, np.vecdot)(lambda d: call(a := d.at_least(1), d.array(a.shape)))
rows(*named("matvec"))(lambda d: call(a := d.at_least(2), d.array(a.shape[-1])))
rows(*named("vecmat"))(lambda d: call(d.array((b := d.at_least(2)).shape[-2]), b))
rows(np.cross)(
    lambda d: call(d.array((3, 3)), d.array(d.pick(3, (3, 3))), d.axis(2), axisc=d.axis(2))
)

rows(*named("inv slogdet svdvals", np.linalg))(lambda d: call(d.matrices()))
rows(np.linalg.det)(lambda d: call(d.pick(a := d.matrices(), with_zeros(d, a), a[..., :1] + 0 * a)))
rows(np.linalg.cholesky)(lambda d: call(d.matrices(), upper=d.flag()))
rows(np.linalg.eigvalsh)(lambda d: call(d.matrices(), d.pick(*"LU")))


def _eigh_without_signs(a, UPLO):
    values, vectors = np.linalg.eigh(a, UPLO)
    return values, vectors * np.sign(np.diagonal(vectors, 0, -2, -1))[..., None, :]


rows(np.linalg.eigh, ours=_eigh_without_signs, reference=_eigh_without_signs)(
    lambda d: call(d.matrices(), d.pick(*"LU"))
)
rows(np.linalg.solve)(
    lambda d: call(a := d.matrices(), d.array(d.pick((n := a.shape[-1],), (n, 2), (2, 1, n, 1))))
)


@rows(
    "solve_triangular",
    ours=solve_triangular,
    reference=lambda a, b, lower: np.linalg.solve(np.tril(a) if lower else np.triu(a), b),
)
def _(d):
    a = d.matrices()
    return call(a, d.array((*d.pick((), (2, 1)), a.shape[-1], 2)), lower=d.flag())


@rows(np.linalg.norm)
def _(d):
    x = d.filled(1)
    axes = d.distinct_axes(x.ndim, d.int(1, 2))
    special = (0, 3, 1.5) if len(axes) == 1 else ("fro", "nuc")
    order = d.pick(None, 1, -1, 2, -2, np.inf, -np.inf, *special)
    return call(x, *d.pick((order, axes), (order, axes), ()), keepdims=d.flag())


def same(key, function):
    """A row for a call that the arguments alone do not describe."""
    return rows(key, ours=function, reference=function)


def oblong(d, most=1):
    """Matrices of any shape, with singular values well apart."""
    m, n = d.int(1, 3), d.int(1, 3)
    return d.array((*d.shape(0, most, False), m, n), -0.3, 0.3) + np.eye(m, n) * (
        np.arange(n) + 1.5
    )


def _determined(basis, k):
    """Without the further columns, if there are several, which makes them arbitrary."""
    if np.iscomplexobj(basis):  # even one further column has an arbitrary phase
        return basis[..., :k]
    return basis[..., :k] if basis.shape[-1] > k + 1 else basis


def _svd(a, **settings):
    if not settings["compute_uv"]:
        return np.linalg.svd(a, **settings)
    u, s, vt = np.linalg.svd(a, **settings)
    u, v = _determined(u, k := s.shape[-1]), _determined(vt.mT, k)
    return u * u, s, v * v, u[..., :k] @ v[..., :k].mT  # whatever their signs


def _qr(a, mode):
    found = np.linalg.qr(a, mode)
    return found if mode == "r" else (_determined(found.Q, min(a.shape[-2:])), found.R)


def _eig(a):
    values, vectors = np.linalg.eig(a)  # which jit makes complex in any case
    return values + 0j, vectors * vectors[..., :1, :] + 0j


@same(np.linalg.svd, _svd)
def _(d):
    hermitian = d.pick(False, False, True)
    a = d.matrices() if hermitian else oblong(d)
    a = a * d.pick(1, -1)
    return call(
        a, full_matrices=d.flag(), compute_uv=d.pick(True, True, False), hermitian=hermitian
    )


@rows(np.linalg.pinv)
def _(d):
    if d.flag():
        return call(oblong(d), **d.pick({}, {"rtol": None}))
    a = d.array((3, d.int(3, 4)), -0.2, 0.2)
    a[:, :3] += np.diag([4, 3, 1])
    return call(d.pick(a, a.T), d.pick(0.5, None), hermitian=a.shape == (3, 3) and d.flag())


@rows(np.linalg.multi_dot)
def _(d):
    sizes = [d.size(False) for _ in range(d.int(3, 5))]
    first, *inner, last = (d.array(shape) for shape in pairwise(sizes))
    return call([d.pick(first, first[0]), *inner, d.pick(last, last[:, 0])])


same(np.linalg.qr, _qr)(lambda d: call(oblong(d), d.pick("reduced", "complete", "r")))
same(np.linalg.eig, _eig)(lambda d: call(d.matrices()))
same(np.linalg.eigvals, lambda a: np.linalg.eigvals(a) + 0j)(lambda d: call(d.matrices()))
rows(np.linalg.lstsq)(lambda d: call(a := oblong(d, 0), d.array((len(a), *d.shape(0, 1, False)))))
rows(np.linalg.matrix_rank)(lambda d: call(oblong(d), **d.pick({}, {"tol": 2}, {"rtol": 0.5})))
rows(np.linalg.matrix_power)(lambda d: call(d.matrices() / 2, d.int(-2, 5)))
rows(np.linalg.cond)(lambda d: call(d.matrices(), d.pick(None, -2, 1, "fro", -np.inf)))
rows(np.linalg.tensorinv)(lambda d: call((d.array((4, 4)) + 6 * np.eye(4)).reshape(4, 2, 2), 1))
rows(np.linalg.tensorsolve)(
    lambda d: call(
        (d.array((4, 4)) + 6 * np.eye(4)).reshape(2, 2, 2, 2), d.array((2, 2)), d.pick(None, (3, 2))
    )
)
rows(np.linalg.vector_norm)(
    lambda d: call(a := d.filled(), axis=d.axes(a), keepdims=d.flag(), ord=d.pick(2, 1, 3, np.inf))
)
rows(np.linalg.matrix_norm)(lambda d: call(oblong(d), keepdims=d.flag(), ord=d.pick("fro", 1, 2)))
rows(np.linalg.diagonal, np.linalg.trace)(lambda d: call(d.at_least(2), offset=d.int(-1, 1)))
rows(np.linalg.matrix_transpose)(lambda d: call(d.at_least(2)))
rows(np.linalg.outer)(lambda d: call(d.array(2), d.array(3)))
rows(np.linalg.matmul, np.linalg.tensordot)(lambda d: call(d.array((2, 2)), d.array((2, 2))))
rows(np.linalg.cross, np.linalg.vecdot)(
    lambda d: call(d.array((3, 3)), d.array((3, 3)), axis=d.axis(2))
)

rows(*named("imag angle fix isreal iscomplex real_if_close"))(unary())
rows(np.sinc)(lambda d: call(with_zeros(d, d.array() * d.pick(1, 0.05))))
rows(np.isposinf, np.isneginf)(lambda d: call(np.where(abs(a := d.array()) > 1, a * np.inf, a)))
rows(np.array_equiv)(lambda d: call(a := d.array(), d.pick(a[None], d.array())))
rows(*named("diag_indices_from tril_indices_from triu_indices_from"))(
    lambda d: call(d.array((3, 3)))
)
rows(np.unravel_index)(
    lambda d: call(d.integers(d.shape(1, 2, False), 0, 6), (2, 3), d.pick(*"CF"))
)


def with_gaps(d):
    """A matrix with two numbers or more along each row and column."""
    return d.array((3, 4)) * np.where(np.eye(3, 4), np.nan, 1)


rows(*named("nansum nanprod nanmean nanmax nanmin nanvar nanstd nanmedian nanargmax nanargmin"))(
    lambda d: call(with_gaps(d), d.pick(None, 0, -1), keepdims=d.flag())
)
rows(np.nancumsum, np.nancumprod, np.fmax.reduce, np.fmin.reduce)(
    lambda d: call(with_gaps(d), d.axis(2))
)
rows(np.logical_and.reduce, np.logical_or.reduce)(lambda d: call(d.at_least(1) > 0))
rows(np.maximum.accumulate, np.minimum.accumulate, np.logaddexp.accumulate)(
    lambda d: call(d.array((d.int(0, 6), 2)), d.axis(2))
)
same(np.add.reduceat, lambda a, starts, axis: np.add.reduceat(a, list(starts), axis))(
    lambda d: call(d.array((4, 4)), d.pick((0, 2), (1, 1, 3, 0)), d.axis(2))
)
rows(*named("cumulative_sum cumulative_prod"))(
    lambda d: call(a := d.at_least(1), axis=d.axis(a.ndim), include_initial=d.flag())
)


@same("where=", lambda a, function, **settings: function(a, **settings))
def _(d):
    function = d.pick(*named("sum prod max min nanmax mean var std nanstd any all"))
    settings = {"where": (np.eye(3, 4) == 0).tolist(), "axis": d.pick(None, 0, -1)}
    if function in named("sum prod max min nanmax"):
        settings["initial"] = 0.5
    return call(d.array((3, 4)), function=function, keepdims=d.flag(), **settings)


def quantiles(whole, data):
    def arguments(d):
        q = d.pick(0.3 * whole, 0, whole, d.array(d.shape(1, 1, False), 0.05, 0.95) * whole)
        method = d.pick("linear", "linear", "hazen", "midpoint", "nearest")
        return call(a := data(d), q, d.axis_or_none(a), method=method, keepdims=d.flag())

    return arguments


rows(np.quantile)(quantiles(1, Draw.filled))
rows(np.percentile)(quantiles(100, Draw.filled))
rows(np.nanquantile)(quantiles(1, with_gaps))
rows(np.nanpercentile)(quantiles(100, with_gaps))
rows(np.partition, np.argpartition)(
    lambda d: call(d.array((3, 4)), d.pick(1, -1, (0, 2)), d.pick(None, 0, -1))
)
rows(np.lexsort)(lambda d: call((d.array(6), d.integers(6, 0, 2))))
rows(np.corrcoef)(lambda d: call(d.array(d.pick(4, (3, 3))), rowvar=d.flag()))
rows(np.cov)(
    lambda d: call(
        *d.pick((d.array(3), None), (d.array((3, 3)), None), (d.array((3, 3)), d.array(3))),
        *(d.flag(), d.flag(), d.pick(None, 0), d.pick(None, [1, 2, 3])),
        d.pick(None, d.array(3, 0.5)),
    )
)


@rows(np.gradient)
def _(d):
    x = np.arange(4) + d.array(4, -0.2, 0.2)
    spacings, axis = d.pick(((), None), ((d.array((), 1),), None), ((x,), -1), ((0.5, x), (0, 1)))
    return call(d.array((3, 4)), *spacings, axis=axis, edge_order=d.int(1, 2))


rows(np.ediff1d)(lambda d: call(d.array(), d.pick(None, d.array(2)), d.pick(None, 1.5)))
rows(np.unwrap)(
    lambda d: call(a := 3 * d.filled(1), d.pick(None, 4), d.axis(a.ndim), period=d.pick(2, 6.25))
)
rows(np.logspace, np.geomspace)(
    lambda d: call(*binary(0.2, 0.9)(d)[0], d.int(1, 4), d.flag(), axis=d.pick(0, -1))
)
rows(np.polyadd, np.polysub, np.polymul)(lambda d: call(d.array(d.int(1, 3)), d.array(d.int(1, 3))))
# In float32, NumPy leaves rounding errors in front of the remainder.
same(np.polydiv, lambda u, v: np.polydiv(u.astype(float), v.astype(float)))(
    lambda d: call(d.array(d.int(1, 4)), d.array(d.int(1, 3), 1))
)
rows(np.polyder, np.polyint)(lambda d: call(d.array(d.int(1, 4)), d.int(0, 2)))
rows(np.poly)(lambda d: call(d.array(d.int(1, 3))))
rows(np.roots)(lambda d: call(np.poly(d.array(3, -0.2, 0.2) + np.array([-1, 0.5, 2]))))
rows(np.vander)(lambda d: call(with_zeros(d, d.array(3)), d.pick(None, 0, 4), d.flag()))
rows(np.polyfit)(
    lambda d: call(
        np.arange(5) - 2 + d.array(5, -0.2, 0.2),
        d.array(d.pick(5, (5, 2))),
        *(d.int(0, 2), 1e-12, False, d.pick(None, d.array(5, 0.5))),
        cov=d.pick(False, True, "unscaled"),
    )
)

rows(np.rot90)(lambda d: call(a := d.at_least(2), d.int(-1, 4), d.distinct_axes(a.ndim, 2)))
rows(np.rollaxis)(lambda d: call(a := d.at_least(1), d.axis(a.ndim), d.int(0, a.ndim)))
rows(np.hsplit, np.vsplit, np.dsplit)(lambda d: call(d.array((2, 2, 2)), d.pick(2, [1, 5])))
rows(*named("unstack"))(lambda d: call(a := d.filled(1), axis=d.axis(a.ndim)))
rows(np.diagflat)(lambda d: call(d.array(d.shape(0, 2)), d.int(-1, 1)))
rows(np.resize)(lambda d: call(d.array(), d.shape(1, 2)))
rows(np.block)(
    lambda d: call(d.pick([[a := d.array((2, 2)), d.array((2, 1))], [d.array(3)]], [a, a + 1], a))
)
rows(np.lib.stride_tricks.sliding_window_view)(
    lambda d: call(d.array((3, 4)), *d.pick(((2, 3),), (2, 0), ((2, 2), (-1, 1))))
)
rows(np.delete)(
    lambda d: call(d.array((3, 3)), d.pick(1, [0, -1], slice(1, None)), d.pick(None, 0, -1))
)
rows(np.insert)(
    lambda d: call(d.array((2, 2)), d.pick(1, [2, 0]), d.array(d.pick((), 2)), d.pick(None, 0, -1))
)
rows(np.compress)(lambda d: call([True, False, True], d.array((3, 3)), d.pick(None, 0, -1)))
rows(np.extract)(lambda d: call((a := d.array()) > 0, a))
same(np.trim_zeros, lambda a, trim: np.trim_zeros(a * (abs(a) > 1), trim))(
    lambda d: call(d.array(5), d.pick("fb", "f", "b"))
)
same(np.select, lambda a, b: np.select([a > 1, a > 0], [b, a * a], 2))(
    lambda d: call(a := d.array(), d.array(a.shape))
)
same(np.piecewise, lambda x: np.piecewise(x, [x < -1, x > 1], [2, np.log, lambda x: x * x]))(
    lambda d: call(d.filled())
)
rows(np.choose)(
    lambda d: call(
        d.integers(3, 0, 2 if (mode := d.pick("raise", "wrap", "clip")) == "raise" else 5),
        [d.array((2, 3)), d.array(3)],
        mode=mode,
    )
)
rows(np.apply_along_axis)(
    lambda d: call(d.pick(np.sum, np.sort, np.diag), (a := d.filled(1, 2)).ndim - d.int(1, 2), a)
)
rows(np.apply_over_axes)(lambda d: call(d.pick(np.sum, np.cumsum), d.filled(2), d.pick(0, [0, -1])))

rows(np.unique)(lambda d: call(d.filled(1), d.flag(), d.flag(), d.flag(), d.pick(None, 0)))
rows(*named("unique_all unique_counts unique_inverse"))(unary())
same(np.unique_values, lambda x: np.sort(np.unique_values(x)))(unary())
for operation in named("union1d intersect1d setdiff1d setxor1d"):
    same(operation, lambda a, operation: operation(a[:3], a[2:]))(
        lambda d, operation=operation: call(d.array(5), operation=operation)
    )
same(np.isin, lambda a, invert: np.isin(a, a.ravel()[::2], invert=invert))(
    lambda d: call(d.array(), invert=d.flag())
)
rows(np.digitize)(lambda d: call(d.array(), np.sort(d.array(3))[:: d.pick(1, -1)], d.flag()))
rows(np.bincount)(lambda d: call(d.integers(5, 0, 4), d.array(5), d.pick(0, 6)))
rows(np.histogram_bin_edges)(lambda d: call(d.array(6), 3))
rows(np.histogram)(
    lambda d: call(
        d.array(6),
        *d.pick((3, None), (2, (-3, 1.5)), ([-2, 0, 1.5], None)),
        d.flag(),
        d.array(6, 1),
    )
)


rows(np.sort_complex)(lambda d: call(d.at_least(1)))


@rows(*named("fft ifft rfft irfft hfft ihfft", np.fft))
def _(d):
    a = d.array([n + 1 for n in d.shape(1, 2, empty=False)])
    norm = d.pick(None, "backward", "ortho", "forward")
    return call(a, d.pick(None, None, 1, 2, 5), d.axis(a.ndim), norm)


@rows(*named("fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn", np.fft))
def _(d):
    a = d.array(d.pick((2, 3), (3, 2), (2, 2, 2)))
    sizes, axes = [d.pick(-1, 1, 2, 3) for _ in "ab"], d.pick(d.distinct_axes(a.ndim, 2), (1, 1))
    given = d.pick({}, {"axes": axes[:1]}, {"s": sizes, "axes": axes})
    return call(a, **given, norm=d.pick(None, "ortho", "forward"))


rows(np.fft.fftshift, np.fft.ifftshift)(
    lambda d: call(a := d.filled(1), d.pick(None, d.axis(a.ndim), d.distinct_axes(a.ndim, 1)))
)


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "sigmoid": scipy.special.expit,
    "softplus": lambda x: np.logaddexp(x, 0),
    "gelu": lambda x: x * scipy.special.ndtr(x),
    "silu": lambda x: x * scipy.special.expit(x),
}
for title, reference in ACTIVATIONS.items():
    rows(title, ours=getattr(mg, title), reference=reference)(unary(-4, 4))
for title in ("softmax", "log_softmax"):
    rows(title, ours=getattr(mg, title), reference=getattr(scipy.special, title))(
        lambda d: call(a := d.filled(1), axis=d.pick(None, d.axis(a.ndim), (0,)))
    )
rows("logsumexp", ours=mg.logsumexp, reference=scipy.special.logsumexp)(
    lambda d: call(a := d.filled(1), axis=d.axis_or_none(a), keepdims=d.flag())
)
