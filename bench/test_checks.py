"""The training benchmarks' check fails on wrong models."""

from dataclasses import replace

import numpy as np
import pytest

from . import data
from .checks import make_accuracy_check
from .conftest import import_peer
from .peers import Job, ours

X, Y = data.make_dense_data(2176, 120, 101)
JOB = Job((128,), 35, 128, "cross_entropy")
WRONG = {
    "half the epochs": lambda: ours.fit(X, Y, replace(JOB, epochs=17)),
    "half the rows": lambda: ours.fit(X[::2], Y[::2], JOB),
    "half the units": lambda: ours.fit(X, Y, replace(JOB, hidden=(64,))),
    "a tenth of the labels untrained": lambda: ours.fit(X, Y * (np.arange(101) % 10 > 0), JOB),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_model_fails(fault):
    verify = make_accuracy_check(import_peer("jax_scan").fit(X, Y, JOB), X, Y)
    verify(ours.fit(X, Y, JOB))
    with pytest.raises(AssertionError):
        verify(WRONG[fault]())
