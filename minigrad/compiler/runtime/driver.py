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

import numpy as np

from ..llvm import machine
from ..lowering.memory import aligned

MOST_THREADS = 8  # the networks that we are for gain nothing from more
SPINS = 40_000  # about a millisecond, after which an idle thread sleeps

# The words of the context that `run` takes.
POSITION, END, SLOTS, POOL, FUEL = range(5)

CALL, JUMP = range(2)
# Why `run` returns. Each jump takes its `cycles` from the fuel, so that Python gets to see Ctrl-C.
FINISHED, AT_CALL, OUT_OF_FUEL = range(3)

# The pool is rows of 16 words. Row 0 starts with a lock, held by the one program that it serves.
# Each other row is one thread's mailbox: state, step, slots, begin, end.
IDLE, POSTED, TAKEN = range(3)

RUN = f"""
; Runs from the position in the context, and leaves there the position at which it stops.
define i32 @run(ptr %context) nounwind {{
entry:
  %end.at = getelementptr i64, ptr %context, i64 {END}
  %slots.at = getelementptr i64, ptr %context, i64 {SLOTS}
  %pool.at = getelementptr i64, ptr %context, i64 {POOL}
  %fuel.at = getelementptr i64, ptr %context, i64 {FUEL}
  %start = load ptr, ptr %context
  %end = load ptr, ptr %end.at
  %slots = load ptr, ptr %slots.at
  %pool = load ptr, ptr %pool.at
  %tried = cmpxchg ptr %pool, i64 0, i64 1 acquire monotonic
  %helped = extractvalue {{i64, i1}} %tried, 1
  br label %next
next:
  %step = phi ptr [%start, %entry], [%after, %alone], [%after, %shared], [%after, %call],
                  [%goal, %jump]
  %finished = icmp eq ptr %step, %end
  br i1 %finished, label %leave, label %fetch
fetch:
  %kernel = load ptr, ptr %step
  %length.at = getelementptr i64, ptr %step, i64 1
  %units.at = getelementptr i64, ptr %step, i64 2
  %threads.at = getelementptr i64, ptr %step, i64 3
  %operands = getelementptr i64, ptr %step, i64 4
  %length = load i64, ptr %length.at
  %units = load i64, ptr %units.at
  %threads = load i64, ptr %threads.at
  %after = getelementptr i64, ptr %step, i64 %length
  %kind = ptrtoint ptr %kernel to i64
  %is.kernel = icmp ugt i64 %kind, {JUMP}
  br i1 %is.kernel, label %native, label %control
native:
  %large = icmp ugt i64 %threads, 1
  %split = and i1 %large, %helped
  br i1 %split, label %shared, label %alone
alone:
  call void %kernel(ptr %operands, ptr %slots, i64 0, i64 %units)
  br label %next
shared:
  call void @share(ptr %pool, ptr %step, ptr %slots, i64 %units, i64 %threads)
  br label %next
control:  ; in place of units and threads, it has the slot and offset of its flag
  %base.at = getelementptr ptr, ptr %slots, i64 %units
  %base = load ptr, ptr %base.at
  %flag.at = getelementptr i8, ptr %base, i64 %threads
  %flag = load i8, ptr %flag.at
  %set = icmp ne i8 %flag, 0
  %is.call = icmp eq i64 %kind, {CALL}
  br i1 %is.call, label %call, label %jump
call:
  br i1 %set, label %next, label %leave
jump:
  %cycles.at = getelementptr i64, ptr %step, i64 5
  %other = load i64, ptr %operands
  %cycles = load i64, ptr %cycles.at
  %distance = select i1 %set, i64 %other, i64 %length
  %goal = getelementptr i64, ptr %step, i64 %distance
  %fuel = load i64, ptr %fuel.at
  %left = sub i64 %fuel, %cycles
  store i64 %left, ptr %fuel.at
  %enough = icmp sgt i64 %left, 0
  br i1 %enough, label %next, label %leave
leave:
  %position = phi ptr [%step, %call], [%goal, %jump], [%step, %next]
  %status = phi i32 [{AT_CALL}, %call], [{OUT_OF_FUEL}, %jump], [{FINISHED}, %next]
  store ptr %position, ptr %context
  br i1 %helped, label %unlock, label %done
unlock:
  store atomic i64 0, ptr %pool release, align 8
  br label %done
done:
  ret i32 %status
}}

; A kernel that moves slots to the rows of their stacks. Its operands are the slot and offset of the
; rows' number, and then for each row: its slot, and the slot, offset and stride of its stack.
define void @seek(ptr %operands, ptr %slots, i64 %begin, i64 %end) nounwind {{
entry:
  %head = load [2 x i64], ptr %operands
  %slot = extractvalue [2 x i64] %head, 0
  %offset = extractvalue [2 x i64] %head, 1
  %base.at = getelementptr ptr, ptr %slots, i64 %slot
  %base = load ptr, ptr %base.at
  %number.at = getelementptr i8, ptr %base, i64 %offset
  %number = load i64, ptr %number.at
  %rows = getelementptr i64, ptr %operands, i64 2
  br label %move
move:
  %i = phi i64 [%begin, %entry], [%i.next, %move]
  %row.at = getelementptr [4 x i64], ptr %rows, i64 %i
  %row = load [4 x i64], ptr %row.at
  %moved = extractvalue [4 x i64] %row, 0
  %stack = extractvalue [4 x i64] %row, 1
  %start = extractvalue [4 x i64] %row, 2
  %stride = extractvalue [4 x i64] %row, 3
  %stack.at = getelementptr i64, ptr %slots, i64 %stack
  %moved.at = getelementptr i64, ptr %slots, i64 %moved
  %origin = load i64, ptr %stack.at
  %first = add i64 %origin, %start
  %way = mul i64 %number, %stride
  %address = add i64 %first, %way
  store i64 %address, ptr %moved.at
  %i.next = add i64 %i, 1
  %more = icmp ult i64 %i.next, %end
  br i1 %more, label %move, label %done
done:
  ret void
}}
"""

