"""`scipy.integrate`, with an `odeint` and a `solve_ivp` that have derivatives."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate as _scipys
from scipy.optimize import OptimizeResult

from ..arrays import Array, ArrayLike
from ..core import Interpreter, Primitive, next_birth, switched
from ..ops.arithmetic import detached
from ..ops.checks import bare, check, unsupported
from ..ops.selection import take
from ..ops.singularities import needs_grad
from ..tracing import Trace, innermost, trees
from ..transforms import scan, while_loop
from .borrowing import in_float64, is_plain, other_names

__getattr__ = other_names(_scipys)

STALLED = (
    "odeint used up its steps at t = {}. Raise mxstep, unless the solution blows up there. "
    "A stiff problem needs very many."
)
NO_TIMES = "To be differentiated, solve_ivp needs t_eval. For the end alone, pass t_eval=[end]."
STEPS = 2000  # the default for mxstep
BURST = 4  # steps in a turn of the compiled scan
NUDGE = 1e-3

# The Runge-Kutta pair of Dormand and Prince. The last stage is the result, of order 5.
TIMES = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1)
STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)

Slope = Callable[[Array, Array], Array]


class Point(NamedTuple):
    y: Array
    slope: Array


class Progress(NamedTuple):
    t: Array
    size: Array  # of the next step to try
    point: Point
    # A solution from a nudged start, whose error counts too. Steps that suit y alone may be far too
    # long for its derivatives: at an equilibrium, a step of any length is exact.
    neighbour: Point


def _step(f: Slope, point: Point, t: Array, h: Array) -> tuple[Point, list[Array]]:
    slopes = [point.slope]
    for time, weights in zip(TIMES, STAGES):
        y = point.y + h * (np.array(weights) @ np.stack(slopes))
        slopes.append(f(y, t + time * h))
    return Point(y, slopes[-1]), slopes


def _numbers(x: Array) -> Array:
    return bare(detached(x))


class Solver(NamedTuple):
    f: Slope
    plain_f: Slope  # the same, with no derivatives
    nudged_f: Slope
    rtol: Array
    atol: Array
    hmax: Array

    def error(self, f: Slope, point: Point, t: Array, h: Array) -> tuple[Point, Array]:
        """Where a step leads, and its error as a share of what is allowed."""
        new, slopes = _step(f, point, t, h)
        allowed = self.atol + self.rtol * np.maximum(abs(point.y), abs(new.y))
        error = abs(h * (np.array(ERROR) @ np.stack(slopes)))
        return new, np.where(error == 0, 0, error / allowed).max()

    def attempt(self, now: Progress, target: Array) -> tuple[Progress, Array]:
        """One step towards `target`, or none if its error is too large; and whether it arrives."""
        t, left = _numbers(now.t), _numbers(target - now.t)
        size = np.minimum(now.size, self.hmax)
        is_last = abs(left) <= size
        h = np.where(is_last, left, np.sign(left) * size)
        with np.errstate(all="ignore"):  # a trial may overflow, which no gradient must see
            _, error = self.error(self.plain_f, Point(*map(_numbers, now.point)), t, h)
            neighbour, its_error = self.error(self.nudged_f, now.neighbour, t, h)
            error = np.maximum(error, np.fmax(its_error, 0))  # a neighbour may leave the domain
            factor = np.where(error == error, np.clip(0.9 * error**-0.2, 0.2, 10), 0.2)
        is_good = error <= 1
        arrives = is_good & is_last
        size = np.where(arrives, np.maximum(size, abs(h) * factor), abs(h) * factor)
        h = np.where(arrives, target - now.t, np.where(is_good, h, 0))
        point, _ = _step(self.f, now.point, now.t, h)
        neighbour = Point(*[np.where(is_good, a, b) for a, b in zip(neighbour, now.neighbour)])
        return Progress(np.where(arrives, target, now.t + h), size, point, neighbour), arrives

    def advance(self, now: Progress, target: Array, steps: int, wanted: Array) -> Any:
        """Up to `steps` attempts, if any are `wanted`; and whether they arrive."""
        now, arrived, _ = while_loop(
            lambda state: wanted & ~state[1] & (state[2] < steps),
            lambda state: (*self.attempt(state[0], target), state[2] + 1),
            (now, np.False_, np.int64(0)),
            max_steps=steps,
        )
        return now, arrived


def _by_intervals(solver: Solver, start: Progress, targets: Array, steps: int) -> Array:
    def interval(now: Progress, target: Array) -> tuple[Progress, Array]:
        now, arrived = solver.advance(now, target, steps, np.True_)
        check(_numbers(now.t), arrived, message=STALLED, error=RuntimeError)
        return now, now.point.y

    return scan(interval, start, targets)[1]


def _by_bursts(solver: Solver, start: Progress, targets: Array, steps: int) -> Array:
    """A compiled gradient pays for every step that is allowed, so the intervals share them."""
    n = len(targets)

    def burst(carry: Any, _: None) -> Any:
        now, done = carry
        now, arrived = solver.advance(now, take(targets, done, mode="clip"), BURST, done < n)
        return (now, done + arrived), (now.point.y, done + arrived)

    (now, done), (ys, counts) = scan(burst, (start, np.int64(0)), length=n + steps // BURST)
    t = check(_numbers(now.t), done == n, message=STALLED, error=RuntimeError)
    arrivals = np.searchsorted(counts, np.arange(n) + (t == t))  # which waits for the check
    return ys[arrivals]


class NotPlain(Exception):
    """The function has begun to use a `Value`, so SciPy's solver must give way to ours."""


