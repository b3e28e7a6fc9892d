"""`Optimizer`: everything about an optimizer but its formula."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from inspect import signature
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array, ArrayLike, asarray_like, devices_in_use, in_dtype
from ..core import (
    DATA,
    GRAD,
    State,
    Value,
    current,
    hold,
    load,
    node,
    read,
    shaped_like,
    write,
)
from ..habits import hinting
from ..nn.assignment import NO_EFFECT
from ..nn.members import is_ours
from ..nn.results import how_to_make_a_leaf
from ..nn.settings import running_amount
from ..nn.snapshots import restore, snapshot
from ..ops.tables import set_rows, used_rows
from .groups import Group, split

# A rate, or a function from the number of steps taken so far to the rate of the next one.
Rate = float | Callable[[Any], Any]

Params = Iterable[Value] | Iterable[Mapping[str, Any]]

NOT_A_LEAF = (
    "Parameter {} is the result of an operation ({}), so updating it would train nothing. {}"
)
UNREAD = "A group gives {0}, which {1} would ignore. Keep that setting in self.{0}."
# What people try to set on an optimizer, under the names of several libraries.
SETTINGS = {"learning_rate", "rate", "momentum", "nesterov", "dampening", "weight_decay", "decay"}
SETTINGS |= {"betas", "beta1", "beta2", "beta_1", "beta_2", "alpha", "rho", "eps", "epsilon"}
SETTINGS |= {"amsgrad", "centered", "maximize", "clip_norm", "clipnorm", "scheduler"}


class Optimizer:
    """The base of all optimizers. A subclass names its `slots` and defines `update`.

    `params` are `Value`s; one that is listed twice is updated once, and a frozen one never.
    `lr` is a number or a schedule. Each parameter gets one array of zeros for each slot.

    `params` may also be groups with settings of their own: `[{"params": ..., "lr": 0.1}, ...]`.
    Each becomes a twin of this optimizer, which gets every setting that the group does not give.
    """

    slots: tuple[str, ...] = ()
    _ended: Callable[[Any], Any] | None = None  # the schedule that a number has replaced
    _twins: tuple[Any, ...] = ()  # one a group, if there are groups
    _given: tuple[str, ...] = ()  # in a twin, the settings that its group gave
    # Each setting with the function of (name, setting) that checks and converts it.
    _checked: ClassVar[Mapping[str, Callable[[str, Any], Any]]] = {}

    def __init__(self, params: Params, lr: Rate | None = None) -> None:
        groups = split(params)
        self.params = distinct([p for group, _ in groups for p in distinct(group)])
        if not self.params:
            raise ValueError("There is nothing to optimize: params is empty.")
        if isinstance(self.slots, str):
            raise TypeError(f"slots is a tuple of names. Write slots = ({self.slots!r},).")
        # For each parameter: the steps that it spent frozen, which its own count leaves out; the
        # parameter; its slots.
        self._owners = tuple(
            (State(0), p, *[State(np.zeros(p.shape, p.dtype), name) for name in self.slots])
            for p in self.params
        )
        self._t, self._lr = State(0, "t"), State(0.0, "lr")
        self.schedule: Callable[[Any], Any] | None = None
        rates: list[Any] = (
            [lr] if lr is not None else [(given or {}).get("lr") for _, given in groups]
        )
        if any(rate is None for rate in rates):
            raise TypeError(f'{type(self).__name__} needs lr, unless every group has an "lr".')
        self.lr = rates[0]
        if groups[0][1] is not None:
            self._twins = tuple(self._twin(distinct(group), given) for group, given in groups)
            if sum(len(twin.params) for twin in self._twins) > len(self.params):
                raise ValueError("A parameter is in more than one group. Leave it in one.")

    def __setattr__(self, name: str, new: Any) -> None:
        kind = type(self)
        if is_ours(kind):  # a subclass may have its own use for any name
            if name == "params" and set(new) != set(vars(self).get(name, new)):
                raise AttributeError(NO_EFFECT.format(name, kind.__name__, "Make a new optimizer."))
            if name in SETTINGS and name not in (known := signature(kind).parameters):
                remedy = f"Its settings are {', '.join(list(known)[1:])}."
                raise AttributeError(NO_EFFECT.format(name, kind.__name__, remedy))
        is_traced = isinstance(new, ArrayLike) and not isinstance(new, Value)
        if name in self._checked and not is_traced:
            new = self._checked[name](name, new)
        followers = []
        if self._twins and name[0] != "_" and name != "params":
            setting = "lr" if name == "schedule" else name
            followers = [twin for twin in self._twins if setting not in twin._given]
            if not followers and name in ("lr", *vars(self)):
                remedy = f'Every group has its own: set opt.param_groups[i]["{setting}"].'
                raise AttributeError(NO_EFFECT.format(name, kind.__name__, remedy))
        for optimizer in (self, *followers):
            object.__setattr__(optimizer, name, new)

    def _twin(self, params: tuple[Value, ...], given: Any) -> Any:
        """An optimizer of some of the parameters, which shares their slots and the count."""
        twin, owners = object.__new__(type(self)), {owners[1]: owners for owners in self._owners}
        vars(twin).update(vars(self), params=params, _lr=State(self.lr, "lr"), _given=tuple(given))
        twin._owners = tuple(owners[p] for p in params)
        for name, setting in given.items():
            Group(twin)[name] = setting
        return twin

    @property
    def param_groups(self) -> list[Group]:
        """For each group, a mapping of "params", "lr" and the other settings, which may be set."""
        return [Group(twin) for twin in self._twins or [self]]

    def update(self, w: Array, g: Array, t: Any, *slots: Array) -> Any:
        """`(new w, *new slots)`, from a weight, its gradient and its slots, all of one shape.

        `t` is 1 at this weight's first update. Use NumPy's functions, and do not branch on these.
        """
        raise NotImplementedError(f"{type(self).__name__} must define update(w, g, t, *slots).")

    @property
    def t(self) -> int:
        """The number of steps taken so far."""
        return self._t.data

    @property
    def lr(self) -> Any:
        """The rate of the next step. Assign a number or a schedule; either replaces a schedule.

        A group that was given an "lr" keeps its own.
        """
        return self._lr.data

    @lr.setter
    def lr(self, lr: Rate) -> None:
        schedule = lr if callable(lr) else None
        self._lr.data = running_amount("lr", schedule(self.t) if schedule else lr)
        if schedule is not self.schedule:
            vars(self).update(schedule=schedule, _ended=None if schedule else self.schedule)

    @hinting
    def zero_grad(self) -> None:
        """Set every parameter's gradient to zero."""
        put = write if current().interpreter else hold
        for parameter in self.params:
            put(parameter, GRAD, None)

    def step(self) -> None:
        """Update every parameter that is not frozen. If anything fails, nothing changes."""
        if devices_in_use():
            self._follow_devices()
        get, put = (read, write) if current().interpreter else (load, hold)  # which are quicker
        count = get(self._t) + 1
        t = int(count) if get is load else self.t + 1
        for twin in self._twins:  # only now has a subclass's constructor finished
            if unread := [
                name for name in twin._given if not (name == "name" or hasattr(self, name))
            ]:
                raise ValueError(UNREAD.format(unread[0], type(self).__name__))
        # First, since compiled code can update in place only once nothing can fail any more.
        rates = []
        for optimizer in (self, *self._twins):
            if optimizer.schedule:
                rates.append((optimizer._lr, running_amount("lr", optimizer.schedule(t))))
        changes: dict[Value, Array] = {self._t: count}
        writes: list[Callable[[], None]] = []
        for optimizer in self._twins or (self,):
            optimizer._plan(t, get, changes, writes)
        for state, rate in rates:
            state.data = rate
        for owner, array in changes.items():
            put(owner, DATA, array)
        for write_rows in writes:
            write_rows()

    def _moves_only_used_rows(self) -> bool:
        """Whether `update` ignores the slots, and leaves alone a weight whose gradient is zero."""
        return False

    def _plan(self, t: Any, get: Any, changes: dict[Value, Array], writes: list[Any]) -> None:
        """Add the next numbers of parameters and slots to `changes`, or of rows to `writes`."""
        ours = self.update.__module__.startswith("minigrad.optim.")
        update = self.update if ours else self._foreign_update
        by_rows = get is load and self._moves_only_used_rows()
        for owners in self._owners:
            missed, parameter = owners[0], owners[1]
            if not parameter.requires_grad:
                changes[missed] = get(missed) + 1
                continue
            own_t = t - (int(get(missed)) if get is load else missed.data)  # a Python number
            if by_rows and (found := used_rows(parameter)):
                rows, w, g = found
                new = update(w, g, own_t, *[None] * len(self.slots))[0]
                writes.append(partial(set_rows, parameter, rows, in_dtype(new, w.dtype)))
                continue
            w, g = get(parameter), get(parameter, GRAD)
            if owners[-1].dtype is not (dtype := w.dtype):
                _follow_dtype(*owners[1:])
            arguments = [
                w,
                asarray_like(np.zeros(w.shape, dtype)[()], w) if g is None else g,
                own_t,
            ]
            for slot in owners[2:]:
                arguments.append(get(slot))
            results = _by_parts(update, *arguments) if dtype.kind == "c" else update(*arguments)
            for position, new in enumerate(results, 1):
                # A setting that is a NumPy float64 widens float32.
                changes[owners[position]] = new if new.dtype is dtype else in_dtype(new, dtype)

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy of the count, the rate and the slots, under names like "velocity.0".

        If there has been a schedule, "scheduled" says whether it is still in force. The first
        group's are "group0_lr" and "group0_scheduled".
        """
        state = snapshot(self._states())
        for prefix, o in self._by_prefix().items():
            if o.schedule or o._ended:
                state[f"{prefix}scheduled"] = np.array(int(o.schedule is not None))
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Copy in what `state_dict()` gave. A wrong name or shape raises and changes nothing."""
        owners = {f"{prefix}scheduled": o for prefix, o in self._by_prefix().items()}
        flags = {name: State(0) for name in owners if isinstance(state, Mapping) and name in state}
        restore(self._states() | flags, state)
        for name, flag in flags.items():
            schedule = owners[name].schedule or owners[name]._ended
            now, ended = (schedule, None) if flag.data else (None, schedule)
            vars(owners[name]).update(schedule=now, _ended=ended)

    def __repr__(self) -> str:
        hidden = ("params", "schedule", "slots")
        settings = {"lr": self.schedule or self.lr} | vars(self)
        shown = [f"{k}={v!r}" for k, v in settings.items() if k[0] != "_" and k not in hidden]
        shown += [f"groups={list(self._twins)}"] if self._twins else []
        return f"{type(self).__name__}({', '.join(shown)})"

    def _by_prefix(self) -> dict[str, Any]:
        return {"": self} | {f"group{i}_": twin for i, twin in enumerate(self._twins)}

    def _states(self) -> dict[str, Value]:
        states: dict[str, Value] = {"t": self._t}
        states |= {f"{prefix}lr": o._lr for prefix, o in self._by_prefix().items()}
        for i, (missed, _, *slots) in enumerate(self._owners):
            states |= {f"{name}.{i}": slot for name, slot in zip(self.slots, slots)}
            states[f"frozen_steps.{i}"] = missed
        return states

    def _follow_devices(self) -> None:
        """`model.to` may have left the slots behind."""
        for _, parameter, *slots in self._owners:
            if slots and slots[0].device != parameter.device:
                for slot in reversed(slots):
                    write(slot, DATA, asarray_like(read(slot), parameter))

    def _foreign_update(self, w: Array, g: Array, t: Any, *slots: Array) -> list[Array]:
        """A user's `update`, on copies: graphs share these arrays, and it may say `w -= ...`."""
        result = self.update(w.copy(), g.copy(), t, *[slot.copy() for slot in slots])
        parts = result if isinstance(result, tuple | list) else [result]
        shapes = [None if part is None else np.shape(part) for part in parts]
        if shapes != [w.shape] * (1 + len(slots)):
            raise ValueError(
                f"{type(self).__name__}.update must return ({', '.join(['w', *self.slots])}), "
                f"each of shape {w.shape}, but returned shapes {shapes}."
            )
        return [shaped_like(node(w), part, "update") for part in parts]


