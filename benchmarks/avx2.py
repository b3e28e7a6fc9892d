"""Hide AVX-512 from every library that this process has yet to load. For x86-64 Linux.

The libraries' own switches do not suffice: JAX's products ignore `--xla_cpu_max_isa`. But all of
them ask the instruction `cpuid`, for which Linux can raise a signal instead. Our handler answers.
"""

import ctypes
import signal

from llvmlite import binding

ARCH_PRCTL, SET_CPUID, SA_SIGINFO = 158, 0x1012, 4
CPUID = int.from_bytes(b"\x0f\xa2", "little", signed=True)
# For each register of the answer: its word in a `ucontext_t`, and the bits that leaf 7 keeps. That
# leaf lists AVX2 and the newer extensions.
REGISTERS = {"ax": (18, 0), "bx": (16, 0x23DCFFFF), "cx": (19, 0), "dx": (17, 0)}
NO_SIGNAL = "This system cannot intercept cpuid: /proc/cpuinfo needs the flag cpuid_fault."

_PLACES = "".join(
    f"%{name} = getelementptr i64, ptr %context, i64 {word}\n"
    for name, (word, _) in REGISTERS.items()
)
_ANSWERS = "".join(
    f"""
    %{name}.true = extractvalue {{i64, i64, i64, i64}} %answer, {i}
    %{name}.kept = and i64 %{name}.true, {kept}
    %{name}.told = select i1 %is_7, i64 %{name}.kept, i64 %{name}.true
    store i64 %{name}.told, ptr %{name}"""
    for i, (name, (_, kept)) in enumerate(REGISTERS.items())
)
HANDLER = f"""
declare i64 @syscall(i64, i64, i64)
declare void @abort()

define void @answer(i32 %signal, ptr %info, ptr %context) {{
    %ip = getelementptr i64, ptr %context, i64 21
    %at = load ptr, ptr %ip
    %instruction = load i16, ptr %at, align 1
    %is_cpuid = icmp eq i16 %instruction, {CPUID}
    br i1 %is_cpuid, label %ask, label %crash
crash:
    call void @abort()
    unreachable
ask:
    {_PLACES}
    %leaf = load i32, ptr %ax
    %subleaf = load i32, ptr %cx
    call i64 @syscall(i64 {ARCH_PRCTL}, i64 {SET_CPUID}, i64 1)
    %answer = call {{i64, i64, i64, i64}} asm sideeffect "cpuid",
        "={{ax}},={{bx}},={{cx}},={{dx}},{{ax}},{{cx}}"(i32 %leaf, i32 %subleaf)
    call i64 @syscall(i64 {ARCH_PRCTL}, i64 {SET_CPUID}, i64 0)
    %is_7 = icmp eq i32 %leaf, 7
    {_ANSWERS}
    %next = getelementptr i8, ptr %at, i64 2
    store ptr %next, ptr %ip
    ret void
}}
"""


def hide_avx512() -> None:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    machine = binding.Target.from_default_triple().create_target_machine()
    engine = binding.create_mcjit_compiler(binding.parse_assembly(HANDLER), machine)
    engine.finalize_object()
    action = (ctypes.c_uint64 * 19)(engine.get_function_address("answer"))  # a `struct sigaction`
    action[17] = SA_SIGINFO
    engine.detach()  # the handler must outlive Python
    libc = ctypes.CDLL(None)
    if libc.sigaction(signal.SIGSEGV, action, None) or libc.syscall(ARCH_PRCTL, SET_CPUID, 0):
        raise SystemExit(NO_SIGNAL)
