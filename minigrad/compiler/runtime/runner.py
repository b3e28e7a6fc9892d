"""A plan with its machine code and its memory, ready to run."""

from __future__ import annotations

import ctypes
from contextvars import copy_context
from itertools import accumulate
from math import inf, isqrt
from time import perf_counter
from typing import Any

import numpy as np

from ...cores import thread_limit
from ...tracing import TraceError
from ..kernels.plan import Jump, Plan, Seek, Step
from ..llvm import codegen
from ..llvm.access import OFFSET_BITS
from ..llvm.codegen import Routine
from ..llvm.machine import Library, Target
from ..lowering.memory import View, address, aligned
from ..lowering.statements import Call, Kernel, Unrolled
from . import driver
from .driver import HEAD, HELPERS
from .pacing import Pacer

# Each thread adds a cost, so a program gets n of them if a step takes n² times so many cycles.
# Its smaller steps are then shared too, since their data is already spread over the cores.
CYCLES_PER_THREAD = 3000
CYCLES_AT_ONCE = 10**8  # in a loop, between two chances for Ctrl-C
MOST_KERNELS = 4096  # kept for later programs


class _Kernels(Library):
    """The machine code of the kernels compiled so far."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.functions: dict[bytes, str] = {}
        self.routines: dict[Kernel | Unrolled, Routine] = {}  # with addresses for names


_libraries: dict[Target, _Kernels] = {}


def compile_kernels(kernels: list[Any], target: Target) -> tuple[_Kernels, int]:
    """A library that has these kernels, and how many of them needed new machine code."""
    library = _libraries.get(target)
    if library is None or len(library.routines) > MOST_KERNELS:
        library = _libraries[target] = _Kernels(target)  # a full one lives while programs use it
    missing = [kernel for kernel in dict.fromkeys(kernels) if kernel not in library.routines]
    module, routines = codegen.module(missing, target, library.functions)
    if module.names:
        library.add(str(module))
        library.functions.update(module.names)
    for kernel, routine in zip(missing, routines):
        words = [library.address(w) if isinstance(w, str) else w for w in routine.words]
        library.routines[kernel] = routine._replace(words=words)
    new = set(module.names.values())
    return library, sum(not new.isdisjoint(routine.words) for routine in routines)


class Runner:
    """Point its slots at arrays, then `run` it. It has one arena, so one thread may use it."""

    def __init__(self, plan: Plan, slots: int, target: Target) -> None:
        # Equal kernels are mostly the same object, and ids are far quicker to hash.
        kernels = {id(k): k for k, _, _ in plan.steps if isinstance(k, Kernel | Unrolled)}
        self._code, self.compiled_now = compile_kernels(list(kernels.values()), target)
        routines = {key: self._code.routines[kernel] for key, kernel in kernels.items()}
        limit = isqrt(max([r.cycles for r in routines.values()], default=0) // CYCLES_PER_THREAD)
        limit = min(limit, thread_limit()) if limit > 1 else 1
        self.threads = max([_threads(r, limit) for r in routines.values()], default=1)
        self.paused = False  # for Python code, which must not start this program again

        self._stack_of = list(range(slots))  # the slot whose array each slot points into
        self._calls: dict[int, Call] = {}  # by where their rows start
        self._shown: dict[int, dict[int, np.ndarray]] = {}  # to calls, by slot and id of the view
        self._table, cycles = self._lay_out(plan.steps, routines)
        self._pacer = Pacer(cycles) if self.threads > 1 else None

        self._arrays: list[np.ndarray | None] = [None] * slots  # keeps what the slots point to
        self._slots = (ctypes.c_int64 * len(self._stack_of))()
        room = self.threads * max([r.room for r in routines.values()], default=0)
        self.point(0, aligned((room + plan.arena_bytes + 1,), np.dtype(np.uint8))[room:])
        for memory in plan.constants:
            self._array(View(memory, 0, (memory.size,), (1,)))[...] = np.ravel(memory.constant)  # type: ignore[arg-type]

        self._first = self._table.ctypes.data
        self._context = context = (ctypes.c_int64 * 5)()
        context[driver.END] = self._first + self._table.nbytes
        context[driver.SLOTS] = ctypes.addressof(self._slots)
        self._run, self._address = driver.entry_point(), ctypes.c_void_p(ctypes.addressof(context))
        self._refuel()

    def _lay_out(self, steps: list[Step], routines: dict[int, Routine]) -> tuple[np.ndarray, int]:
        """The driver's table, and the cycles of one pass over it."""
        rows = [self._row(action, views, routines.get(id(action))) for action, views, _ in steps]
        costs = [10 + (r.cycles if (r := routines.get(id(s.action))) else 0) for s in steps]
        starts, cycles = list(accumulate(map(len, rows), initial=0)), sum(costs)
        for i, (action, _, _) in enumerate(steps):
            if type(action) is Call:
                self._calls[starts[i]] = action
            elif type(action) is Jump:
                rows[i][4 if action.when else 1] = starts[i + 1 + action.distance] - starts[i]
                body = slice(i + 1 + action.distance, i + 1)  # empty, unless it jumps back
                rows[i][5], costs[body] = sum(costs[body]), [0] * len(costs[body])
        # A last jump counts the steps outside loops. It goes on whatever the arena's first byte is.
        rows.append([driver.JUMP, 6, 0, 0, 6, sum(costs)])
        return np.array([word for row in rows for word in row], np.int64), cycles

    def _row(self, action: Any, views: list[View], routine: Routine | None) -> list[int]:
        """A jump's distance and cycles are filled in later."""
        if routine:
            (function, *sizes), threads = routine.words, _threads(routine, self.threads)
            words = [*[(slot << OFFSET_BITS) + at for slot, at in map(_place, views)], *sizes]
            return [function, HEAD + len(words), routine.units, threads, *words]
        if type(action) is Call:
            return [driver.CALL, HEAD, *_place(action.skip_if)]
        if type(action) is Jump:
            return [driver.JUMP, 6, *_place(action.flag), 6, 0]
        assert type(action) is Seek
        words = list(_place(action.number))
        for row, stack in action.rows:
            (slot, offset), itemsize = _place(stack), stack.dtype.itemsize
            row.memory.slot = len(self._stack_of)
            self._stack_of.append(self._stack_of[slot])
            first = offset - row.start * itemsize
            words += [row.memory.slot, slot, first, stack.strides[0] * itemsize]
        return [driver.addresses()["seek"], HEAD + len(words), len(action.rows), 1, *words]

    def point(self, slot: int, array: Any) -> None:
        """`array` must be C-contiguous and aligned, with the shape and dtype that were traced."""
        self._arrays[slot], self._slots[slot] = array, address(array)
        self._shown.pop(slot, None)

    def run(self) -> None:
        self._context[driver.POSITION] = self._first
        while status := self._run_timed() if self._pacer else self._run(self._address):
            self.paused = True
            try:
                if status == driver.AT_CALL:
                    copy_context().run(self._call_numpy)  # Ctrl-C cannot leave its modes on
                else:
                    if self._pacer:
                        self._pacer.report(self._fuel - self._context[driver.FUEL], self._seconds)
                    self._refuel()
            finally:
                self.paused = False

    def _run_timed(self) -> int:
        started = perf_counter()
        if not self._shares <= HELPERS.awake:
            HELPERS.wake(self._shares)
        status = self._run(self._address)
        self._seconds += perf_counter() - started
        return status

    def _refuel(self) -> None:
        """Go on with the threads or without, for as long as the pacer says."""
        shared, left = (self._pacer.shared, self._pacer.left) if self._pacer else (False, inf)
        self._shares = set(range(1, self.threads) if shared else ())  # those of the helpers
        self._context[driver.POOL] = HELPERS.address(shared)
        self._context[driver.FUEL] = self._fuel = int(min(left, CYCLES_AT_ONCE))
        self._seconds = 0.0

    def release(self, slots: list[int]) -> None:
        """Let go of the arrays of these slots, which must be pointed again before the next run."""
        for slot in slots:
            self._arrays[slot] = None
            self._shown.pop(slot, None)

    @np.errstate(all="ignore")
    def _call_numpy(self) -> None:
        call = self._calls[(self._context[driver.POSITION] - self._first) // 8]
        result = call.function(*[self._kept_array(view)[()] for view in call.operands])
        for view, part in zip(call.targets, result if type(result) is tuple else (result,)):
            array, target = np.asarray(part), self._kept_array(view)
            if array.shape != target.shape or array.dtype != target.dtype:
                raise TraceError(
                    f"{call.op} gave {array.dtype}{list(array.shape)}, but when traced it gave "
                    f"{target.dtype}{list(target.shape)}. Under jit, data must not decide shapes."
                )
            target[...] = array
        self._context[driver.POSITION] += HEAD * 8

    def _kept_array(self, view: View) -> np.ndarray:
        """For a call's own view. It is good until its slot moves, as a row's does at each step."""
        slot = (view.memory.host or view.memory).slot
        shown = self._shown.setdefault(slot, {}) if self._stack_of[slot] == slot else {}
        if (array := shown.get(id(view))) is None:
            array = shown[id(view)] = self._array(view)
        return array

    def _array(self, view: View) -> np.ndarray:
        (slot, offset), dtype = _place(view), view.memory.dtype
        stack = self._stack_of[slot]
        owner = self._arrays[stack]
        if owner is None or 0 in view.shape:
            return np.empty(view.shape, dtype)
        offset += self._slots[slot] - self._slots[stack]
        strides = [stride * dtype.itemsize for stride in view.strides]
        return np.ndarray(view.shape, dtype, owner, offset, strides)


def _threads(routine: Routine, limit: int) -> int:
    return min(limit, routine.units, routine.cycles // CYCLES_PER_THREAD) or 1


def _place(view: View) -> tuple[int, int]:
    """The slot of a view, and how many bytes past its address the view starts."""
    memory = view.memory.host or view.memory
    return memory.slot, memory.offset + view.start * memory.dtype.itemsize
