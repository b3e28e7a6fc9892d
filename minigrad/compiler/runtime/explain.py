"""What `explain()` says about a compiled function."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from ..kernels.plan import Jump, Plan, Step
from ..llvm.machine import Target
from ..lowering.statements import Call, Kernel, Reduce, Statement, Unrolled, targets

MOST_LINES = 60
_REDUCTIONS = {"add": "sum", "maximum": "max", "minimum": "min", "flip": "transpose"}


class Report(NamedTuple):
    headline: str
    details: list[str]

    def text(self, traces: int) -> str:
        return "\n".join([f"{self.headline} Traces so far: {traces}.", *self.details])


def summarize(
    plan: Plan,
    threads: int,
    new_kernels: int,
    snapshots: list[tuple[str, int]],
    target: Target,
    seconds: float,
) -> Report:
    others = [step for step in plan.steps if not _is_scalar(step.action)]
    scalars = len(plan.steps) - len(others)
    native = Counter(_fused(step) for step in others if type(step.action) is Kernel)
    calls = [step.action for step in others if type(step.action) is Call]
    numpy = Counter(f"{call.op}: {call.reason}" for call in calls if call.reason)

    details = ["Native loops, in order, each with what is fused in it:", *_listed(native)]
    details.append(f"  and {scalars} scalar operation(s), {len(calls) - numpy.total()} check(s)")
    loops = [s.statements[0].op for s in others if type(s.action) is Jump and s.action.distance < 0]
    details += ["Repeated in native code:", *_listed(Counter(loops))] if loops else []
    if blocks := [len(s.action.operations) for s in others if type(s.action) is Unrolled]:
        details.append(f"  with {sum(blocks)} operations in registers, in {len(blocks)} block(s)")
    details += ["Run by NumPy:", *_listed(numpy)] if numpy else ["Run by NumPy: nothing."]
    if snapshots:
        details.append("Compared with a copy at every call (pass it as an argument to save that):")
        details += [f"  {path}: {size:,} bytes" for path, size in snapshots]
    headline = (
        f"{len(plan.steps)} steps on {threads} thread(s) for {target.cpu}, with "
        f"{plan.arena_bytes:,} bytes of scratch memory.\n"
        f"Compiled in {seconds * 1000:.0f} ms, making {new_kernels} new kernel(s)."
    )
    return Report(headline, details)


def _is_scalar(action: object) -> bool:
    return type(action) is Kernel and not action.shape and not action.depth


def _fused(step: Step) -> str:
    names = [name for statement in step.statements for name in _names(statement)]
    (target,) = targets(step.statements[-1])
    return f"{target.dtype}{list(target.shape)} = {', '.join(names)}"


def _names(statement: Statement) -> list[str]:
    if type(statement) is not Reduce:
        return [statement.op]
    steps, factors = statement.term or ((), statement.operands)
    return [*[op for op, _, _ in steps], "matmul" if factors[1:] else _REDUCTIONS[statement.op]]


def _listed(counts: Counter[str]) -> list[str]:
    lines = [f"  {line}" + (f" ({n} times)" if n > 1 else "") for line, n in counts.items()]
    left_out = len(lines) - MOST_LINES
    return lines if left_out <= 0 else [*lines[:MOST_LINES], f"  ... and {left_out} more"]
