"""Pickles name the module of each class, and those of 0.1.0 name this one."""

from .core import State, Value

__all__ = ["State", "Value"]
