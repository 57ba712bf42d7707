"""Fused Adam; for sparse rows, `EmbeddingBag` with `SparseAdam` under it."""

import numpy as np
import torch
from scipy import sparse
from torch import nn

from ..data import initialize_layers


def fit(X, Y, job):
    torch.manual_seed(0)
    start = [
        list(map(torch.from_numpy, layer))
        for layer in initialize_layers(X, Y, job, np.random.default_rng(0))
    ]
    layers = []
    for weights, bias in start[sparse.issparse(X) :]:
        layers.append(nn.Linear(*weights.shape, device="meta"))
        layers[-1].weight, layers[-1].bias = map(nn.Parameter, (weights.T.contiguous(), bias))
    upper = nn.Sequential(
        *[part for layer in layers for part in (nn.ReLU(), layer)][not sparse.issparse(X) :]
    )
    optimisers = [torch.optim.Adam(upper.parameters(), job.rate, fused=True)]
    if sparse.issparse(X):
        bag = nn.EmbeddingBag.from_pretrained(
            start[0][0], freeze=False, mode="sum", sparse=True, include_last_offset=True
        )
        optimisers.append(torch.optim.SparseAdam(bag.parameters(), job.rate))

    def forward(rows):
        if not sparse.issparse(rows):
            return upper(torch.from_numpy(rows))
        return upper(bag(*map(torch.from_numpy, (rows.indices, rows.indptr, rows.data))))

    # Summed over the labels, as ours is: a mean would leave gradients under Adam's epsilon.
    kind = nn.CrossEntropyLoss if job.loss == "softmax" else nn.BCEWithLogitsLoss
    loss, targets = kind(reduction="sum"), torch.from_numpy(Y.astype(np.float32))
    for _ in range(job.epochs):
        for batch in torch.randperm(X.shape[0]).split(job.batch):
            loss(forward(X[batch.numpy()]), targets[batch]).backward()
            for optimizer in optimisers:
                optimizer.step()
                optimizer.zero_grad()
    return lambda rows: forward(rows).detach().numpy()
