"""Shapes drawn at random, so that no tuning can favour them. FASTMLL_BENCH_SEED draws others."""

from functools import partial

import numpy as np
import pytest

from . import data
from .peers import Job
from .test_training import SPARSE_CONTENDERS, time_contender

STEPWISE = "pytorch", "scikit_learn"  # which take the same time for each step, however few
WORK = 1e10  # multiply-adds of one fit, about: a fraction of a second for us, and many for a peer


def draw(number):
    random = np.random.default_rng([data.SEED, number])
    between = partial(data.draw_log_uniform, random)

    features, labels, batch = between(3, 100_000), between(2, 10_000), between(1, 1024)
    hidden = tuple(between(8, 512) for _ in range(random.choice([1, 1, 2, 4])))
    is_sparse = features > 3000
    sizes = np.array([80 if is_sparse else features, *hidden, labels])
    work = (sizes[:-1] * sizes[1:]).sum() * (3 + 24 / batch) + 100_000 / batch + 2000
    rows = int(
        np.clip(
            between(50, 1_000_000), 50, max(50, min(WORK / work / 2, 2e7 / (labels + sizes[0])))
        )
    )
    batch = min(batch, rows)
    rows -= rows % batch  # JAX drops a short batch
    epochs = int(np.clip(WORK / work / rows, 1, 200))
    loss = "bpmll" if batch < 3 and not is_sparse else ["cross_entropy", "softmax"][number % 2]
    return (
        rows,
        features,
        labels,
        Job(hidden, epochs, 1 if loss == "bpmll" else batch, loss),
        is_sparse,
    )


@pytest.mark.parametrize("contender", SPARSE_CONTENDERS)
@pytest.mark.parametrize("number", range(20))
def test_random_shape(timed, number, contender):
    rows, features, labels, job, is_sparse = draw(number)
    if not is_sparse and "dense" in contender:
        pytest.skip("the rows are dense already")
    contender = "jax_scan" if contender == "jax_sparse" and not is_sparse else contender
    if (is_sparse and contender == "scikit_learn") or (job.per_sample and contender in STEPWISE):
        pytest.skip("this peer has no such trainer, or takes minutes")
    if "dense" in contender and rows * features * (1 + 30 * job.hidden[0] / job.batch) > 3e10:
        pytest.skip("every step would update every weight, which takes minutes")
    X, Y = (data.make_bag_of_words if is_sparse else data.make_dense_data)(
        rows, features, labels, one_class=job.loss == "softmax"
    )
    if contender == "scikit_learn" and job.loss == "softmax" and not Y.any(axis=0).all():
        pytest.skip("it would train a smaller network, without the classes that no row has")
    name = (
        f"{rows:,} {'sparse ' * is_sparse}rows, "
        f"{'-'.join(map(str, [features, *job.hidden, labels]))}, {job.loss}, batch {job.batch}"
    )
    if contender in STEPWISE or "dense" in contender:
        job = Job(
            job.hidden, int(np.clip(3000 * job.batch // rows, 1, job.epochs)), job.batch, job.loss
        )
    time_contender(timed, "random_sparse" if is_sparse else "random", name, contender, X, Y, job)
