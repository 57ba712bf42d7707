"""fastmll's own reference trainer, with the literal sum over pairs."""

import numpy as np

from fastmll import reference

from ..data import initialize_layers


def fit(X, Y, job):
    random = np.random.default_rng(0)
    trainer = reference.Trainer(*zip(*initialize_layers(X, Y, job, random), strict=True))
    for _ in range(job.epochs):
        trainer.epoch(X, Y, random.permutation(len(X)))
    return lambda rows: trainer.forward(rows)[-1]