THREADS = f"""
; Each thread gets the same units at every call, so they are still in its cache. A share that its
; thread has not taken by the time we are done with ours, we do ourselves.
define internal void @share(ptr %pool, ptr %step, ptr %slots, i64 %units, i64 %threads) nounwind {{
entry:
  br label %post
post:
  %t = phi i64 [1, %entry], [%t.next, %post]
  %t.next = add i64 %t, 1
  %box = getelementptr [16 x i64], ptr %pool, i64 %t
  %low = mul i64 %units, %t
  %high = mul i64 %units, %t.next
  %begin = udiv i64 %low, %threads
  %end = udiv i64 %high, %threads
  %step.at = getelementptr i64, ptr %box, i64 1
  %slots.at = getelementptr i64, ptr %box, i64 2
  %begin.at = getelementptr i64, ptr %box, i64 3
  %end.at = getelementptr i64, ptr %box, i64 4
  store ptr %step, ptr %step.at
  store ptr %slots, ptr %slots.at
  store i64 %begin, ptr %begin.at
  store i64 %end, ptr %end.at
  store atomic i64 {POSTED}, ptr %box release, align 8
  %more = icmp ult i64 %t.next, %threads
  br i1 %more, label %post, label %own
own:
  %kernel = load ptr, ptr %step
  %operands = getelementptr i64, ptr %step, i64 4
  %ours = udiv i64 %units, %threads
  call void %kernel(ptr %operands, ptr %slots, i64 0, i64 %ours)
  br label %collect
collect:
  %u = phi i64 [1, %own], [%u, %pending], [%u.next, %collected]
  %theirs = getelementptr [16 x i64], ptr %pool, i64 %u
  %state = load atomic i64, ptr %theirs acquire, align 8
  %idle = icmp eq i64 %state, {IDLE}
  br i1 %idle, label %collected, label %pending
pending:
  call i1 @attend(ptr %theirs)
  br label %collect
collected:
  %u.next = add i64 %u, 1
  %others = icmp ult i64 %u.next, %threads
  br i1 %others, label %collect, label %done
done:
  ret void
}}

; Do the work in a mailbox, if there is any that nobody has taken.
define internal i1 @attend(ptr %box) nounwind {{
entry:
  %state = load atomic i64, ptr %box monotonic, align 8
  %posted = icmp eq i64 %state, {POSTED}
  br i1 %posted, label %take, label %nothing
take:
  %tried = cmpxchg ptr %box, i64 {POSTED}, i64 {TAKEN} acquire monotonic
  %taken = extractvalue {{i64, i1}} %tried, 1
  br i1 %taken, label %work, label %nothing
work:
  %step.at = getelementptr i64, ptr %box, i64 1
  %slots.at = getelementptr i64, ptr %box, i64 2
  %begin.at = getelementptr i64, ptr %box, i64 3
  %end.at = getelementptr i64, ptr %box, i64 4
  %step = load ptr, ptr %step.at
  %slots = load ptr, ptr %slots.at
  %begin = load i64, ptr %begin.at
  %end = load i64, ptr %end.at
  %kernel = load ptr, ptr %step
  %operands = getelementptr i64, ptr %step, i64 4
  call void %kernel(ptr %operands, ptr %slots, i64 %begin, i64 %end)
  store atomic i64 {IDLE}, ptr %box release, align 8
  ret i1 true
nothing:
  RELAX
  ret i1 false
}}

; Attend to a mailbox until no program has been running for a while.
define void @serve(ptr %pool, ptr %box) nounwind {{
entry:
  br label %spin
spin:
  %waited = phi i64 [0, %entry], [%longer, %spin]
  %worked = call i1 @attend(ptr %box)
  %lock = load atomic i64, ptr %pool monotonic, align 8
  %running = icmp ne i64 %lock, 0
  %wanted = or i1 %worked, %running
  %counted = add i64 %waited, 1
  %longer = select i1 %wanted, i64 0, i64 %counted
  %patient = icmp ult i64 %longer, {SPINS}
  br i1 %patient, label %spin, label %done
done:
  ret void
}}
"""


