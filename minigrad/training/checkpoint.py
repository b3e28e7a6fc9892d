"""Saving a run after each epoch, and going on from there only if it is the same run."""

from __future__ import annotations

import json
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ..value import Value
from . import archive
from .data import Dataset
from .fingerprints import digest, without_addresses
from .rehearsal import signature
from .run import Run
from .saving import OPTIMIZER, notes_on, optimized

Key = tuple[str, str]  # a path within the model, and the name of an attribute there
PLAIN = (bool, int, float, str, type(None))


class Checkpoint:
    """The file at `path`, for a run on this data with these `settings` of `fit`."""

    def __init__(
        self,
        path: Path,
        run: Run,
        data: Dataset,
        held_out: Dataset | None,
        batch_size: int,
        **settings: Any,
    ) -> None:
        self.path, self.run, self.data, self.batch_size = path, run, data, batch_size
        self._fixed = {"data": digest(data), "validation data": digest(held_out or ())}
        self._fixed |= {k: repr(v) for k, v in {"batch_size": batch_size, **settings}.items()}
        self._at_start, self._first = self._settings(), self._attributes()
        self._changed: set[Key] = set()

    def save(self) -> None:
        step = self.run.step
        step.check_finite(self.run.history.epochs)  # never replace a good file with a useless one
        attributes = self._attributes()
        self._changed |= {k for k, v in attributes.items() if self._first.get(k, ...) != v}
        about = {
            "changed": [[*k, _to_json(v)] for k, v in attributes.items() if k in self._changed],
            "at_start": self._at_start,
            "now": self._settings(),  # a callback may have changed the rate, say
            "signature": signature(step, self.data, self.batch_size),
        }
        notes = notes_on(step.model, step.optimizer)
        archive.write(self.path, self.run.state(), fit=json.dumps(about), **notes)

    def resume(self, epochs: int) -> None:
        """Load the file, if there is one. After a refusal, the caller must restore the run."""
        try:
            arrays, notes = archive.read(self.path)
        except FileNotFoundError:
            return
        if "fit" not in notes:
            raise self._refusal("is a saved model, not a checkpoint of fit")
        about = json.loads(notes["fit"])
        for name, ours in self._at_start.items():
            if ours not in (theirs := about["at_start"].get(name), about["now"].get(name)):
                detail = "" if name.endswith("data") else f": {theirs}, where this call has {ours}"
                raise self._refusal(f"was made with different {name}{detail}")
        self._at_start = about["at_start"]

        self.run.set_state(arrays)
        done = self.run.history.epochs
        if done > epochs:
            raise self._refusal(f"is already at epoch {done}, past epochs={epochs}")
        with ExitStack() as undo:
            owners = self._owners()
            for path, name, setting in about["changed"]:
                undo.callback(setattr, owners[path], name, getattr(owners[path], name, None))
                setattr(owners[path], name, _from_json(setting))
                self._changed.add((path, name))
            self._check_goes_on_alike(about)
            undo.pop_all()
        print(f"Resuming from checkpoint {self.path} after epoch {done}.", file=sys.stderr)

    def _check_goes_on_alike(self, about: dict[str, Any]) -> None:
        for name, ours in self._settings().items():
            if ours != (theirs := about["now"][name]):
                raise self._refusal(f"is of a run that changed its {name} on the way, to {theirs}")
        now, then = signature(self.run.step, self.data, self.batch_size), about["signature"]
        # Not exactly, since another machine rounds differently.
        if len(now) != len(then) or not np.allclose(now, then, 1e-4, 1e-9, equal_nan=True):
            raise self._refusal("was made with a different loss, penalty, schedule or forward pass")

    def _owners(self) -> dict[str, Any]:
        model, optimizer = self.run.step.model, self.run.step.optimizer
        return dict([*model.named_modules(), *model.named_parameters(), (OPTIMIZER, optimizer)])

    def _attributes(self) -> dict[Key, Any]:
        """The plain settings that a callback may change: a momentum, a mode, what is frozen."""
        found: dict[Key, Any] = {}
        for path, owner in self._owners().items():
            is_value = isinstance(owner, Value)
            held = {"requires_grad": owner.requires_grad} if is_value else vars(owner)
            found |= {(path, name): item for name, item in held.items() if _is_plain(item)}
        return found

    def _settings(self) -> dict[str, str]:
        model, optimizer = self.run.step.model, self.run.step.optimizer
        described = {
            "layers": [f"{type(m).__name__}({m.describe()})" for _, m in model.named_modules()],
            "shapes": [f"{k} {a.dtype}{list(a.shape)}" for k, a in model._leaves().items()],
            "frozen parameters": [k for k, p in model.named_parameters() if not p.requires_grad],
            "optimized parameters": optimized(model, optimizer),
            "optimizer settings": optimizer,
        }
        return self._fixed | {k: without_addresses(str(v)) for k, v in described.items()}

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self.path} {reason}. To start afresh, delete it or choose another "
            "path. To start from its weights, mg.load it first, then use another path."
        )


def _is_plain(item: Any) -> bool:
    if type(item) is tuple:
        return all(map(_is_plain, item))
    return type(item) in PLAIN or isinstance(item, np.bool_ | np.integer | np.float32 | np.float64)


def _to_json(item: Any) -> Any:
    if isinstance(item, np.generic):  # its dtype decides how arithmetic with it rounds
        return {"dtype": item.dtype.name, "number": item.item()}
    return [*map(_to_json, item)] if isinstance(item, tuple) else item


def _from_json(item: Any) -> Any:
    if isinstance(item, dict):
        return np.dtype(item["dtype"]).type(item["number"])
    return tuple(map(_from_json, item)) if isinstance(item, list) else item
