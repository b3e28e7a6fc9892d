"""Comparing derivatives with finite differences."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..arrays import as_array, asarray_like, is_complex, moved
from ..core import node
from ..ops.arithmetic import doubles
from ..recording import no_grad
from ..tracing.trees import Tree, leaves, paths, rebuilt
from .conventions import released, require_function
from .derivatives import vjp

# Of a larger array, this many elements are checked, and then all together along random directions.
_MOST_ELEMENTS = 50


@no_grad()
def gradcheck(f: Callable[..., Any], *args: Tree, order: int = 2) -> None:
    """Raise `AssertionError` where derivatives of `f` up to `order` differ from finite differences.

    Floats among `args`, of any shape and nesting, are checked in float64, and complex numbers
    along both axes. Integers and other settings are held fixed, unless there are no floats.
    `f` may return any shape.
    """
    require_function(f)
    if order < 1:
        raise ValueError(f"order must be at least 1, not {order}.")
    given = leaves(args)
    kinds = [_kind(leaf) for leaf in given]
    wanted = "fc" if {"f", "c"} & {*kinds} else "iu"
    varied = [i for i, kind in enumerate(kinds) if kind in wanted]
    if not varied:
        raise TypeError("gradcheck needs at least one argument that holds numbers.")

    def function(*values: Any) -> Any:
        changed = {i: asarray_like(value, as_array(given[i])) for i, value in zip(varied, values)}
        result = f(*rebuilt(args, [changed.get(i, leaf) for i, leaf in enumerate(given)]))
        return _packed(leaves(result))

    points = [np.array(doubles(moved(released(as_array(given[i]), False), "cpu"))) for i in varied]
    names = [f"args{paths(args)[i]}" for i in varied]
    random = np.random.default_rng(0)
    out = _evaluate(function, points)
    eps = np.finfo(out.dtype if out.dtype.kind == "f" else float).eps
    for level in range(1, order + 1):
        weights = random.uniform(0.5, 1.5, out.shape)  # not 1, or a rule could ignore its g
        for name, difference in _differences(function, points, names, weights, float(eps), random):
            of = "" if weights.size == 1 else " (of a weighted sum of the outputs)"
            raise AssertionError(f"The derivative of order {level} by {name}{of} is {difference}.")
        if level < order:
            function = _pulled_back(function)
            points, names = [*points, weights], [*names, "the upstream gradient g"]
            out = _evaluate(function, points)


def _packed(parts: Sequence[Any]) -> Any:
    """One real array as it is, or several joined into a vector. On the CPU."""
    arrays = [moved(as_array(part), "cpu") for part in parts]
    arrays = [np.stack([x.real, x.imag]) if is_complex(x) else x for x in arrays]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=None)


def _kind(leaf: Any) -> str:
    try:
        return as_array(leaf).dtype.kind
    except TypeError:
        return "?"


def _evaluate(function: Callable[..., Any], points: list[np.ndarray]) -> np.ndarray:
    with np.errstate(all="ignore"):  # a step may leave the function's domain
        return np.asarray(function(*(node(point[()]) for point in points)))


def _pulled_back(function: Callable[..., Any]) -> Callable[..., Any]:
    """The gradients of `function`, given its arguments and, last, the upstream gradient."""
    return lambda *args: _packed(vjp(function, *args[:-1])[1](args[-1]))


def _directions(point: np.ndarray, random: Any) -> Iterator[tuple[str, np.ndarray]]:
    shape, size = point.shape, point.size
    for part, unit in {".real": 1, ".imag": 1j}.items() if is_complex(point) else [("", 1)]:
        for i in np.sort(random.permutation(size)[:_MOST_ELEMENTS]):
            place = ", ".join(map(str, np.unravel_index(i, shape)))
            yield f"[{place}]{part}" if shape else part, unit * np.eye(1, size, i).reshape(shape)
        if size > _MOST_ELEMENTS:
            for _ in range(2):
                yield f"{part} along a random direction", unit * random.uniform(-1, 1, shape)


def _differences(
    function: Any, points: list[np.ndarray], names: list[str], weights: Any, eps: float, random: Any
) -> Iterator[tuple[str, str]]:
    """Each place where no step size gives the slope that the backward pass gave, and the two."""
    out, pull_back = vjp(function, *points)
    usual = eps ** (1 / 3)  # the step at which rounding and truncation are about equal
    noise = 10 * eps * float(np.sum(abs(weights * out), where=np.isfinite(out)))
    gradients = pull_back(weights)

    def slope(i: int, direction: np.ndarray, step: float) -> float:
        above, below = (
            _evaluate(function, [*points[:i], points[i] + h * direction, *points[i + 1 :]])
            for h in (step, -step)
        )
        with np.errstate(all="ignore"):  # an output that stays at -inf, say, has not changed
            return float(np.sum(weights * np.where(above == below, 0, above - below)) / (2 * step))

    for i, gradient in enumerate(gradients):
        for place, direction in _directions(points[i], random):
            moved = direction != 0
            ours = float(np.sum(gradient[moved] * np.conj(direction[moved])).real)
            size = float(np.max(abs(points[i]), where=moved & np.isfinite(points[i]), initial=0))
            step = usual * max(size, 1)
            steps = (step, 30 * step, step / 100, usual * (size or 1), usual)
            slopes = (slope(i, direction, h) for h in steps)
            # A slope that is zero but for rounding has no size of its own to be judged by.
            allowed = (noise + 100 * eps * (abs(ours) < 100 * eps)) / step
            if not any(abs(ours - s) <= 2 * usual * abs(s) + allowed < np.inf for s in slopes):
                unit = weights.item() if weights.size == 1 else 1
                ours, theirs = ours / unit, slope(i, direction, step) / unit
                yield names[i] + place, f"{ours:.8g}, but finite differences give {theirs:.8g}"
