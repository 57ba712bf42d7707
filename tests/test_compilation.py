"""The prebuilt kernels, the fallback to Numba's JIT, and its disk cache."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from fastmll_kernels import entry_points, layout
from fastmll_kernels.compiler.objects import import_kernels
from fastmll_kernels.target import HOST_TARGET

from .helpers import requires_posix, run_python

requires_prebuilt = pytest.mark.skipif(
    not HOST_TARGET or "NUMBA_CPU_NAME" in os.environ, reason="no prebuilt library is for this CPU"
)
JIT = {"NUMBA_BOUNDSCHECK": "0"}  # any value bypasses the prebuilt library
COMPILATION_COUNT_SCRIPT = """
    import sys, numpy as np
    from numba.core import event
    with event.install_recorder("numba:compile") as recorder:
        import fastmll
        model = fastmll.BPMLLClassifier()
        ops = fastmll.ops
        assert not recorder.buffer
        {}
    print(len(recorder.buffer))
"""
SMALL_KERNEL_CALL = "assert abs(ops.hidden_delta([[2]], [[3]], [[0.5]]) - 4.5) < 1e-6"


def test_concurrent_cold_starts_populate_one_cache(tmp_path):
    def count_compilations(_):
        return int(
            run_python(
                COMPILATION_COUNT_SCRIPT.format(SMALL_KERNEL_CALL),
                NUMBA_CACHE_DIR=str(tmp_path),
                **JIT,
            ).stdout
        )

    with ThreadPoolExecutor(2) as pool:
        assert any(list(pool.map(count_compilations, range(2))))
    assert count_compilations(None) == 0


@pytest.fixture
def kernels_copy(tmp_path):
    """Copy the kernel package. A process imports it if PYTHONPATH is the parent directory."""
    source = Path(layout.__file__).parent
    return shutil.copytree(
        source, tmp_path / "fastmll_kernels", ignore=shutil.ignore_patterns("__pycache__")
    )


def test_editing_callee_invalidates_cache(kernels_copy):
    code = "import fastmll; print(fastmll.ops.hidden_delta([[2]], [[3]], [[0.5]])[0, 0])"
    assert run_python(code, PYTHONPATH=str(kernels_copy.parent)).stdout == "4.5\n"
    callee_path = kernels_copy / "simd" / "vector.py"
    callee_path.write_text(
        callee_path.read_text().replace('"fmuladd", b, c)', '"fmuladd", b, c + 1)')
    )
    assert run_python(code, PYTHONPATH=str(kernels_copy.parent)).stdout == "10.5\n"


@requires_posix
def test_kernels_compile_without_writable_cache_directory(kernels_copy):
    # A regular file at the directory's path prevents writes even by root.
    blocking_file = kernels_copy / "__pycache__"
    blocking_file.touch()
    environment = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocking_file))
    assert int(
        run_python(
            COMPILATION_COUNT_SCRIPT.format(SMALL_KERNEL_CALL),
            PYTHONPATH=str(kernels_copy.parent),
            **environment,
            **JIT,
        ).stdout
    )


@requires_posix
def test_full_disk_only_disables_caching(tmp_path):
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)); "
    environment = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME"], str(tmp_path))
    assert int(
        run_python(
            COMPILATION_COUNT_SCRIPT.format(limit_file_size + SMALL_KERNEL_CALL),
            **environment,
            **JIT,
        ).stdout
    )
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_corrupt_cache_is_recompiled_and_repaired(tmp_path):
    def count_compilations():
        code = COMPILATION_COUNT_SCRIPT.format(SMALL_KERNEL_CALL)
        return int(run_python(code, NUMBA_CACHE_DIR=str(tmp_path), **JIT).stdout)

    count_compilations()
    (cache_file,) = tmp_path.rglob("*.nbc")
    content = cache_file.read_bytes()
    for corrupt_content in content[:1000], content[:200] + bytes(500) + content[700:]:
        cache_file.write_bytes(corrupt_content)
        assert count_compilations()
    assert not count_compilations()


@requires_posix
def test_read_only_warm_cache_is_used(kernels_copy):
    environment = dict.fromkeys(["PYTHONPATH", "XDG_CACHE_HOME"], str(kernels_copy.parent))
    environment["NUMBA_CACHE_DIR"] = ""
    assert int(
        run_python(COMPILATION_COUNT_SCRIPT.format(SMALL_KERNEL_CALL), **environment, **JIT).stdout
    )
    # Root ignores directory permissions, so an audit hook rejects writes instead.
    reject_writes = "sys.addaudithook(lambda e, a: e == 'open' and a[2] & 3 and open('/')); "
    assert (
        run_python(
            COMPILATION_COUNT_SCRIPT.format(reject_writes + SMALL_KERNEL_CALL), **environment, **JIT
        ).stdout
        == "0\n"
    )


@requires_posix
def test_fork_during_compilation_does_not_deadlock(tmp_path):
    code = f"""
        import os, signal, threading
        from fastmll import ops
        from numba.core import event

        def call_kernel():
            {SMALL_KERNEL_CALL}

        class Listener(event.Listener):
            on_start = on_end = lambda *_: compiling.set()

        compiling = threading.Event()
        event.register("numba:compile", Listener())
        threading.Thread(target=call_kernel).start()
        compiling.wait()
        if not (child := os.fork()):
            signal.alarm(60), call_kernel(), os._exit(0)
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path), **JIT).stdout == "0\n"


