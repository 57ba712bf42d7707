import contextlib
import multiprocessing.forkserver

import pytest


def start_local_cluster():
    dask, distributed = map(pytest.importorskip, ["dask", "distributed"])
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    # Workers are forked after the imports, which would otherwise take seconds for each start.
    multiprocessing.set_forkserver_preload(["dask.dataframe", "fastmll.distributed.estimator"])
    multiprocessing.forkserver.ensure_running()
    settings = {
        "distributed.worker.multiprocessing-method": "forkserver",
        "distributed.worker.profile.enabled": False,
        "distributed.comm.timeouts.connect": "5s",  # to a killed worker
    }
    with (
        dask.config.set(settings),
        distributed.Client(n_workers=2, threads_per_worker=1, **options) as client,
    ):
        yield client


client = pytest.fixture(start_local_cluster, scope="module", name="client")


@pytest.fixture
def disposable_client():
    cluster = start_local_cluster()
    yield next(cluster)
    # Dask may time out when closing a worker that is still restarting.
    with contextlib.suppress(TimeoutError):
        next(cluster, None)


@pytest.fixture
def small_sample(monkeypatch):
    """Most rows of a small data set are then outside the sample."""
    for name in "MAX_SAMPLE_ROWS", "MAX_TEXT_SAMPLE_ROWS":
        monkeypatch.setattr(f"fastmll.partitioned.loading.{name}", 1000)


@pytest.fixture
def small_blocks(monkeypatch, small_sample):
    monkeypatch.setattr("fastmll.engines.MAX_BLOCK_BYTES", 150_000)
    monkeypatch.setattr("fastmll.readers.base.sources.BLOCK_BYTES", 20_000)
    monkeypatch.setattr("fastmll.readers.formats.parquet.MAX_BATCH_ROWS", 200)
    monkeypatch.setattr("fastmll.cli.engine_options.MEMORY_PER_INPUT_BYTE", 1e9)
