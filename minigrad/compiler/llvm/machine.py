"""The processor that we compile for, and LLVM's part of the work."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ...tracing import TraceError

CANNOT_COMPILE = "{} The function works as it is without jit."
NO_LLVMLITE = "jit needs llvmlite, which did not load (not every system has a wheel): {}."
NO_EXECUTABLE_MEMORY = "jit needs executable memory, which this system forbids, as SELinux may."
UNKNOWN_ISA = "MINIGRAD_MAX_ISA is {!r}. Set it to avx512, avx2 or sse, or leave it unset."

# For each value of MINIGRAD_MAX_ISA, how the names of the features that it forbids begin.
FORBIDDEN = {"avx512": (), "avx2": ("avx512", "avx10"), "sse": ("avx", "fma")}
CACHES = Path("/sys/devices/system/cpu/cpu0/cache")  # where Linux describes them

_importing = threading.RLock()


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int  # vector registers
    # A core's data caches, in bytes. Few have less than these, which serve where none are known.
    l1: int = 32 * 1024
    l2: int = 512 * 1024


def llvm() -> Any:
    try:
        with _importing:
            import llvmlite.binding
    except (ImportError, OSError) as error:
        raise TraceError(CANNOT_COMPILE.format(NO_LLVMLITE.format(error))) from error
    return llvmlite.binding


def _is_old() -> bool:
    """Whether this is llvmlite 0.44, which Numba 0.61 pins."""
    return llvm().llvm_version_info < (20,)


@cache
def host() -> Target:
    binding = llvm()
    if _is_old():
        binding.initialize()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple, features = binding.get_process_triple(), binding.get_host_cpu_features()
    isa = os.environ.get("MINIGRAD_MAX_ISA") or "avx512"
    if isa.lower() not in FORBIDDEN:
        raise ValueError(UNKNOWN_ISA.format(isa))
    features.update({name: False for name in features if name.startswith(FORBIDDEN[isa.lower()])})
    if features.get("avx512f"):
        vectors = (64, 32)
    elif features.get("avx2"):
        vectors = (32, 16)
    else:
        vectors = (16, 16 if triple.startswith("x86") else 32)
    # LLVM reads them in order, and to allow a feature is to allow all that it builds on.
    listed = ",".join(sorted("-+"[has] + name for name, has in features.items()))
    return Target(triple, binding.get_host_cpu_name(), listed, *vectors, **_caches())


def _caches() -> dict[str, int]:
    found = {}
    for folder in CACHES.glob("index*"):
        with suppress(OSError, ValueError):  # a virtual machine may leave some of this out
            level, kind, size = ((folder / name).read_text() for name in ("level", "type", "size"))
            kilobytes = int(size.strip().removesuffix("K"))
            if int(level) <= 2 and kind.strip() != "Instruction" and kilobytes:
                found[f"l{int(level)}"] = 1024 * kilobytes
    return found


@cache
def code_generator(target: Target) -> Any:
    return _new_machine(target)


def _new_machine(target: Target) -> Any:
    family = llvm().Target.from_triple(target.triple)
    return family.create_target_machine(cpu=target.cpu, features=target.features, opt=1, jit=True)


def _new_context() -> Any:
    """One with opaque pointers. The old llvmlite's switch for them would change Numba's too."""
    if _is_old():
        return llvm().ContextRef(llvm().ffi.lib.LLVMPY_ContextCreate(True))
    return llvm().create_context()


def parse(source: str, target: Target) -> Any:
    module = llvm().parse_assembly(source, _new_context())
    module.triple = target.triple
    module.verify()
    return module


class Library:
    """Machine code, whose addresses are good for as long as this lives."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._engine = llvm().create_mcjit_compiler(parse("", target), _new_machine(target))
        # In a garbage cycle its LLVM context might be freed first, which is a crash.
        weakref.finalize(self, self._engine.close).atexit = False

    def add(self, source: str) -> None:
        """Compile LLVM IR. No optimizer runs first: the loops arrive tiled and vectorised."""
        try:
            llvm().check_jit_execution()  # each time: a process may give up that right as it runs
        except OSError as error:
            raise TraceError(CANNOT_COMPILE.format(NO_EXECUTABLE_MEMORY)) from error
        machine_code = code_generator(self.target).emit_object(parse(source, self.target))
        self._engine.add_object_file(llvm().ObjectFileRef.from_data(machine_code))
        self._engine.finalize_object()

    def address(self, function: str) -> int:
        return self._engine.get_function_address(function)


def _wait_for_llvm() -> None:
    """A forked child has only one thread, so a lock that another held would never be released."""
    _importing.acquire()
    if ffi := sys.modules.get("llvmlite.binding.ffi"):
        _held.append(ffi.lib._lock._lock)
        _held[-1].acquire()


def _release_llvm() -> None:
    if _held:
        _held.pop().release()
    _importing.release()


_held: list[Any] = []  # llvmlite's own lock, during a fork
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_llvm, after_in_parent=_release_llvm, after_in_child=_release_llvm
    )
