"""The order, the placement and the sizes of `DaskEngine`'s tasks."""

import time
from operator import add

import numpy as np
import pyarrow as pa
import pytest

from fastmll.data.text.tokenizers import tokenize_words
from fastmll.engines import step_observer
from fastmll.scorers.network.network import Shape
from fastmll.scorers.network.state import OptimizerState

from ..helpers import make_corpus, make_multilabel_data

distributed = pytest.importorskip("distributed")
from dask.sizeof import sizeof  # noqa: E402

from fastmll.distributed.engine import DaskEngine  # noqa: E402
from fastmll.distributed.source import open_source  # noqa: E402


def test_each_worker_runs_its_waiting_calls_in_order(client):
    def record_start(index, _):
        return [(time.monotonic(), distributed.get_worker().address, index)]

    engine, fractions = DaskEngine(client), []
    barrier = engine.submit_task(time.sleep, 0.5)  # which every call waits for
    with step_observer.set(fractions.append):
        starts = engine.reduce_results(record_start, add, zip(range(12)), barrier)
    assert [index for *_, index in starts] == list(range(12))
    assert fractions == pytest.approx(np.arange(1, 13) / 12)
    for address in client.nthreads():
        indices = [index for _, worker, index in sorted(starts) if worker == address]
        assert indices[1:] == sorted(indices[1:])  # an idle worker starts any that is ready


def test_workers_that_join_while_the_blocks_load_are_used():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        distributed.LocalCluster(1, threads_per_worker=1, processes=False, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        engine = DaskEngine(client)
        cluster.scale(2)
        client.wait_for_workers(2)
        open_source(engine, *make_multilabel_data(100), None, None)
        assert (engine.n_workers, engine.count_threads()) == (2, 2)


def test_dask_counts_the_arrays_inside_results():
    documents = tokenize_words(pa.array(make_corpus(2000)[0]))
    assert sizeof([documents]) > documents.row_chunks.items.nbytes > 10_000
    state = OptimizerState.from_seed(Shape((100, 100, 10), "relu", "identity"), 0)
    assert sizeof(state) == pytest.approx(state.arrays.nbytes, rel=0.1)
