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
from itertools import dropwhile
from types import CodeType
from typing import Any, NamedTuple

# ("attr", name) is `.name`, ("item", key) is `[key]`, ("get", key) is `.get(key)`, and
# ("len", None) is `len(...)`.
Step = tuple[str, Any]
Line = tuple[CodeType, int]

# Stands for all attribute names at once, as `vars(x)` does.
EVERY_NAME = "__dict__"
# Stands for `==`, `in` and making text, which read all of a namespace and name none of it.
CONTENTS = "<contents>"
LAYOUT = ("shape", "ndim", "size", "dtype")  # what can be read from an array without its contents
FORMATS = {"format", "format_map", "vformat", "get_field"}  # whose template may hold "{0.name}"

_GIVE_EVERY_NAME = {"__getstate__", "__reduce__", "__reduce_ex__", "_get_kwargs"}
_PADDING = {"EXTENDED_ARG", "NOP", "NOT_TAKEN", "PRECALL", "PUSH_NULL"}
_OPERATORS = {("COMPARE_OP", "=="), ("COMPARE_OP", "!="), ("BINARY_OP", "%"), ("BINARY_OP", "%=")}
_NO_ARRAYS = {("global", name) for name in ("list", "tuple", "dict", "set", "str")}
_VARIABLES = {*dis.haslocal, *dis.hasfree}
_SYNONYMS = {
    **dict.fromkeys(["LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"], "constant"),
    **dict.fromkeys(["LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"], "attr"),
    **dict.fromkeys(["STORE_ATTR", "DELETE_ATTR"], "set attr"),
    **dict.fromkeys(["FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC"], "text"),
    **{"BUILD_INTERPOLATION": "text", "CONTAINS_OP": "operator"},
    **{"LOAD_GLOBAL": "global", "IMPORT_NAME": "import", "BINARY_SUBSCR": "item"},
}


class Path(NamedTuple):
    """`scope` is "global", "variable" (or closure cell), "constant", "import" or "unknown".

    Two more stand for a statement: "except", and "probe" for a call of `type`, `hasattr` or
    `getattr`, whose `steps` are the paths of its arguments, if they are that simple.
    """

    line: Line
    scope: str
    name: Any = ""
    steps: tuple[Any, ...] = ()


class _Instruction(NamedTuple):
    op: str
    arg: Any
    joins: bool  # whether control also arrives by a jump, perhaps with something else on the stack
    line: Line


@lru_cache(maxsize=4096)
def paths(code: CodeType) -> tuple[Path, ...]:
    """Every path that `code`, or a function nested in it, reads or assigns to."""
    instructions = list(_instructions(code))
    found = list(_scan(instructions, code))
    for nested in code.co_consts:
        for path in paths(nested) if isinstance(nested, CodeType) else ():
            own = path.scope == "variable" and path.name not in nested.co_freevars
            found.append(path._replace(scope="unknown") if own else path)
    # A variable that is assigned to may hold its first object, or any other.
    rebound = {arg for op, arg, *_ in instructions if op == "store"}
    again = [path for path in found if path.scope == "variable" and path.name in rebound]
    return (*found, *(path._replace(scope="unknown") for path in again))


def _instructions(code: CodeType) -> Iterator[_Instruction]:
    """The instructions with the differences between Python versions taken out."""
    cells = code.co_cellvars + code.co_freevars
    joins, line = False, (code, code.co_firstlineno)
    for instruction in dis.get_instructions(code):
        op, arg = instruction.opname, instruction.argval
        joins = joins or instruction.is_jump_target
        line = code, getattr(instruction.positions, "lineno", None) or line[1]
        if op in _PADDING:
            continue
        if instruction.opcode in _VARIABLES:
            names = arg if isinstance(arg, tuple) else (arg,)  # two, if two are fused into one
            for name, verb in zip(names, [*re.findall("LOAD|STORE", op), "LOAD"]):
                # A cell that is handed to nested code is read there, in its own right.
                handed = name == "__class__" or (name in cells and "DEREF" not in op)
                plain = "store" if verb == "STORE" else "cell" if handed else "variable"
                yield _Instruction(plain, name, joins, line)
        elif op == "BINARY_OP" and instruction.argrepr == "[]":
            yield _Instruction("item", None, joins, line)
        elif (op, arg if op == "COMPARE_OP" else instruction.argrepr) in _OPERATORS:
            yield _Instruction("operator", None, joins, line)
        else:
            other = "name" if instruction.opcode in dis.hasname else op
            arg = EVERY_NAME if other == "name" and arg in _GIVE_EVERY_NAME else arg
            yield _Instruction(_SYNONYMS.get(op, other), arg, joins, line)
        joins = False


