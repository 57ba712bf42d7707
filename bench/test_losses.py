"""Every multi-label loss under both drivers, on random shapes and in each container."""

import zlib

import numpy as np
import pytest

from fastmll.losses import LOSSES

from . import data
from .peers import Job
from .test_training import time_contender

WORK = 3e9  # multiply-adds of one fit, about


@pytest.mark.parametrize("contender", ["ours", "jax_scan"])
@pytest.mark.parametrize("solver", ["per-sample", "adam"])
@pytest.mark.parametrize("loss", [name for name in LOSSES if not LOSSES[name].link.exclusive])
def test_loss(timed, loss, solver, contender):
    random = np.random.default_rng([data.SEED, zlib.crc32(f"{loss} {solver}".encode())])
    limits = (10, 1000), (8, 256), (6, 500), (8, 256), (500, 5000)
    features, units, labels, batch, rows = (data.draw_log_uniform(random, *pair) for pair in limits)
    batch = 1 if solver == "per-sample" else batch
    rows -= rows % batch  # JAX drops a short batch
    epochs = int(np.clip(WORK / rows / (3 * units * (features + labels) + 20_000), 2, 200))
    container = random.choice(["float32", "float64", "frame"])
    X, Y = data.make_dense_data(rows, features, labels)
    name = f"{loss}, {rows:,} rows of {container}, {features}-{units}-{labels}, batch {batch}"
    job = Job((units,), epochs, batch, loss, solver)
    time_contender(timed, "losses", name, contender, data.convert_container(container, X), Y, job)
