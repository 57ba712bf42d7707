"""The instruction set that the kernels run with. This module does not import Numba."""

import hashlib
import os
import platform
from pathlib import Path

import numpy as np

MACHINE = {"amd64": "x86_64", "arm64": "aarch64"}.get(name := platform.machine().lower(), name)
# The libraries that the package's build compiles, in order of preference. Each has its LLVM CPU
# name and features, and the feature group that NumPy reports where the CPU and the OS support it.
PREBUILT_TARGETS = {
    "x86_64": {
        "x86_64_v4": ("x86-64-v4", "+avx512f", "X86_V4"),
        "x86_64_v3": ("x86-64-v3", "", "X86_V3"),
    },
    "aarch64": {"armv8": ("generic", "+neon", "ASIMD")},
}.get(MACHINE, {})
JIT_VARIABLES = "NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_BOUNDSCHECK"


def _find_prebuilt_target() -> str | None:
    extensions = np.show_config("dicts").get("SIMD Extensions", {})
    groups = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    return next((name for name, (*_, group) in PREBUILT_TARGETS.items() if group in groups), None)


def _count_lanes() -> int:
    features = PREBUILT_TARGETS[HOST_TARGET][1] if HOST_TARGET else ""
    if os.environ.get("NUMBA_CPU_NAME") == "generic":
        features = ""
    return 16 if "+avx512f" in os.environ.get("NUMBA_CPU_FEATURES", features).split(",") else 8


HOST_TARGET = _find_prebuilt_target()
LANES = _count_lanes()


def round_up_to_vectors(count: int) -> int:
    return -(-count // LANES) * LANES


def compute_source_hash() -> str:
    """Compiled code is valid only for the source that it was compiled from."""
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
