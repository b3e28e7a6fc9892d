"""In a process of its own, since the failure is a segmentation fault."""

import subprocess
import sys

import pytest

pytest.importorskip("llvmlite")

SCRIPT = """
import gc, weakref
from minigrad.compiler.llvm import machine
for _ in range(10):
    library = machine.Library(machine.host())
    library.add("define i32 @one() { ret i32 1 }")
    library.itself, engine = library, weakref.ref(library._engine)
    del library
    gc.collect()
    assert engine() is None
"""


def test_machine_code_in_a_garbage_cycle_is_freed():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
