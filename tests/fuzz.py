"""Mutation fuzzing of fastmll's parsers: `python -m tests.fuzz scanner|loader SECONDS`.

Any exception other than ValueError is a bug. To detect out-of-bounds reads in the scanner, build it
with CFLAGS=-fsanitize=address, and run with PYTHONMALLOC=malloc and libasan in LD_PRELOAD.
"""

import contextlib
import copy
import functools
import json
import random
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import fastmll
from fastmll.io.archive import Archive

from .helpers import FIXTURE_DIRECTORY

ARFF_ATTRIBUTES = "@attribute a {0,1}\n@attribute b {yes,no}\n@attribute x real\n@attribute c {u,'v\\' w'}\n@attribute s string\n"
SEED_TEXTS = {
    "dense.arff": f"@relation 'r -C 2'\n{ARFF_ATTRIBUTES}@data\n1,no,2.5e-3,u,\"é\"\n0,yes,?,'v\\' w',t % note\n{{2 1}}\n",
    "sparse.arff": f"@relation 'r -C 2'\n{ARFF_ATTRIBUTES}@data\n{{0 1, 2 0.12345678901234567,4 'x'}}\n{{}}\n1,no,1,u,y",
    "tree.arff": "@relation r\n@attribute x real\n@attribute c hierarchical a,a/b,c\n@data\n1,a/b@c\n2,?\n",
    "rows.svm": "# note\n1,0 qid:3 2:2.5 10:-5e2\n 2:nan\n-1 1:1 # note",
    "rows.xmc": "3 4 3\n 3:1\n0, 2 1:1\n\n",
}
TOKENS = [*"\0\n\t {}'\"\\,:?%#@/-+.e09é", "9" * 25, "1e999", "qid:", "nan", ""]
METADATA_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    10**30,
    1e308,
    float("nan"),
    "",
    "relu",
    "sparse",
    [],
    [0],
    [[0, 1]],
    {},
]


def fuzz_scanner(directory, rng):
    name, text = rng.choice(list(SEED_TEXTS.items()))
    for _ in range(rng.randint(1, 5)):
        offset = rng.randint(0, len(text))
        source_offset = rng.randint(0, len(text))
        fragment = rng.choice([rng.choice(TOKENS), text[source_offset : source_offset + 9]])
        text = text[:offset] + fragment + text[offset + rng.choice([0, 0, 1, 1, 4, 9999]) :]
    (directory / name).write_text(text, encoding="utf-8")
    dataset = fastmll.read_dataset(directory / name)
    fastmll.read_dataset(directory / name, like=dataset)


@functools.cache
def find_models():
    """Return the fixtures of every format version that take a matrix, a table or only texts."""
    paths = sorted(FIXTURE_DIRECTORY.glob("v*/*.safetensors"))
    numeric = [path for path in paths if path.stem not in ("text", "serving", "stacker")]
    return numeric + [path for path in paths if path.stem in ("stacker", "table", "embedded")] * 8


def fuzz_loader(directory, rng):
    """Migrate a fixture, mutate it, and rewrite it with a valid checksum so that it is parsed."""
    with Archive.open(path := rng.choice(find_models())) as archive:
        metadata = node = copy.deepcopy(archive.metadata)
    if rng.random() < 0.6:
        while True:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (isinstance(node[key], dict | list) and node[key] and rng.random() < 0.8):
                break
            node = node[key]
        node[key] = rng.choice(METADATA_VALUES)
    else:
        name, tensor = rng.choice(list(archive.tensors.items()))
        noise = np.frombuffer(rng.randbytes(tensor.nbytes), tensor.dtype).reshape(tensor.shape)
        archive.tensors[name] = rng.choice(
            [tensor[:-1], tensor.T, tensor.ravel(), tensor.astype(np.int8), noise]
        )
    Archive(metadata, archive.tensors).write(directory / "model")
    model = fastmll.load_model(directory / "model")
    X = np.ones((3, model.model_.signature.n_features))
    if path.stem in ("table", "embedded"):
        X = pd.DataFrame(json.loads(path.with_suffix(".json").read_text())["rows"])
        model.explain(X)
    elif model.model_.signature.schema.text:
        X = ["rye toast and tea", "", "w1 cheese"]
        model.explain(X)
    predicted = model.predict(X)
    if hasattr(model, "partial_fit"):
        model.partial_fit(X, predicted)


def run_fuzzer(target, seconds, seed=0):
    """Call `target` repeatedly for `seconds`. Return the accepted and total input counts."""
    rng = random.Random(seed)
    deadline = time.monotonic() + seconds
    accepted_count = 0
    total_count = 0
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        while time.monotonic() < deadline:
            total_count += 1
            with contextlib.suppress(ValueError):
                target(Path(directory), rng)
                accepted_count += 1
    return accepted_count, total_count


if __name__ == "__main__":
    target = {"scanner": fuzz_scanner, "loader": fuzz_loader}[sys.argv[1]]
    seed = random.randrange(10**6)
    print(f"seed {seed}", flush=True)
    print("{:,} accepted of {:,}".format(*run_fuzzer(target, float(sys.argv[2]), seed)))