_kept: list[machine.Library] = []


@cache
def _library() -> machine.Library:
    target = machine.host()
    relax = "@llvm.x86.sse2.pause()" if target.triple.startswith("x86") else "@llvm.donothing()"
    source = RUN + THREADS.replace("RELAX", f"call void {relax}") + f"declare void {relax}"
    library = machine.Library(target)
    library.add(source)
    _kept.append(library)  # threads that get here at once each make one, and `cache` keeps only one
    return library


def entry_point() -> Any:
    """`run(context)`. Like any foreign call, it lets other Python threads run meanwhile."""
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_library().address("run"))


def seek_kernel() -> int:
    return _library().address("seek")


def thread_limit() -> int:
    """As many threads as we may use cores, or as OMP_NUM_THREADS asks for if that is fewer."""
    from joblib import cpu_count  # slow to import, but knows affinity and a container's quota

    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return max(1, min(cpu_count(), int(asked) if asked.isdigit() else MOST_THREADS, MOST_THREADS))


class Pool:
    """Threads that wait in native code while programs run, and sleep in Python otherwise."""

    def __init__(self) -> None:
        self.memory = aligned((MOST_THREADS, 16), np.dtype(np.int64))
        self._alarms: dict[int, threading.Event] = {}

    def wake(self, threads: int) -> None:
        """Have `threads - 1` helpers ready."""
        for row in range(1, threads):
            alarm = self._alarms.get(row)
            if alarm is None:
                alarm = self._alarms[row] = threading.Event()
                threading.Thread(target=self._serve, args=(row, alarm), daemon=True).start()
            if not alarm.is_set():
                alarm.set()

    def forget_threads(self) -> None:
        """A forked process has none of them, and may have caught the pool in use."""
        self.memory[...] = 0
        self._alarms = {}

    def _serve(self, row: int, alarm: threading.Event) -> None:
        library = _library()  # held here, so that the code outlives the interpreter's shutdown
        serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(library.address("serve"))
        while alarm.wait():
            serve(self.memory.ctypes.data, self.memory[row].ctypes.data)
            alarm.clear()


POOL_OF_THREADS = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL_OF_THREADS.forget_threads)
