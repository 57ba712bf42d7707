"""Process-level behaviour: threads, signals and the floating-point mode."""

import gc
import os
import signal
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

import fastmll
from fastmll import blas, parallel
from fastmll.attribution import explain
from fastmll.scorers.network.training.drivers import PerSampleDriver
from fastmll.scorers.network.training.worker_group import CALL_FLOPS
from fastmll_kernels import layout

from .helpers import make_multilabel_data, make_single_network, requires_posix, run_python

X, Y = make_multilabel_data()


def test_fit_works_after_main_thread_exits():
    code = """
        import threading, fastmll, numpy as np

        def fit_after_main_thread():
            threading.main_thread().join()
            X = np.random.default_rng(0).normal(size=(20_000, 100))
            for n_members in 1, 2:
                model = fastmll.MultiLabelClassifier(n_members=n_members, max_iter=1)
                print(model.fit(X, X[:, :3] > 0).predict(X).shape)

        threading.Thread(target=fit_after_main_thread).start()
    """
    result = run_python(code)
    assert result.stdout == "(20000, 3)\n" * 2, result.stderr


def test_concurrent_predictions_are_identical():
    model = fastmll.MultiLabelClassifier().fit(X, Y)
    x = np.tile(X, (40, 1))
    with ThreadPoolExecutor(6) as pool:
        for result in pool.map(model.predict_proba, [x] * 12):
            assert_array_equal(result, model.predict_proba(x))


@requires_posix
@pytest.mark.parametrize("first_import", ["os", "torch"])
def test_fit_is_reproducible_in_parent_and_child_after_fork(first_import):
    if not find_spec(first_import):
        pytest.skip(f"{first_import} is not installed")
    code = f"""
        import {first_import}, os, numpy as np, fastmll
        X = np.random.default_rng(0).random((200, 300))
        fit = lambda: fastmll.MultiLabelClassifier(n_members=1, max_iter=2, random_state=0).fit(X, X[:, :9] > 0.5)
        expected = fit().predict_proba(X)
        if not (child := os.fork()):
            os._exit(int((fit().predict_proba(X) != expected).any()))
        print(os.waitpid(child, 0)[1], (fit().predict_proba(X) == expected).all())
    """
    assert run_python(code).stdout == "0 True\n"