def _while_plain(func: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        if not is_plain(found := func(*args)):
            raise NotPlain
        return found

    return call


def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: Any,
    args: tuple[Any, ...] = (),
    Dfun: Any = None,
    col_deriv: bool = False,
    full_output: bool = False,
    ml: int | None = None,
    mu: int | None = None,
    rtol: Any = None,
    atol: Any = None,
    tcrit: Any = None,
    h0: float = 0.0,
    hmax: float = 0.0,
    hmin: float = 0.0,
    ixpr: bool = False,
    mxstep: int = 0,
    mxhnil: int = 0,
    mxordn: int = 12,
    mxords: int = 5,
    printmessg: bool = False,
    tfirst: bool = False,
) -> Any:
    """y at each time in `t`, in rows, if dy/dt = `func(y, t, *args)` and y is `y0` at `t[0]`.

    It is differentiable by `y0`, `t`, `args` and the `Value`s that `func` uses. With none of those,
    it is SciPy's. The method is explicit, so it needs no Jacobian, and stiff problems are slow.
    """
    given = dict(locals())

    def slope(y: Array, t: Array, args: Any = args) -> Array:
        found = func(t, y, *args) if tfirst else func(y, t, *args)
        found = in_float64(found).copy()  # func may fill the same array each time
        if found.size != y.size:
            raise ValueError(f"func gives {found.size} slopes for the {y.size} elements of y0.")
        return found if found.shape == y.shape else found.reshape(y.shape)

    y0, t = np.atleast_1d(in_float64(y0)), in_float64(t)
    if y0.ndim != 1 or t.ndim != 1:
        raise ValueError(f"y0 and t must be vectors, not of shapes {y0.shape} and {t.shape}.")
    first = Point(y0, slope(y0.copy(), t[0]))
    if is_plain(first, t, args):
        with suppress(NotPlain):
            return _scipys.odeint(**given | {"func": _while_plain(func)})
    for name in ("full_output", "tcrit", "hmin", "ixpr", "printmessg"):
        if given[name] is not None and (name == "tcrit" or given[name]):
            raise unsupported(f"odeint with {name}=")
    if len(t) == 1:
        return y0[None]

    rtol, atol = (in_float64(1.49012e-8 if tol is None else tol) for tol in (rtol, atol))
    plain, nudged = (trees.mapped(partial(_nudged, by=by), args) for by in (0, NUDGE))
    birth = next_birth()

    def nudged_slope(y: Array, t: Array) -> Array:
        with Nudging(birth):
            found = +slope(y, t, nudged)  # an operation, in case func returns what it closes over
        return _numbers(found)

    solver = Solver(
        slope,
        lambda y, t: _numbers(slope(y, t, plain)),
        nudged_slope,
        *(rtol, atol, np.where(hmax > 0, hmax, np.inf)),
    )
    y, times = _numbers(y0), _numbers(t)
    # Each element by another share, so as not to stay on a line of equilibria.
    near = y + NUDGE * np.linspace(1, 0.5, len(y)) * (abs(y) + atol / np.maximum(rtol, atol))
    with np.errstate(all="ignore"):
        neighbour = Point(near, solver.nudged_f(near, times[0]))
    size = np.where(h0 == 0, 1e-3 * abs(np.diff(times)).max(), abs(h0))
    start = Progress(t[0], size, first, neighbour)
    solve = _by_bursts if innermost(Trace) else _by_intervals
    return np.concatenate([y0[None], solve(solver, start, t[1:], mxstep or STEPS)])


def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    """A result whose `y` has a column for each time in `t_eval`, if dy/dt = `fun(t, y, *args)`.

    With nothing to differentiate it is SciPy's. Otherwise `odeint` solves it, for any `method`.
    """
    given, (start, end) = dict(locals()), t_span
    if is_plain(t_span, y0, t_eval, args):
        with suppress(NotPlain):
            return _scipys.solve_ivp(**given.pop("options"), **given | {"fun": _while_plain(fun)})
    for name in ("dense_output", "events", "vectorized"):
        if given[name]:
            raise unsupported(f"solve_ivp with {name}=")
    if t_eval is None:
        raise TypeError(NO_TIMES)
    times = np.concatenate([in_float64(start)[None], t := in_float64(t_eval)])
    check(_numbers(t), (t - start) * (end - t) >= 0, message="t_eval holds {}, outside t_span.")
    rtol, atol = options.get("rtol", 1e-3), options.get("atol", 1e-6)
    steps = {"h0": options.get("first_step") or 0.0, "hmax": options.get("max_step", 0.0)}
    y = odeint(
        fun, y0, times, () if args is None else args, rtol=rtol, atol=atol, tfirst=True, **steps
    )
    return OptimizeResult(t=t, y=y[1:].T, success=True, status=0, message="It reached each time.")


def _nudged(x: Any, by: float) -> Any:
    """An argument without its derivative, and changed by this share if it had one."""
    if not needs_grad(x):
        return x
    x = _numbers(x)
    return x + by * np.where(x == 0, 1, x) if by else x


class Nudging(Interpreter):
    """Nudges what a function closes over: whatever was made before `birth`."""

    def __init__(self, birth: int) -> None:
        self.birth = birth

    def apply(self, op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        with switched(interpreter=self.below):
            args = [_nudged(x, NUDGE) if self._is_outer(x) else x for x in args]
        return super().apply(op, args, params)

    def _is_outer(self, x: Any) -> bool:
        return isinstance(x, ArrayLike) and x.birth < self.birth  # type: ignore[attr-defined]
