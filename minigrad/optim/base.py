"""`Optimizer`: everything about an optimizer but its formula."""

from collections.abc import Callable, Iterable, Mapping
from inspect import signature
from typing import Any

import numpy as np

from ..arrays import Array, asarray_like, devices_in_use, in_dtype
from ..core import DATA, GRAD, State, Value, node, read, shaped_like, write
from ..nn.assignment import NO_EFFECT
from ..nn.members import is_ours
from ..nn.results import how_to_make_a_leaf
from ..nn.settings import running_amount
from ..nn.snapshots import restore, snapshot

# A rate, or a function from the number of steps taken so far to the rate of the next one.
Rate = float | Callable[[Any], Any]

NOT_A_LEAF = (
    "Parameter {} is the result of an operation ({}), so updating it would train nothing. {}"
)
# What people try to set on an optimizer, under the names of several libraries.
SETTINGS = {"learning_rate", "rate", "momentum", "nesterov", "dampening", "weight_decay", "decay"}
SETTINGS |= {"betas", "beta1", "beta2", "beta_1", "beta_2", "alpha", "rho", "eps", "epsilon"}
SETTINGS |= {"amsgrad", "centered", "maximize", "clip_norm", "clipnorm", "scheduler"}


class Optimizer:
    """The base of all optimizers. A subclass names its `slots` and defines `update`.

    `params` are `Value`s; one that is listed twice is updated once, and a frozen one never.
    `lr` is a number or a schedule. Each parameter gets one array of zeros for each slot.
    """

    slots: tuple[str, ...] = ()
    _ended: Callable[[Any], Any] | None = None  # the schedule that a number has replaced

    def __init__(self, params: Iterable[Value], lr: Rate) -> None:
        self.params = distinct(params)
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
        self.lr = lr

    def __setattr__(self, name: str, new: Any) -> None:
        kind = type(self)
        if is_ours(kind):  # a subclass may have its own use for any name
            if name == "params" and set(new) != set(vars(self).get(name, new)):
                raise AttributeError(NO_EFFECT.format(name, kind.__name__, "Make a new optimizer."))
            if name in SETTINGS and name not in (known := signature(kind).parameters):
                remedy = f"Its settings are {', '.join(list(known)[1:])}."
                raise AttributeError(NO_EFFECT.format(name, kind.__name__, remedy))
        object.__setattr__(self, name, new)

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
        """The rate of the next step. Assign a number or a schedule; either replaces a schedule."""
        return self._lr.data

    @lr.setter
    def lr(self, lr: Rate) -> None:
        schedule = lr if callable(lr) else None
        self._lr.data = running_amount("lr", schedule(self.t) if schedule else lr)
        if schedule is not self.schedule:
            self.schedule, self._ended = schedule, None if schedule else self.schedule

    def zero_grad(self) -> None:
        """Set every parameter's gradient to zero."""
        for parameter in self.params:
            write(parameter, GRAD, None)

    def step(self) -> None:
        """Update every parameter that is not frozen. If anything fails, nothing changes."""
        t = self.t + 1
        ours = self.update.__module__.startswith("minigrad.optim.")
        update = self.update if ours else self._foreign_update
        if devices_in_use():
            self._follow_parameters()
        # First, since compiled code can update in place only once nothing can fail any more.
        rate = running_amount("lr", self.schedule(t)) if self.schedule else None
        changes: list[tuple[Value, Array]] = [(self._t, read(self._t) + 1)]
        for missed, *owners in self._owners:
            if not owners[0].requires_grad:
                changes.append((missed, read(missed) + 1))
                continue
            w, *slots = map(read, owners)
            if (g := read(owners[0], GRAD)) is None:
                g = asarray_like(np.zeros(w.shape, w.dtype)[()], w)
            changes += zip(owners, update(w, g, t - missed.data, *slots), strict=True)
        if self.schedule:
            self._lr.data = rate
        for owner, array in changes:
            # A setting that is a NumPy float64 widens float32.
            write(
                owner, DATA, array if array.dtype is owner.dtype else in_dtype(array, owner.dtype)
            )

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy of the count, the rate and the slots, under names like "velocity.0".

        If there has been a schedule, "scheduled" says whether it is still in force.
        """
        state = snapshot(self._states())
        if self.schedule or self._ended:
            state["scheduled"] = np.array(int(self.schedule is not None))
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Copy in what `state_dict()` gave. A wrong name or shape raises and changes nothing."""
        if not (isinstance(state, Mapping) and "scheduled" in state):
            restore(self._states(), state)
            return
        scheduled, schedule = State(0), self.schedule or self._ended
        restore(self._states() | {"scheduled": scheduled}, state)
        self.schedule, self._ended = (schedule, None) if scheduled.data else (None, schedule)

    def __repr__(self) -> str:
        hidden = ("params", "schedule", "slots")
        settings = {"lr": self.schedule or self.lr} | vars(self)
        shown = [f"{k}={v!r}" for k, v in settings.items() if k[0] != "_" and k not in hidden]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _states(self) -> dict[str, Value]:
        states: dict[str, Value] = {"t": self._t, "lr": self._lr}
        for i, (missed, _, *slots) in enumerate(self._owners):
            states |= {f"{name}.{i}": slot for name, slot in zip(self.slots, slots)}
            states[f"frozen_steps.{i}"] = missed
        return states

    def _follow_parameters(self) -> None:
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
