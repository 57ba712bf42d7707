"""Networks like those that the defaults train, at random shapes."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from . import data
from .peers import Job
from .test_training import time_contender

WORK = 2e10  # multiply-adds of one fit without dropout, about


def draw(number):
    random = np.random.default_rng([data.SEED, number, 5])
    between = partial(data.draw_log_uniform, random)
    features, units, labels = between(64, 1536), between(256, 512), between(20, 1000)
    batch = int(random.choice([64, 128]))
    rows = between(2000, 12_000) // batch * batch  # JAX drops a short batch
    epochs = max(5, round(WORK / rows / units / (2 * features + 3 * labels)))
    return rows, features, labels, Job((units,), epochs, batch, "cross_entropy", dropout=0.5)


@pytest.mark.parametrize("contender", ["ours", "jax_scan", "jax_scan by_batch"])
@pytest.mark.parametrize("number", range(12))
def test_dropout(timed, number, contender):
    rows, features, labels, job = draw(number)
    name = f"{rows:,} rows, {features}-{job.hidden[0]}-{labels}, batch {job.batch}"
    contender, *by_batch = contender.split()
    job = replace(job, by_batch=bool(by_batch))
    time_contender(
        timed, "dropout", name, contender, *data.make_dense_data(rows, features, labels), job
    )
