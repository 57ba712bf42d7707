"""A whole epoch in one jitted `lax.scan`, with the O(Q) form of the BP-MLL loss."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from ..data import initialize_layers


def forward(layers, x, job, masks=None):
    for depth, (w, b) in enumerate(layers[:-1]):
        x = (jnp.tanh if job.per_sample else jax.nn.relu)(x @ w + b)
        if masks:
            x *= masks[depth] / (1 - job.dropout)
    return x @ layers[-1][0] + layers[-1][1]


def bpmll(s, y):
    terms = jnp.exp((1 - 2 * y) * jnp.tanh(s))
    pairs = jnp.maximum(y.sum(-1) * (1 - y).sum(-1), 1)
    return (terms * y).sum(-1) * (terms * (1 - y)).sum(-1) / pairs


def hardest_pairs(s, y, k):
    def mean(exponents, side):
        masked = jnp.where(side, exponents, -99)
        top = masked.max(-1, keepdims=True) if k == 1 else jax.lax.top_k(masked, k)[0]
        return jnp.exp(top).sum(-1) / jnp.clip(side.sum(-1), 1, k)

    return mean(-jnp.tanh(s), y > 0) * mean(jnp.tanh(s), y == 0)


def zlpr(s, y):
    terms = jnp.exp((1 - 2 * y) * s)
    return jnp.log1p((terms * y).sum(-1)) + jnp.log1p((terms * (1 - y)).sum(-1))


LOSSES = {
    "bpmll": bpmll,
    "bpmll_max": partial(hardest_pairs, k=1),
    "bpmll_top_k": partial(hardest_pairs, k=3),
    "squared": lambda s, y: jnp.square(jnp.tanh(s) - 2 * y + 1).mean(-1),
    "cross_entropy": lambda s, y: (jax.nn.softplus(s) - y * s).sum(-1),
    "zlpr": zlpr,
    "softmax": lambda s, y: -(y * jax.nn.log_softmax(s)).sum(-1),
}


def loss(layers, x, y, job, masks=None):
    return LOSSES[job.loss](forward(layers, x, job, masks), y).mean()


def adam(weights, first, second, gradient, t, job):
    first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradient)
    second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradient)
    rate = job.rate * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
    weights = jax.tree.map(
        lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-8), weights, first, second
    )
    return weights, first, second


def thinned_step(state, x, y, retained, job):
    """Trains the kept units of one hidden layer as a narrower network."""
    *trees, t = state
    indices = [(np.s_[:, retained], retained), (retained, np.s_[:])]

    def each(job, *trees):
        return [tuple(map(job, *layer, strict=True)) for layer in zip(indices, *trees, strict=True)]

    thin = [each(lambda index, whole: whole[index], tree) for tree in trees]
    thin = adam(*thin, jax.grad(loss)(thin[0], x, y, job, [1]), t, job)
    trees = (
        each(lambda index, whole, part: whole.at[index].set(part, unique_indices=True), *pair)
        for pair in zip(trees, thin, strict=True)
    )
    return (*trees, t + 1)


@partial(jax.jit, static_argnames="job", donate_argnames="state")
def epoch(state, X, Y, order, masks, job):
    is_large = X.nbytes > 1 << 25  # a shuffled copy would take fresh pages in every epoch

    def step(state, batch):
        (layers, first, second, t), (x, y, masks) = state, batch
        x = X[x] if is_large else x
        if job.by_batch:
            return thinned_step(state, x, y, *masks, job), None
        masks = [jnp.unpackbits(m, -1, n) < 1 for m, n in zip(masks, job.hidden, strict=False)]
        gradient = jax.grad(loss)(layers, x, y, job, masks)
        if job.per_sample:
            shrink = 1 - job.rate * job.decay
            layers = jax.tree.map(lambda p, g: shrink * p - job.rate * g, layers, gradient)
            return (layers, first, second, t), None
        return (*adam(layers, first, second, gradient, t, job), t + 1), None

    return jax.lax.scan(step, state, (order if is_large else X[order], Y[order], masks))[0]


def draw_masks(random, steps, batch, job):
    """For an epoch, in NumPy, whose generator is far quicker than JAX's."""
    assert job.dropout in (0, 0.5), "a mask is made of random bits"
    if job.by_batch:
        units = np.tile(np.arange(*job.hidden, dtype=np.int32), (steps, 1))
        return [np.sort(random.permuted(units, axis=1)[:, ::2])]
    shapes = [(steps, batch, -(-units // 8)) for units in job.hidden if job.dropout]
    return [np.frombuffer(random.bytes(np.prod(s)), np.uint8).reshape(s) for s in shapes]


def fit(X, Y, job):
    random, rows = np.random.default_rng(0), len(X)
    layers = initialize_layers(X, Y, job, random)
    moments = [None if job.per_sample else jax.tree.map(np.zeros_like, layers) for _ in "mv"]
    state = jax.device_put((layers, *moments, np.float32(1)))
    X, Y = (jnp.asarray(np.asarray(table), jnp.float32) for table in (X, Y))
    batch = min(job.batch, rows)
    for _ in range(job.epochs):
        order = random.permutation(rows)[: rows // batch * batch].astype(np.int32)
        order = order if job.per_sample else order.reshape(-1, batch)
        state = epoch(state, X, Y, order, draw_masks(random, len(order), batch, job), job)
    layers = jax.block_until_ready(state)[0]
    return lambda rows: np.asarray(forward(layers, np.asarray(rows), job))
