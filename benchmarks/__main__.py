"""Time minigrad beside its peers, and print the results as Markdown tables.

The peers come with `pip install ".[bench]"`. A ratio is the fastest peer's time over minigrad's,
so more than 1 means that minigrad is faster.
"""

import argparse
import compileall
import os
import platform
import random
from importlib import import_module
from importlib.metadata import distributions

# Each section is a function in the file of its interface.
SECTIONS = {
    "scalar": "scalar.eager",
    "scalar-jit": "scalar.jitted",
    "eager": "eager.steps",
    "jit": "jit.steps",
    "jit-variants": "jit.variants",
    "peak": "jit.share_of_peak",
    "fit": "fit.full_batch",
    "fit-shuffled": "fit.mini_batches",
    "fit-variants": "fit.variants",
    "short-fit": "fit.short_jobs",
    "jobs": "jobs.jitted",
    "jobs-eager": "jobs.eager",
    "search": "search.grid",
    "transforms": "transforms.eager",
    "transforms-jit": "transforms.jitted",
    "programs": "programs.jitted",
    "scipy": "scientific.eager",
    "import": "startup.import_time",
    "first-call": "startup.first_calls",
    "process": "startup.whole_process",
}
PACKAGES = ("minigrad", "numpy", "llvmlite", "jax", "torch", "scikit-learn", "mygrad", "autograd")


def hardware() -> str:
    from llvmlite import binding

    features = binding.get_host_cpu_features()
    vectors = next((name for name in ("avx512f", "avx2", "neon") if features.get(name)), "sse2")
    return (
        f"{binding.get_host_cpu_name()} ({platform.machine()}, {vectors}), {os.cpu_count()} cores, "
        f"{platform.system()}, Python {platform.python_version()}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--rows", default="", help="only rows that match this regular expression")
    parser.add_argument("--seed", type=int, help="draws the random shapes (default: a new one)")
    parser.add_argument("--rounds", type=int, default=3, help="timings for each median")
    parser.add_argument(
        "--avx2", action="store_true", help="hide AVX-512, except from first calls and searches"
    )
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section is named {unknown.pop()}; choose from {', '.join(SECTIONS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    # These would hold NumPy's BLAS to another processor's kernels. It reads them as it loads.
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
        os.environ.pop(name, None)
    if options.avx2:
        import_module(".avx2", __package__).hide_avx512()
    from .timing import Bench

    # pip gave the peers their bytecode, which a checkout may lack.
    compileall.compile_dir(import_module("minigrad").__path__[0], quiet=1)

    seed = random.randrange(10**6) if options.seed is None else options.seed
    bench = Bench(options.rows, options.rounds, seed)
    versions = [f"{name} {d.version}" for name in PACKAGES for d in [*distributions(name=name)][:1]]
    print(hardware(), ", ".join(versions) + ".")
    for section in options.sections or SECTIONS:
        module, function = SECTIONS[section].split(".")
        getattr(import_module(f".{module}", __package__), function)(bench)


if __name__ == "__main__":
    main()
