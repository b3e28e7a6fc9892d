"""The native loop that runs a table of steps, and the threads that help with the large ones.

A step is a row of integers: kernel, length of the row, units of work, threads, operands, sizes.
Because the steps are data, a program of a million operations compiles as fast as its few kernels.
Two kinds of row have a small number in place of a kernel, and look at a flag in memory:

    CALL, length, slot, offset                  Python must run this step, unless the flag is set
    JUMP, length, slot, offset, other, cycles   if the flag is set, go on by `other` words instead
"""

from __future__ import annotations

import ctypes
import os
import threading
from functools import cache
from typing import Any

from ...cores import MOST_THREADS
from ..llvm import machine
from ..llvm.access import PARAMETERS
from ..llvm.vector import BOOL, BYTE, INT, Code, Function, Index, Module, Vector, where
from ..lowering.memory import aligned

SPINS = 20_000  # about half a millisecond, after which an idle thread sleeps
HEAD = 4  # words of a row before its operands

# The words of the context that `run` takes.
POSITION, END, SLOTS, POOL, FUEL = range(5)

CALL, JUMP = range(2)
# Why `run` returns. Each jump takes its `cycles` from the fuel, so that Python gets to see Ctrl-C.
FINISHED, AT_CALL, OUT_OF_FUEL = range(3)

# The pool is rows of 16 words. Row 0 starts with a lock, held by the one program that it serves.
# Each other row is one thread's mailbox: state, step, slots.
POOL_ROW = 16
IDLE, POSTED, TAKEN = range(3)


