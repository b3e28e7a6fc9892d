"""The progress bar."""

import sys
from typing import Any

from .history import History


class Progress:
    """Counts steps, and shows the latest epoch's figures. With "auto", only if someone watches."""

    def __init__(self, shown: bool | str, history: History, epochs: int, steps: int) -> None:
        self._history, self._epochs = history, epochs
        self._bar: Any = None
        if _watched() if shown == "auto" else shown:
            from tqdm import tqdm

            done = history.epochs * steps
            self._bar = tqdm(total=epochs * steps, initial=done, unit="step", miniters=1)
            self.show_epoch()

    def tick(self, steps: int) -> None:
        if self._bar is not None:
            self._bar.update(steps)

    def show_epoch(self) -> None:
        if self._bar is not None:
            self._bar.set_description(f"epoch {self._history.epochs}/{self._epochs}", refresh=False)
            self._bar.set_postfix_str(self._history.summary(), refresh=False)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _watched() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())