def _scan(instructions: list[_Instruction], code: CodeType) -> Iterator[Path]:
    at = 0
    while at < len(instructions):
        (op, arg, joins, line), before, end = instructions[at], instructions[at - 1], at + 1
        if op in ("global", "variable"):
            steps, end = _steps(instructions, end)
            if before[:2] == ("global", "len") and not joins:
                steps += (("len", None),) * (instructions[end][:3] == ("CALL", 1, False))
            is_probe = op == "global" and arg in ("type", "hasattr", "getattr") and not steps
            probe = _probe(instructions, at) if is_probe else None
            yield probe or Path(line, op, arg, steps)
            if (op, arg) == ("global", "super") and code.co_argcount:  # which takes `self` unseen
                yield Path(line, "variable", code.co_varnames[0])
        elif op == "constant" and instructions[end][:3] == ("attr", "format", False):
            steps, end = _steps(instructions, end)
            yield Path(line, op, arg, steps)
        elif op == "text" or (op == "operator" and (before.op != "constant" or joins)):
            yield Path(line, "unknown", "", (("attr", CONTENTS),))
        elif op == "name" or (op == "store" and arg in code.co_freevars):
            yield Path(line, "global" if op == "name" else "variable", arg)
        elif op == "import":
            yield Path(line, "import", "." * instructions[at - 2].arg + arg)
        elif op == "CHECK_EXC_MATCH" or (op, before.op) == ("POP_TOP", "PUSH_EXC_INFO"):
            yield Path((code, 0), "except")
        if op in ("name", "attr", "set attr", "MATCH_CLASS"):
            yield Path(line, "unknown", "", (("attr", EVERY_NAME if op == "MATCH_CLASS" else arg),))
        at = end


def _steps(instructions: list[_Instruction], at: int) -> tuple[tuple[Step, ...], int]:
    """The steps that begin at this instruction, and where they end."""
    steps: list[Step] = []
    while True:
        match [(None, None) if i.joins else i[:2] for i in instructions[at : at + 4]]:
            case [("attr", "get"), ("constant", key), ("CALL", 1), *_]:
                return (*steps, ("get", key)), at + 3
            case [("attr", "get"), ("constant", key), ("constant", _), ("CALL", 2)]:
                return (*steps, ("get", key)), at + 4
            case [("attr", name), *_]:
                steps.append(("attr", name))
                at += 1
            case [("constant", key), ("item", _), *_] if not isinstance(key, slice):
                steps.append(("item", key))
                at += 2
            case [("set attr", name), *_]:
                return (*steps, ("attr", name)), at + 1
            case _:
                return tuple(steps), at


def _probe(instructions: list[_Instruction], at: int) -> Path | None:
    """A call, with its arguments if all can be looked up before its line runs.

    None for `type(x) is list` and the like, which a tracer answers as its array would.
    """
    call, found, at = Path(instructions[at].line, "probe", instructions[at].arg), [], at + 1
    while instructions[at].op in ("global", "variable", "constant"):
        op, arg, _, line = instructions[at]
        steps, at = _steps(instructions, at + 1)
        found.append(Path(line, op, arg, steps))
    if instructions[at][:3] != ("CALL", len(found), False):
        return call
    rest = dropwhile(lambda i: i[:2] in _NO_ARRAYS or i.op == "BUILD_TUPLE", instructions[at + 1 :])
    compared = next(rest).op in ("IS_OP", "operator")
    if call.name == "type" and compared and instructions[at + 1][:2] in _NO_ARRAYS:
        return None
    stored = {("variable", i.arg, i.line) for i in instructions if i.op == "store"}
    stale = any((path.scope, path.name, path.line) in stored for path in found)
    return call if stale else call._replace(steps=tuple(found))