class _Writer(Code):
    """Writes one of the driver's functions, in which an address is an integer."""

    def parameters(self, *names: str) -> list[Vector]:
        return [Vector(self, f"%{name}", INT, 0) for name in names]

    def at(self, address: Vector, word: Index = 0) -> str:
        return self.advance(self.emit(f"inttoptr {address} to ptr"), INT, word)

    def read(self, address: Vector, word: Index, atomic: str = "") -> Vector:
        kind, pointer = "load atomic" if atomic else "load", self.at(address, word)
        return self.value(f"{kind} i64, ptr {pointer} {atomic}, align 8", INT)

    def write(self, address: Vector, word: Index, value: Index, atomic: str = "") -> None:
        kind, pointer = "store atomic" if atomic else "store", self.at(address, word)
        self.do(f"{kind} {address.like(value)}, ptr {pointer} {atomic}, align 8")

    def swap(self, address: Vector, old: int, new: int) -> Vector:
        """Replace a word if it is `old`, and say whether it was."""
        pair = self.emit(f"cmpxchg ptr {self.at(address)}, i64 {old}, i64 {new} acquire monotonic")
        return self.value(f"extractvalue {{i64, i1}} {pair}, 1", BOOL)

    def run(self) -> Function:
        """`run(context)` goes on from the position in the context, and moves that along."""
        (context,) = self.parameters("context")
        end, slots, pool = (self.read(context, word) for word in (END, SLOTS, POOL))
        helped = self.swap(pool, 0, 1)

        def leave_if(condition: Vector, status: int) -> None:
            with self.only_if(condition):
                with self.only_if(helped):
                    self.write(pool, 0, 0, "release")
                self.start(f"left{status}", f"ret i32 {status}")

        with self.forever() as (next_step, _):
            step = self.read(context, POSITION)
            leave_if(step == end, FINISHED)
            kind, length, units, threads = (self.read(step, word) for word in range(HEAD))
            with self.only_if(kind > JUMP):
                self.write(context, POSITION, step + 8 * length)
                with self.only_if(helped & (threads > 1)):
                    self.share(pool, step, slots, threads)
                    next_step()
                self.call_kernel(step, slots, 0, units, 0)
                next_step()
            slot, offset = units, threads
            is_set = (
                self.value(f"load i8, ptr {self.at(self.read(slots, slot) + offset)}", BYTE) != 0
            )
            leave_if((kind == CALL) & ~is_set, AT_CALL)
            self.write(context, POSITION, step + 8 * length)
            with self.only_if(kind == JUMP):
                self.write(context, POSITION, step + 8 * where(is_set, self.read(step, 4), length))
                self.write(context, FUEL, fuel := self.read(context, FUEL) - self.read(step, 5))
                leave_if(fuel <= 0, OUT_OF_FUEL)
        return self.function(["i64 %context"], "unreachable")

    def call_kernel(self, step: Vector, slots: Vector, *numbers: Index) -> None:
        kernel, rest = self.at(self.read(step, 0)), ", ".join(str(step.like(n)) for n in numbers)
        self.do(f"call void {kernel}(ptr {self.at(step, HEAD)}, ptr {self.at(slots)}, {rest})")

    def do_share(self, step: Vector, slots: Vector, share: Index) -> None:
        """A thread gets the same units at every call, so they are still in its cache."""
        units, threads = self.read(step, 2), self.read(step, 3)
        begin, end = ((units * n + threads - 1) // threads for n in (share, share + 1))
        self.call_kernel(step, slots, begin, end, share)

    def share(self, pool: Vector, step: Vector, slots: Vector, threads: Vector) -> None:
        """A share that its thread has not taken by the time we are done with ours, we do too."""

        def post(share: Vector) -> None:
            box = pool + 8 * POOL_ROW * share
            self.write(box, 1, step)
            self.write(box, 2, slots)
            self.write(box, 0, POSTED, "release")

        def collect(share: Vector) -> None:
            with self.forever() as (_, stop):
                self.when(self.attend(pool, share) == IDLE, stop)
                self.relax()

        self.loop(1, threads, post)
        self.do_share(step, slots, 0)
        self.loop(1, threads, collect)

    def attend(self, pool: Vector, share: Vector) -> Vector:
        """Do the work in a mailbox, if there is any that nobody has taken. Gives its old state."""
        box = pool + 8 * POOL_ROW * share
        state = self.read(box, 0, "acquire")
        with self.only_if(state == POSTED), self.only_if(self.swap(box, POSTED, TAKEN)):
            self.do_share(self.read(box, 1), self.read(box, 2), share)
            self.write(box, 0, IDLE, "release")
        return state

    def relax(self) -> None:
        if machine.host().triple.startswith("x86"):
            self.do(self.call("void", "llvm.x86.sse2.pause", []))

    def serve(self) -> Function:
        """`serve(pool, share)` attends to a mailbox until no program has run for a while."""
        pool, share = self.parameters("pool", "share")

        def spin(_: Index, states: Vector) -> list[Vector]:
            self.relax()
            return [states | self.attend(pool, share)]

        with self.forever() as (_, stop):
            (states,) = self.loop(0, SPINS, spin, [pool.like(IDLE)])
            self.when((states == IDLE) & (self.read(pool, 0, "monotonic") == 0), stop)
        return self.function(["i64 %pool", "i64 %share"])

    def seek(self) -> Function:
        """A kernel that moves slots to the rows of their stacks.

        Its operands are the slot and offset of the rows' number, and then for each row: its slot,
        and the slot, offset and stride of its stack.
        """
        operands, slots = (
            self.value(f"ptrtoint ptr %{x} to i64", INT) for x in ("operands", "slots")
        )
        number = self.read(self.read(slots, self.read(operands, 0)) + self.read(operands, 1), 0)

        def move(row: Vector) -> None:
            slot, stack, offset, stride = (self.read(operands, 4 * row + i) for i in range(2, 6))
            self.write(slots, slot, self.read(slots, stack) + offset + number * stride)

        begin, end = self.parameters("begin", "end")
        self.loop(begin, end, move)
        return self.function(PARAMETERS)


_kept: list[machine.Library] = []


@cache
def addresses() -> dict[str, int]:
    """Of `run`, `serve` and `seek`."""
    target = machine.host()
    module = Module(target.vector_bytes, {})
    names = {
        "run": module.define(_Writer().run(), returns="i32"),
        "serve": module.define(_Writer().serve()),
        "seek": module.define(_Writer().seek()),
    }
    _kept.append(library := machine.Library(target))
    library.add(str(module))
    return {role: library.address(name) for role, name in names.items()}


def entry_point() -> Any:
    """`run(context)`. Like any foreign call, it lets other Python threads run meanwhile."""
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(addresses()["run"])


class Pool:
    """Threads that wait in native code while programs run, and sleep in Python otherwise."""

    def __init__(self) -> None:
        self._memory = aligned((MOST_THREADS, POOL_ROW), INT)
        self._taken = ctypes.c_int64(1)
        self.awake: set[int] = set()
        self._alarms: dict[int, threading.Event] = {}

    def address(self, shared: bool) -> int:
        """A program that is to work alone gets a lock that is always taken."""
        return self._memory.ctypes.data if shared else ctypes.addressof(self._taken)

    def wake(self, shares: set[int]) -> None:
        for share in shares - self.awake:
            if (alarm := self._alarms.get(share)) is None:
                alarm = self._alarms[share] = threading.Event()
                threading.Thread(target=self._serve, args=(share, alarm), daemon=True).start()
            if not alarm.is_set():
                alarm.set()

    def forget_threads(self) -> None:
        """A forked process has none of them, and may have caught the pool in use."""
        self._memory[...] = 0
        self.awake, self._alarms = set(), {}

    def _serve(self, share: int, alarm: threading.Event) -> None:
        _held = _kept.copy()  # so that the code outlives the interpreter's shutdown
        serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(addresses()["serve"])
        while alarm.wait():
            self.awake.add(share)
            serve(self.address(shared=True), share)
            self.awake.discard(share)
            alarm.clear()


HELPERS = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=HELPERS.forget_threads)
