"""`save` and `load`: `states` says what a file holds, and `archive` how it is written."""

from .states import load, save

__all__ = ["load", "save"]
