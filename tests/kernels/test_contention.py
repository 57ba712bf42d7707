import itertools
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastmll.scorers.network.training import worker_group

from ..helpers import get_flat_weights, make_multilabel_data, make_single_network
from .test_training import SOLVERS


@pytest.mark.usefixtures("many_threads")
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array])
def test_resizing_worker_group_gives_bitwise_identical_weights(solver, convert_matrix, monkeypatch):
    X, Y = make_multilabel_data(83, 37, 50, density=0.1)
    options = {"hidden_layer_sizes": (130, 40), "dropout": 0.3, "weight_decay": 3, "max_iter": 3}
    model = make_single_network(**SOLVERS[solver], **options, average_weights=True)
    serial_weights = get_flat_weights(model.set_params(n_jobs=1).fit(convert_matrix(X), Y))
    group_sizes = itertools.cycle([3, 1, 4, 2])
    monkeypatch.setattr(worker_group, "PROBE_FLOPS", 1)
    monkeypatch.setattr(
        worker_group.contention,
        "limit_threads",
        lambda n_threads: min(n_threads, next(group_sizes)),
    )
    assert_array_equal(
        get_flat_weights(model.set_params(n_jobs=4).fit(convert_matrix(X), Y)), serial_weights
    )


def test_worker_group_shrinks_until_retry_time_after_preemption(monkeypatch):
    monkeypatch.setattr(worker_group, "contention", contention := worker_group.Contention())
    assert contention.limit_threads(2) == 2
    with worker_group.WorkerGroup(2) as group:
        group.run(lambda _: time.sleep(0.2))
    retry_time = contention.retry_time
    monkeypatch.setattr(time, "perf_counter", lambda: retry_time - 0.01)
    assert contention.limit_threads(2) == 1
    monkeypatch.setattr(time, "perf_counter", lambda: retry_time + 0.01)
    assert contention.limit_threads(2) == 2
