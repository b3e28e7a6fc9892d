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


@cache
def code_generator(target: Target) -> Any:
    return _new_machine(target)


def _new_machine(target: Target) -> Any:
    family = llvm().Target.from_triple(target.triple)
    return family.create_target_machine(cpu=target.cpu, features=target.features, opt=1, jit=True)


def parse(source: str, target: Target) -> Any:
    module = llvm().parse_assembly(source, llvm().create_context())
    module.triple = target.triple
    module.verify()
    return module


class Library:
    """Machine code, whose addresses are good for as long as this lives."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._engine = llvm().create_mcjit_compiler(parse("", target), _new_machine(target))

    def add(self, source: str) -> None:
        """Compile LLVM IR. No optimizer runs first: the loops arrive tiled and vectorised."""
        machine_code = code_generator(self.target).emit_object(parse(source, self.target))
        self._engine.add_object_file(llvm().ObjectFileRef.from_data(machine_code))
        self._engine.finalize_object()

    def address(self, function: str) -> int:
        return self._engine.get_function_address(function)
