"""The kernel tests for other CPUs than this one, with every memory access checked."""

import platform
from pathlib import Path

import pytest

from fastmll_kernels.target import LANES

from .helpers import run_python

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
RUN_KERNEL_TESTS = (
    "import sys, pytest; sys.exit(pytest.main(['-qx', '-p', 'no:cacheprovider', *sys.argv[1:]]))"
)
INSTRUCTION_TESTS = "test_simd.py", "test_ops.py"
# Each target recompiles every kernel. The host's own vector width is tested by all the other tests.
TARGETS = {"generic": {"NUMBA_CPU_NAME": "generic"}}
if IS_X86 and LANES == 16:
    TARGETS["avx2"] = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
elif IS_X86:
    # LLVM applies the last setting of a feature: this is AVX-512's layout in narrower instructions.
    TARGETS["16 lanes"] = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "+avx512f,-avx512f,-avx",
    }


@pytest.mark.parametrize("target", TARGETS)
def test_kernels_on_target(target):
    directory = Path(__file__).parent / "kernels"
    options = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0"}  # which compiles faster
    # The other vector width tests the training loops. "generic" adds only other instructions.
    is_partial = target == "generic" and len(TARGETS) > 1
    paths = [directory / name for name in INSTRUCTION_TESTS] if is_partial else [directory]
    result = run_python(RUN_KERNEL_TESTS, *paths, **options, **TARGETS[target])
    assert " passed" in result.stdout
