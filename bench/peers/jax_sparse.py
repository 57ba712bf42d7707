"""Sparse rows in one jitted `lax.scan`: Adam touches only the weights of the batch's features."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from ..data import initialize_layers
from .jax_scan import LOSSES, adam, forward


def padded(X):
    """Each row's features and values, filled up with a feature that does not exist."""
    lengths = np.diff(X.indptr)
    present = np.arange(lengths.max()) < lengths[:, None]
    features, values = np.full(present.shape, X.shape[1], np.int32), np.zeros(present.shape, "f")
    features[present], values[present] = X.indices, X.data
    return features, values


def sum_embeddings(table, features, values):
    return (table.at[features].get(mode="clip") * values[..., None]).sum(axis=1)


def compute_scores(pre_activations, upper_state, job):
    return forward(upper_state[1], jax.nn.relu(pre_activations + upper_state[0]), job)


def compute_loss(pre_activations, upper_state, y, job):
    return LOSSES[job.loss](compute_scores(pre_activations, upper_state, job), y).mean()


@partial(jax.jit, static_argnames="job", donate_argnames="state")
def epoch(state, data, order, job):
    def step(state, batch):
        (first, upper_state, t), (features, values, y) = state, batch
        pre_activations = sum_embeddings(first[0], features, values)
        deltas, gradient = jax.grad(compute_loss, (0, 1))(pre_activations, upper_state[0], y, job)
        rows, indices = jnp.unique(
            features.ravel(), return_inverse=True, size=features.size, fill_value=len(first[0])
        )
        terms = (values[..., None] * deltas[:, None]).reshape(features.size, -1)
        some = [table.at[rows].get(mode="clip") for table in first]
        some = adam(*some, jax.ops.segment_sum(terms, indices, features.size), t, job)
        first = [a.at[rows].set(b, mode="drop") for a, b in zip(first, some, strict=True)]
        return (first, adam(*upper_state, gradient, t, job), t + 1), None

    return jax.lax.scan(step, state, [table[order] for table in data])[0]


def fit(X, Y, job):
    random, rows = np.random.default_rng(0), X.shape[0]
    (table, bias), *upper = initialize_layers(X, Y, job, random)
    first = [jnp.asarray(table), jnp.zeros_like(table), jnp.zeros_like(table)]
    upper_state = (bias, upper), *(jax.tree.map(np.zeros_like, (bias, upper)) for _ in "mv")
    state = jax.device_put((first, upper_state, np.float32(1)))
    data = jax.device_put((*padded(X), Y.astype(np.float32)))
    for _ in range(job.epochs):
        order = random.permutation(rows)[: rows // job.batch * job.batch].astype(np.int32)
        state = epoch(state, data, order.reshape(-1, job.batch), job)
    (table, *_), (upper_state, *_), _ = jax.block_until_ready(state)
    return lambda rows: np.asarray(
        compute_scores(sum_embeddings(table, *padded(rows)), upper_state, job)
    )