@requires_posix
@pytest.mark.parametrize("workload", ["per-sample", "worker-group", "members", "folds"])
def test_sigint_interrupts_long_epoch(workload, request):
    # A shell starts background jobs with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    x = np.random.default_rng(0).random((20_000, 100))
    model = (
        fastmll.BPMLLClassifier((1000, 1000))
        if workload == "per-sample"
        else make_single_network(hidden_layer_sizes=(2000, 2000))
    )
    model.set_params(max_iter=1000, n_members=3 if workload == "members" else 1)
    # Compile the kernels before the timer starts.
    fastmll.BPMLLClassifier().fit(X, Y)
    make_single_network().fit(X, Y)
    initial_thread_count = threading.active_count()
    timer = threading.Timer(0.7, os.kill, [os.getpid(), signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        fastmll.cross_validate(model, x, x[:, :5] > 0.5) if workload == "folds" else model.fit(
            x, x[:, :5] > 0.5
        )
    deadline = time.monotonic() + 20  # an uninterrupted fit would take hours
    while threading.active_count() > initial_thread_count and time.monotonic() < deadline:
        time.sleep(0.02)
    assert threading.active_count() <= initial_thread_count
    assert not hasattr(model, "coefs_")


def test_thread_count_never_exceeds_core_count(monkeypatch):
    monkeypatch.setattr(parallel, "count_usable_cores", lambda: 4)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert [parallel.resolve_n_jobs(n_jobs) for n_jobs in (None, 64, 3, -1, -2, -9)] == [
        4,
        4,
        3,
        4,
        3,
        1,
    ]
    assert parallel.parallel_map(parallel.resolve_n_jobs, [None, 64], 4) == [2, 2]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # as in joblib's worker processes
    monkeypatch.setattr("multiprocessing.parent_process", object)
    assert parallel.resolve_n_jobs(None) == 1


def test_cpu_quota_limits_thread_count():
    # joblib uses the minimum of LOKY_MAX_CPU_COUNT and the container's CPU quota.
    code = "from fastmll.parallel import resolve_n_jobs; print(resolve_n_jobs(None), resolve_n_jobs(64))"
    assert run_python(code, LOKY_MAX_CPU_COUNT="1").stdout == "1 1\n"


def test_training_flushes_subnormals_and_restores_floating_point_mode():
    model = make_single_network(hidden_layer_sizes=8, max_iter=1, batch_size=1).fit(X, Y)
    moments = (
        model.partial_fit(np.zeros((900, 10)), np.tile(Y[0], (900, 1)))
        .members_[0]
        .optimizer.arrays[layout.FIRST_MOMENT]
    )
    assert not ((moments != 0) & (np.abs(moments) < np.finfo(np.float32).tiny)).any()
    assert np.float32(1e-38) / np.float32(100) > 0


def test_a_kernel_call_on_a_large_network_has_few_rows(monkeypatch):
    """Ctrl-C waits for the call's end."""
    row_counts, run = [], PerSampleDriver.run

    def count_rows(self, samples, schedule, thread):
        row_counts.append(self.count_steps(schedule))
        return run(self, samples, schedule, thread)

    monkeypatch.setattr(PerSampleDriver, "run", count_rows)
    fastmll.BPMLLClassifier((2000, 2000), max_iter=1).fit(*make_multilabel_data(150))
    assert 0 < max(row_counts) * 2000 * 2000 < CALL_FLOPS / 4


@pytest.mark.usefixtures("many_threads")
def test_repeated_fits_leak_neither_memory_nor_threads():
    def run_fits(count):
        for index in range(count):
            make_single_network(
                hidden_layer_sizes=32, max_iter=1, n_members=1 + index % 2, n_jobs=2
            ).fit(X[:20], Y[:20])
        gc.collect()

    run_fits(20)
    initial_thread_count = threading.active_count()
    tracemalloc.start()
    run_fits(120)
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_bytes < 36_000
    assert threading.active_count() <= initial_thread_count


@pytest.mark.parametrize(("quota", "expected"), [("1,1", 1), (" 3 , 2", 3), ("many", 4)])
def test_omp_num_threads_may_list_nesting_levels(monkeypatch, quota, expected):
    monkeypatch.setattr(parallel, "count_usable_cores", lambda: 4)
    monkeypatch.setattr("multiprocessing.parent_process", object)
    monkeypatch.setenv("OMP_NUM_THREADS", quota)
    assert parallel.resolve_n_jobs(None) == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="requires affinity masks")
def test_core_count_follows_a_wider_affinity_mask():
    code = """
        import os, joblib
        from fastmll.parallel import resolve_n_jobs
        mask = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(mask)})
        assert resolve_n_jobs(-1) == 1
        os.sched_setaffinity(0, mask)
        assert resolve_n_jobs(-1) == joblib.cpu_count()
    """
    run_python(code)


def test_explain_blocks_no_other_thread_and_restores_the_blas_limit(monkeypatch):
    def get_blas_threads():
        return {library["num_threads"] for library in blas._get_blas_controller().info()}

    def run_other_thread(*arguments):
        thread = threading.Thread(target=blas.limit_blas_threads()(lambda: None))
        thread.start()
        thread.join(5)
        assert not thread.is_alive()
        assert get_blas_threads() <= {1}
        return attribute_batch(*arguments)

    attribute_batch = explain._attribute_batch
    monkeypatch.setattr(explain, "_attribute_batch", run_other_thread)
    model = make_single_network(max_iter=1).fit(X, Y)
    with threadpool_limits(2, "blas"):
        initial_threads = get_blas_threads()
        model.explain(X[:2])
        assert get_blas_threads() == initial_threads


@pytest.fixture
def eight_cores():
    with parallel.limit_threads(8):
        yield


def test_results_are_consumed_in_order_with_one_pending_for_each_thread(eight_cores):
    consumed, pending_counts, barrier = [], [], threading.Barrier(3, timeout=30)

    def run_job(item):
        pending_counts.append(item + 1 - len(consumed))
        barrier.wait()
        time.sleep(0.01 * (2 - item % 3))  # so they finish in reverse order
        return item

    parallel.consume_in_order(run_job, range(12), consumed.append, 3)
    assert consumed == list(range(12))
    assert max(pending_counts) == 3


def test_an_error_stops_the_threads_that_wait_to_consume(eight_cores):
    consumed = []
    with pytest.raises(ZeroDivisionError):
        parallel.consume_in_order(lambda item: 1 / item, range(12), consumed.append, 3)
    assert not consumed


@pytest.mark.parametrize(
    ("module", "statement", "extra"),
    [
        ("river", "fastmll.datasets.load_yeast()", "yeast"),
        ("matplotlib", "import fastmll.plots", "plot"),
        ("dask", "import fastmll.distributed", "dask"),
    ],
)
def test_a_missing_extra_is_named(module, statement, extra):
    code = f"import sys, fastmll; sys.modules[{module!r}] = None; {statement}"
    assert f'pip install "fastmll[{extra}]"' in run_python(code, check=False).stderr