@requires_posix
def test_first_compilation_is_reported_on_terminal(tmp_path):
    reader, terminal = os.openpty()
    command = [
        sys.executable,
        "-c",
        "import fastmll; fastmll.ops.hidden_delta([[2]], [[3]], [[0.5]])",
    ]
    subprocess.run(
        command,
        stderr=terminal,
        env=os.environ | JIT | {"NUMBA_CACHE_DIR": str(tmp_path)},
        check=True,
    )
    os.write(terminal, b"end")
    assert b"compiling" in os.read(reader, 1000)
    for descriptor in reader, terminal:
        os.close(descriptor)


def test_entry_points_list_every_kernel():
    assert entry_points.__all__ == sorted(import_kernels())


@requires_prebuilt
def test_no_job_imports_numba_with_no_cache_directory(kernels_copy, tmp_path):
    """After an edit in kernels/, this fails until `pip install -e .` is run again."""
    code = """
        import sys, numpy as np, pandas as pd, fastmll
        from fastmll.cli import main
        from fastmll_kernels import entry_points

        X = np.random.default_rng(0).normal(size=(200, 8))
        Y = X[:, :3] > 0
        texts = [f"rye bread {i}" if y else f"green tea {i}" for i, y in enumerate(Y[:, 0])]
        for inputs in X, texts, pd.DataFrame({"amount": X[:, 0], "kind": ["a", "b"] * 100}):
            model = fastmll.MultiLabelClassifier().fit(inputs, Y).partial_fit(inputs, Y)
            model.evaluate(inputs, Y), model.explain(inputs, 0)
        fastmll.cross_validate(fastmll.BPMLLClassifier(), X, Y)
        fastmll.RBFClassifier().fit(X, Y).save(sys.argv[1])
        np.save(sys.argv[2], X)
        main(["predict", *sys.argv[1:]])
        for name in entry_points.__all__:
            assert all(entry_points._load_kernel(name))
        assert {"numba", "llvmlite"}.isdisjoint(sys.modules)
    """
    (blocking_file := kernels_copy / "__pycache__").touch()
    environment = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocking_file))
    paths = tmp_path / "model.safetensors", tmp_path / "rows.npy"
    result = run_python(code, *paths, PYTHONPATH=str(kernels_copy.parent), **environment)
    assert len(result.stdout.splitlines()) >= 200


@requires_prebuilt
def test_cpu_without_the_features_loads_no_prebuilt_library():
    code = f"""
        import sys
        from fastmll import ops
        sys.addaudithook(lambda event, args: event == "ctypes.dlopen" and print(*args))
        {SMALL_KERNEL_CALL}
    """
    assert HOST_TARGET in run_python(code).stdout
    if HOST_TARGET.startswith("x86"):
        result = run_python(code, NPY_DISABLE_CPU_FEATURES="X86_V3 X86_V4")
        assert "prebuilt" not in result.stdout


def test_disabled_jit_is_reported_where_it_is_needed():
    code = f"from fastmll import ops; {SMALL_KERNEL_CALL}"
    result = run_python(code, check=False, NUMBA_DISABLE_JIT="1", **JIT)
    assert "unset NUMBA_DISABLE_JIT" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        (np.zeros(16), 1.0),
        (np.zeros(16, np.int32), 1.0),
        (np.zeros(16, np.dtype("f").newbyteorder()), 1.0),
        (np.zeros(32, "f")[::2], 1.0),
        (np.zeros((1, 16), "f"), 1.0),
        ([0.0] * 16, 1.0),
        (None, 1.0),
        (np.zeros(16, "f"), "1"),
        (np.zeros(16, "f"),),
    ],
)
def test_arguments_outside_the_signature_are_rejected(arguments):
    assert entry_points.rescale_weights(np.zeros(16, "f"), 1) is True
    with pytest.raises(TypeError, match="the kernel rescale_weights"):
        entry_points.rescale_weights(*arguments)
