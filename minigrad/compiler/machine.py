"""The processor that we compile for, and LLVM's part of the work."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from .errors import TraceError


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int  # vector registers


def llvm() -> Any:
    try:
        import llvmlite.binding
    except ImportError as error:
        raise TraceError(
            "jit needs llvmlite, which is not installed (it has no wheel for Intel Macs). "
            "The function works as it is without jit."
        ) from error
    return llvmlite.binding


@cache
def host() -> Target:
    binding = llvm()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple, features = binding.get_process_triple(), binding.get_host_cpu_features()
    if features.get("avx512f"):
        vectors = (64, 32)
    elif features.get("avx2"):
        vectors = (32, 16)
    else:
        vectors = (16, 16 if triple.startswith("x86") else 32)
    return Target(triple, binding.get_host_cpu_name(), features.flatten(), *vectors)


def prepare(source: str, target: Target) -> tuple[Any, Any]:
    """An LLVM module and the machine that turns it into code.

    No optimizer runs first: the loops arrive tiled, vectorised and in SSA form.
    """
    binding = llvm()
    module = binding.parse_assembly(source, binding.create_context())
    module.triple = target.triple
    module.verify()
    machine = binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=1, jit=True
    )
    return module, machine


class Library:
    """Machine code for some LLVM IR. Its addresses are good for as long as it lives."""

    def __init__(self, source: str, target: Target) -> None:
        self._engine = llvm().create_mcjit_compiler(*prepare(source, target))
        self._engine.finalize_object()

    def address(self, function: str) -> int:
        return self._engine.get_function_address(function)
