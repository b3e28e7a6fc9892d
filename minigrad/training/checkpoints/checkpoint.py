"""Saving a run after each epoch, and going on from there only if it is the same run."""

from __future__ import annotations

import json
import sys
from collections.abc import Container
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ...nn.module import named_leaves
from ...optim import schedules
from ...saving import archive
from ...saving.archive import FIT, Arrays
from ...saving.legacy import hidden_paths, upgraded
from ...saving.states import notes_on, optimized
from ...tracing import trees
from ..data.batches import Batches
from ..data.dataset import Dataset
from ..dry_runs import signature
from ..run import Run
from .fingerprints import alike, digest, without_addresses
from .variables import Change, Variables

NOT_ALL_HELD = (
    "The loss depends on something that no checkpoint holds, such as another library's random "
    "numbers, so the run will differ from one that was not interrupted."
)
SWAPPED = (
    "The checkpoint {} is of a run that changed its {} on the way, to {}. No file can hold that, "
    "so to go on, make the same change before calling fit."
)


class Checkpoint:
    """The file at `path`, for a run on this data with these `settings` of `fit`."""

    def __init__(
        self,
        path: Path,
        run: Run,
        variables: Variables,
        data: Dataset | Batches,
        held_out: Dataset | Batches | None,
        batch_size: int,
        **settings: Any,
    ) -> None:
        self.path, self.run, self.variables = path, run, variables
        # Batches may differ in every run, so the file keeps one, on which to compare the loss.
        self.in_batches = isinstance(data, Batches)
        self.data, self.batch_size = data.first, batch_size
        self._fixed = {
            name: "batches" if isinstance(rows, Batches) else digest(rows)
            for name, rows in {"data": data, "validation data": held_out}.items()
        }
        if self.in_batches:
            settings["batch_size"] = None
        self._fixed |= {k: repr(v) for k, v in {"batch_size": batch_size, **settings}.items()}
        self._at_start, self._first_schedule = self._settings(), run.step.optimizer.schedule

    def save(self) -> None:
        step = self.run.step
        # Never replace a good file with a useless one.
        step.check_weights_are_finite(self.run.history.epochs)
        arrays = self.run.state()
        about = {
            "changed": [[_to_json(part, arrays) for part in c] for c in self.variables.changes()],
            "at_start": self._at_start,
            "now": self._settings(),  # a callback may have changed the rate, say
            "program": self.variables.program(),
            "had_callbacks": bool(self.variables.callbacks),
        }
        if self.in_batches:
            about["batch"] = _to_json(trees.leaves(self.data), arrays)
        if (schedule := step.optimizer.schedule) is not self._first_schedule:
            about["schedule"] = _to_json(schedules.recipe(schedule), arrays)
        with self.variables.undisturbed():
            about["signature"] = signature(step, self.data, self.batch_size)
        notes = notes_on(step.model, step.optimizer)
        archive.write(self.path, arrays, fit=json.dumps(about), **notes)

    def resume(self, epochs: int) -> list[Change]:
        """Load the file, if there is one. After a refusal, the caller must restore the run.

        Returns what it changed of the user's variables.
        """
        try:
            arrays, notes = archive.read(self.path)
        except FileNotFoundError:
            return []
        if "fit" not in notes:
            raise self._refusal("is a saved model, not a checkpoint of fit")
        about = json.loads(notes["fit"])
        model, optimizer = self.run.step.model, self.run.step.optimizer
        if hidden := hidden_paths(model, notes):
            arrays, notes = upgraded(arrays, notes, model, optimizer)
            about["now"]["optimized parameters"] = notes["optimized"]
        for name, ours in self._settings(hidden).items():
            if ours == (theirs := about["at_start"].get(name)):
                continue
            if ours != about["now"].get(name):
                detail = "" if name.endswith("data") else f": {theirs}, where this call has {ours}"
                raise self._refusal(f"was made with different {name}{detail}")
            if not (hidden and name == "optimized parameters"):  # which is upgraded
                self._at_start[name] = theirs
        if self._settings(hidden)["shapes"] != (shapes := about["now"]["shapes"]):
            raise ValueError(SWAPPED.format(self.path, "parameters", shapes))

        if self.in_batches:
            leaves = _from_json(about["batch"], arrays)
            if len(leaves) != len(trees.leaves(self.data)):
                raise self._refusal("was made with different data")
            self.data, self.batch_size = trees.rebuilt(self.data, leaves), len(leaves[0])
        self.run.set_state(arrays)
        if (done := self.run.history.epochs) > epochs:
            raise self._refusal(f"is already at epoch {done}, past epochs={epochs}")
        changes = [Change(*(_from_json(part, arrays) for part in c)) for c in about["changed"]]
        if self.run.halted:  # a flag that stopped the saved run must not stop this one
            changes = [change for change in changes if not change.callback]
        with ExitStack() as undo:
            if recipe := _from_json(about.get("schedule"), arrays):
                undo.callback(setattr, optimizer, "schedule", optimizer.schedule)
                optimizer.schedule = schedules.from_recipe(recipe)
            self.variables.restore(changes, undo)
            self._check_goes_on_alike(about, hidden)
            undo.pop_all()
        print(f"Resuming from checkpoint {self.path} after epoch {done}.", file=sys.stderr)
        return changes

    def _check_goes_on_alike(self, about: dict[str, Any], hidden: Container[str]) -> None:
        for name, ours in self._settings(hidden).items():
            if ours != (theirs := about["now"][name]):
                raise ValueError(SWAPPED.format(self.path, name, theirs))
        program, then = self.variables.program(), about["signature"]
        with self.variables.undisturbed():
            now, again = (signature(self.run.step, self.data, self.batch_size) for _ in range(2))
        if alike(then, now):
            return
        # Numbers cannot tell if they are random, or if a callback changed what we cannot reach.
        saved = about.get("program", program)
        is_noise = alike(then, now, again) and saved["code"] == program["code"]
        if not (is_noise or (about.get("had_callbacks") and saved == program)):
            raise self._refusal("was made with a different loss, penalty, schedule or forward pass")
        print(NOT_ALL_HELD, file=sys.stderr)

    def _settings(self, hidden: Container[str] = ()) -> dict[str, str]:
        model, optimizer = self.run.step.model, self.run.step.optimizer
        modules = [module for path, module in model.named_modules() if path not in hidden]
        leaves = [(path, leaf) for path, leaf in named_leaves(model).items() if path not in hidden]
        frozen = [path for path, p in model.named_parameters() if not p.requires_grad]
        described = {
            "layers": [f"{type(m).__name__}({m.describe()})" for m in modules],
            "shapes": [f"{k} {a.dtype}{list(a.shape)}" for k, a in leaves],
            "frozen parameters": [path for path in frozen if path not in hidden],
            "optimized parameters": optimized(model, optimizer),
            "optimizer settings": optimizer,
        }
        return self._fixed | {k: without_addresses(str(v)) for k, v in described.items()}

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self.path} {reason}. To start afresh, delete it or choose another "
            "path. To start from its weights, mg.load it first, then use another path."
        )


def _to_json(item: Any, arrays: Arrays) -> Any:
    """An array is added to `arrays`, and its name there stands for it."""
    if isinstance(item, np.ndarray):
        arrays[name := f"{FIT}variables/{len(arrays)}"] = item.astype(item.dtype.name)
        return {"array": name}
    if isinstance(item, np.generic):  # its dtype decides how arithmetic with it rounds
        return {"dtype": item.dtype.name, "number": item.item()}
    if isinstance(item, dict):
        return {"dict": _to_json(tuple(item.items()), arrays)}
    if isinstance(item, list):
        return {"list": _to_json(tuple(item), arrays)}
    return [_to_json(part, arrays) for part in item] if isinstance(item, tuple) else item


def _from_json(item: Any, arrays: Arrays) -> Any:
    match item:
        case {"array": name}:
            return arrays[name]
        case {"dtype": dtype, "number": number}:
            return np.dtype(dtype).type(number)
        case {"dict": pairs}:
            return dict(_from_json(pairs, arrays))
        case {"list": parts}:
            return list(_from_json(parts, arrays))
        case list():
            return tuple(_from_json(part, arrays) for part in item)
    return item