def _follow_dtype(parameter: Value, *slots: Value) -> None:
    """After `model.astype`. This goes around a trace, in which a `State` keeps its dtype."""
    for slot in slots:
        hold(slot, DATA, in_dtype(load(slot), parameter.dtype))


def _by_parts(update: Any, w: Array, g: Array, t: Any, *slots: Array) -> list[Array]:
    """A complex parameter trains as its real and imaginary parts would, as in PyTorch."""
    both = [update(part(w), part(g), t, *map(part, slots)) for part in (np.real, np.imag)]
    return [real + imag * np.complex64(1j) for real, imag in zip(*both)]


def distinct(params: Any) -> tuple[Value, ...]:
    """One parameter or several as a tuple in which each appears once."""
    if isinstance(params, set | frozenset):
        raise TypeError(
            "The order of a set changes from run to run. Pass the parameters as a list."
        )
    several = isinstance(params, Iterable) and not hasattr(params, "shape")
    listed = list(params) if several else [params]
    for i, parameter in enumerate(listed):
        if not isinstance(parameter, Value):
            found = type(parameter).__name__
            raise TypeError(f"Parameters are Values, as model.parameters() gives; got a {found}.")
        if parameter.op is not None:
            raise ValueError(NOT_A_LEAF.format(i, parameter.op, how_to_make_a_leaf(parameter)))
    return tuple(dict.fromkeys(listed))
