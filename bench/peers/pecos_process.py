"""PECOS's XR-Linear, as a script: it needs NumPy 1, and so an environment of its own.

python pecos_process.py DIRECTORY CORES reads X, Y and X_test there, and writes result.npz.
"""

import sys
import time
from pathlib import Path

import numpy as np
from pecos.xmc import Indexer, LabelEmbeddingFactory
from pecos.xmc.xlinear.model import XLinearModel
from scipy import sparse

directory, cores = Path(sys.argv[1]), int(sys.argv[2])
X, Y, X_test = (
    sparse.csr_matrix(sparse.load_npz(directory / f"{name}.npz")) for name in ("X", "Y", "X_test")
)
start = time.perf_counter()
tree = Indexer.gen(LabelEmbeddingFactory.create(Y, X, method="pifa", threads=cores), threads=cores)
model = XLinearModel.train(X, Y, C=tree, threads=cores)
fitting = time.perf_counter() - start
model.save(str(directory / "model"))
model = XLinearModel.load(str(directory / "model"), is_predict_only=True)  # its fastest form
start = time.perf_counter()
scores = model.predict(X_test, only_topk=5, threads=cores)
predicting = time.perf_counter() - start
np.savez(
    directory / "result.npz",
    seconds=[fitting, predicting],
    columns=scores.indices.reshape(-1, 5),
    scores=scores.data.reshape(-1, 5),
)
