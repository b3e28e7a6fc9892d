"""The paths that a function's code reads, such as `self.layers[0].weight`.

A path is a variable and the constant steps taken from it. What happens at its end is not
examined: the object there may be used in any way. So an instruction that is not understood merely
cuts a path short, which guards more and never less.
"""

from __future__ import annotations

import dis
import re
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, Literal, NamedTuple

# ("attr", name) is `.name`, ("item", key) is `[key]`, ("get", key) is `.get(key)`,
# ("len", None) is `len(...)` and ("call", None) is a call with no arguments.
Step = tuple[str, Any]

# Stands for all attribute names at once, as `vars(x)` does.
EVERY_NAME = "__dict__"

_PADDING = {"EXTENDED_ARG", "NOP", "NOT_TAKEN", "PRECALL", "PUSH_NULL"}
_CONSTANT_LOADS = {"LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"}
_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
_ATTRIBUTE_STORES = {"STORE_ATTR", "DELETE_ATTR"}
_VARIABLES = {*dis.haslocal, *dis.hasfree}


class Path(NamedTuple):
    """A "variable" is a parameter, a local or a closure cell. An "unknown" root has no name."""

    scope: Literal["global", "variable", "import", "unknown"]
    name: str
    steps: tuple[Step, ...] = ()


class _Instruction(NamedTuple):
    op: str
    arg: Any
    # Whether control also arrives by a jump, perhaps with something else on the stack.
    joins: bool = False


@lru_cache(maxsize=4096)
def paths(code: CodeType) -> tuple[Path, ...]:
    """Every path that `code`, or a function nested in it, reads or assigns to."""
    instructions = list(_instructions(code))
    found = list(_scan(instructions, code))
    for nested in code.co_consts:
        if isinstance(nested, CodeType):
            for path in paths(nested):
                own = path.scope == "variable" and path.name not in nested.co_freevars
                found.append(Path("unknown", "", path.steps) if own else path)

    # A variable that is assigned to may hold its first object, or any other.
    rebound = {arg for op, arg, _ in instructions if op in ("STORE_FAST", "STORE_DEREF")}
    found += [Path("unknown", "", path.steps) for path in found if path.name in rebound]
    if code.co_argcount and "super" in code.co_names:  # which takes `self` unseen
        found.append(Path("variable", code.co_varnames[0]))
    if "locals" in code.co_names:
        found += [Path("variable", name) for name in code.co_varnames + code.co_freevars]
    return tuple(dict.fromkeys(found))


def _instructions(code: CodeType) -> Iterator[_Instruction]:
    """The instructions with the differences between Python versions taken out."""
    cells = code.co_cellvars + code.co_freevars
    joins = False
    for instruction in dis.get_instructions(code):
        op, arg = instruction.opname, instruction.argval
        joins = joins or instruction.is_jump_target
        if op in _PADDING:
            continue
        if instruction.opcode in _VARIABLES:
            names = arg if isinstance(arg, tuple) else (arg,)  # two, if two are fused into one
            stores = [verb == "STORE" for verb in re.findall("LOAD|STORE", op)]
            for name, store in zip(names, stores + [False] * len(names)):
                if store:
                    plain = "STORE_DEREF" if name in cells else "STORE_FAST"
                elif name == "__class__" or (name in cells and re.search("FAST|CLOSURE|CELL", op)):
                    plain = "CELL"  # handed to nested code, which is read in its own right
                else:
                    plain = "LOAD_VARIABLE"
                yield _Instruction(plain, name, joins)
        elif instruction.opcode in dis.hasname and op not in _ATTRIBUTE_LOADS | _ATTRIBUTE_STORES:
            yield _Instruction(op if op in ("LOAD_GLOBAL", "IMPORT_NAME") else "NAME", arg, joins)
        elif op == "BINARY_OP" and instruction.argrepr == "[]":
            yield _Instruction("BINARY_SUBSCR", None, joins)
        else:
            yield _Instruction("LOAD_CONST" if op in _CONSTANT_LOADS else op, arg, joins)
        joins = False


def _scan(instructions: list[_Instruction], code: CodeType) -> Iterator[Path]:
    at = 0
    while at < len(instructions):
        op, arg, joins = instructions[at]
        before = instructions[at - 1]
        if op in ("LOAD_GLOBAL", "LOAD_VARIABLE"):
            steps, end = _steps(instructions, at + 1)
            if before == ("LOAD_GLOBAL", "len", before.joins) and not joins:
                steps += (("len", None),) * (instructions[end] == ("CALL", 1, False))
            fills_new_object = (
                code.co_name in ("__init__", "__post_init__")
                and (arg,) == code.co_varnames[:1]
                and len(steps) == 1
                and instructions[end - 1].op == "STORE_ATTR"
            )
            if not fills_new_object:
                yield Path("global" if op == "LOAD_GLOBAL" else "variable", arg, steps)
            at = end
            continue
        if op == "STORE_DEREF" and arg in code.co_freevars:
            yield Path("variable", arg)
        elif op == "IMPORT_NAME":
            yield Path("import", "." * instructions[at - 2].arg + arg)
        elif op == "NAME":
            yield Path("global", arg)
        if op == "NAME" or op in _ATTRIBUTE_LOADS | _ATTRIBUTE_STORES:
            yield Path("unknown", "", (("attr", arg),))
        elif op == "MATCH_CLASS":
            yield Path("unknown", "", (("attr", EVERY_NAME),))
        elif op in ("COMPARE_OP", "CONTAINS_OP") and before.op != "LOAD_CONST":
            yield Path("unknown", "", (("attr", "__eq__"),))
        at += 1


def _steps(instructions: list[_Instruction], at: int) -> tuple[tuple[Step, ...], int]:
    """The steps that begin at this instruction, and where they end."""
    steps: list[Step] = []
    while True:
        ahead = [
            (None, None) if joins else (op, arg) for op, arg, joins in instructions[at : at + 4]
        ]
        match ahead:
            case [("LOAD_METHOD" | "LOAD_ATTR", "get"), ("LOAD_CONST", key), ("CALL", 1), *_]:
                return (*steps, ("get", key)), at + 3
            case [
                ("LOAD_METHOD" | "LOAD_ATTR", "get"),
                ("LOAD_CONST", key),
                ("LOAD_CONST", _),
                ("CALL", 2),
            ]:
                return (*steps, ("get", key)), at + 4
            case [("LOAD_METHOD" | "LOAD_ATTR", name), *_]:
                steps.append(("attr", name))
                at += 1
            case [("LOAD_CONST", key), ("BINARY_SUBSCR", _), *_] if not isinstance(key, slice):
                steps.append(("item", key))
                at += 2
            case [("STORE_ATTR" | "DELETE_ATTR", name), *_]:
                return (*steps, ("attr", name)), at + 1
            case [("CALL", 0), *_]:
                return (*steps, ("call", None)), at + 1
            case _:
                return tuple(steps), at
