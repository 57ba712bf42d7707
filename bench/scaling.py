"""Measurements with no peer: start-up, latency, more cores, features or rows, and memory."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import GridSearchCV

import fastmll

from . import data
from .checks import compute_baseline_errors, compute_errors
from .peers import Job, ours
from .test_files import write_arff
from .timing import measure_jobs, run_python

ADAM = Job((128,), 1, 128, "cross_entropy")


def measure_min_times(*jobs, rounds=5, verify=None):
    results, seconds = measure_jobs(*jobs, rounds=rounds)
    if verify:
        verify(*results)
    return seconds


def make_equality_check(metric):
    """A check that the number of cores changed nothing."""
    return lambda first, second: assert_equal(metric(first), metric(second))


FIRST_PROCESS = """
import numpy as np
from {} import {} as Classifier
X = np.random.default_rng(0).standard_normal((1500, 100))
Y = X[:, :14] + X[:, 14:28] * X[:, 28:42] > 0.5
assert (Classifier().fit(X, Y).predict(X) == Y).mean() > 0.85
"""


def start_up(directory):
    """No process has a cache of compiled code."""
    classes = ("fastmll", "MultiLabelClassifier"), ("sklearn.neural_network", "MLPClassifier")
    scripts = [partial(run_python, "-c", FIRST_PROCESS.format(*names)) for names in classes]
    for (_, name), seconds in zip(classes, measure_min_times(*scripts, rounds=3), strict=True):
        yield f"a process that fits and predicts 1,500 × 100 rows with `{name}`", f"{seconds:.2f} s"
    yeast, (texts, tags) = fastmll.datasets.load_yeast(), data.load_corpus("cooking", "train")
    fastmll.MultiLabelClassifier().fit(yeast).save(directory / "numbers")
    fastmll.MultiLabelClassifier().fit(texts, tags).save(directory / "text")
    rows = pd.DataFrame(yeast.X[:100], columns=yeast.feature_names)
    rows.to_csv(directory / "numbers.csv", index=False)
    pd.DataFrame({"text": texts[:100]}).to_csv(directory / "text.csv", index=False)
    commands = {"`fastmll --help`": ["--help"], "`fastmll reproduce`": ["reproduce"]} | {
        f"`fastmll predict`, 100 rows of {name}": ["predict", path, path.with_suffix(".csv")]
        for name in ("numbers", "text")
        for path in [directory / name]
    }
    for title, arguments in commands.items():
        (seconds,) = measure_min_times(partial(run_python, "-m", "fastmll", *arguments), rounds=3)
        yield title, f"{seconds:.2f} s"


def measure_latency(directory):
    yeast, (texts, tags) = fastmll.datasets.load_yeast(), data.load_corpus("cooking", "train")
    embeddings = np.load(data.get_public_path("text/cooking/train-minilm.npy")).astype(np.float32)
    table = pd.read_parquet(data.get_public_path("tables/adult-train.parquet"))
    labels = table.filter(like="label_")
    for name, X, Y in (
        ("yeast", yeast.X, yeast.Y),
        ("cooking's embeddings", embeddings, tags),
        ("cooking's raw text", texts, tags),
        ("adult, as a pandas frame", table.drop(columns=labels.columns), labels),
    ):
        model = fastmll.MultiLabelClassifier(random_state=0).fit(X, Y)
        expected = model.predict_proba(X[:50])[:1]
        verify = partial(assert_allclose, desired=expected, atol=1e-5)
        (seconds,) = measure_min_times(
            partial(model.predict_proba, X[:1]), rounds=2000, verify=verify
        )
        yield f"`predict_proba` for one row of {name}", f"{seconds * 1e6:,.0f} µs"


def more_cores(directory):
    yeast, model = fastmll.datasets.load_yeast(), fastmll.BPMLLClassifier(random_state=0)
    one, two = measure_min_times(
        *(
            lambda n=n: fastmll.cross_validate(model, yeast, random_state=0, n_jobs=n)
            for n in (1, 2)
        ),
        verify=make_equality_check(lambda result: result.scores),
    )
    yield "ten BP-MLL folds on yeast, two cores against one", f"{one / two:.2f}×"
    X, Y = data.make_dense_data(4096, 1836, 159)
    for name, job in (
        ("Adam at batch 128", replace(ADAM, hidden=(384,), epochs=10)),
        ("per-sample SGD", Job((384,), 10)),
    ):
        one, two = measure_min_times(
            *(
                lambda n=n, job=job: ours.build_model(job).set_params(n_jobs=n).fit(X, Y)
                for n in (1, 2)
            ),
            rounds=3,
            verify=make_equality_check(lambda model: model.coefs_),
        )
        yield f"one 1836-384-159 model, {name}, two cores against one", f"{one / two:.2f}×"
    model, grid = (
        ours.build_model(replace(ADAM, hidden=(384,), epochs=4)),
        {"weight_decay": [0, 0.1]},
    )
    serial, nested = measure_min_times(
        *(
            lambda n=n: GridSearchCV(model, grid, cv=2, n_jobs=n, refit=False).fit(X, Y)
            for n in (1, 2)
        ),
        rounds=3,
        verify=make_equality_check(lambda search: search.cv_results_["mean_test_score"]),
    )
    yield "time of `GridSearchCV(n_jobs=2)` against `n_jobs=1`", f"{nested / serial:.2f}×"
    with ThreadPoolExecutor(4) as pool:
        fit = [lambda: ours.build_model(replace(ADAM, hidden=(384,), epochs=4)).fit(X, Y)] * 4
        serial, crowded = measure_min_times(
            lambda: [job() for job in fit],
            lambda: list(pool.map(lambda job: job(), fit)),
            rounds=3,
            verify=make_equality_check(lambda models: [model.coefs_ for model in models]),
        )
    yield (
        "time of four two-thread fits at once against one after another",
        f"{crowded / serial:.2f}×",
    )


def measure_contention(directory):
    X, Y = data.make_dense_data(4096, 768, 100)
    model = ours.build_model(replace(ADAM, hidden=(256,), epochs=10))
    default_seconds, many = measure_min_times(
        *(lambda n=n: model.set_params(n_jobs=n).fit(X, Y).coefs_ for n in (None, 64)),
        verify=assert_equal,
    )
    yield "time with `n_jobs=64` against the default", f"{many / default_seconds:.2f}×"

    def with_one_core_taken(n_jobs):
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
            (seconds,) = measure_min_times(
                lambda: model.set_params(n_jobs=n_jobs).fit(X, Y), rounds=3
            )
            busy_process.kill()
        return seconds

    ratio = with_one_core_taken(None) / with_one_core_taken(1)
    yield "time of two threads against one, while another process takes a core", f"{ratio:.2f}×"

    delays = []
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    for job in Job((2000, 2000), 1000), replace(ADAM, hidden=(2000, 2000), epochs=1000):
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
        start = time.perf_counter()
        with contextlib.suppress(KeyboardInterrupt):
            ours.fit(X, Y, job)
        delays.append(time.perf_counter() - start - 1)
    yield "the longer wait after Ctrl-C in a long epoch, of the two drivers", f"{max(delays):.2f} s"


def epoch_seconds(X, Y, job, more=4):
    def verify(_, long):
        assert compute_errors(long, X, Y)[0] < 0.02 * compute_baseline_errors(X, Y)[0]

    short, long = measure_min_times(
        *(lambda n=n: ours.fit(X, Y, replace(job, epochs=n)) for n in (1, 1 + more)),
        rounds=3,
        verify=verify,
    )
    return (long - short) / more


def more_data(directory):
    few, many = (
        epoch_seconds(*data.make_bag_of_words(40_000, n, 200), ADAM) for n in (100_000, 1_000_000)
    )
    yield "a sparse epoch with 1,000,000 features against 100,000", f"{many / few:.2f}×"
    X, Y = data.make_dense_data(1_000_000, 100, 14)
    yield (
        "a dense epoch with 1,000,000 rows against 100,000",
        f"{epoch_seconds(X, Y, ADAM) / epoch_seconds(X[:100_000], Y[:100_000], ADAM, 20):.1f}×",
    )
    X, Y = data.make_bag_of_words(2000, 5000, 20)
    model = ours.build_model(replace(ADAM, batch=32)).set_params(
        learning_rate_init=0.05
    )  # kills ReLUs
    (first,) = measure_min_times(lambda: model.set_params(max_iter=20).fit(X, Y), rounds=3)
    (whole,) = measure_min_times(lambda: model.set_params(max_iter=200).fit(X, Y), rounds=2)
    yield (
        "an epoch of 200 against one of the first 20, with dead units and rare features",
        f"{whole / first / 10:.2f}×",
    )


def measure_peak_memory(job):
    """In MB, of all that Python and NumPy allocate. A file's mapped pages are not that."""
    tracemalloc.start()
    job()
    size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{size / 1e6:,.0f} MB"


def measure_memory(directory):
    block, labels = data.make_dense_data(100_000, 500, 20)
    X = np.lib.format.open_memmap(directory / "X.npy", "w+", np.float32, (2_000_000, 500))
    X.reshape(20, *block.shape)[:] = block
    Y, model = np.tile(labels, (20, 1)), fastmll.MultiLabelClassifier(max_iter=1)
    yield (
        "memory to fit and predict a memory-mapped X of 4 GB, at the defaults",
        measure_peak_memory(lambda: model.fit(X, Y).predict_sparse(X)),
    )
    random, starts = np.random.default_rng(0), np.arange(1_000_001, dtype=np.int32)
    words = np.sort(
        random.integers(0, 2000, (1_000_000, 50), np.int32) * 50 + np.arange(50, dtype=np.int32)
    )
    X = sparse.csr_array((np.ones(words.size, np.float32), words.ravel(), 50 * starts))
    Y = sparse.csr_array(
        (np.ones(1_000_000, np.int8), words[:, 0] % 10_000, starts), (1_000_000, 10_000)
    )
    yield (
        "memory to fit and predict the top 5 of 1,000,000 sparse rows × 10,000 labels, at "
        "the defaults",
        measure_peak_memory(lambda: model.fit(X, Y).predict_top_k(X)),
    )


def measure_reading_memory(directory):
    write_arff(path := directory / "data.arff", *data.make_dense_data(50_000, 100, 14))
    dump_svmlight_file(
        *data.make_bag_of_words(100_000, 2000, 100), str(directory / "data.svm"), multilabel=True
    )
    for name, file in ("dense ARFF", path), ("sparse svmlight", directory / "data.svm"):
        tracemalloc.start()
        dataset = fastmll.read_dataset(file)
        retained_bytes, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        title = f"memory to read {dataset.X.shape[0]:,} rows of {name}, against the result's"
        yield title, f"{peak_bytes / retained_bytes:.2f}×"


def write_ontology(path, terms, random):
    """Each term has one or two parents among the earlier ones. It has about as many ancestors as
    in the Gene Ontology."""
    with path.open("w") as file:
        for term in range(terms):
            parent = term // 4
            parents = {parent, max(0, parent - random.integers(3))} - {term}
            file.write(f"[Term]\nid: GO:{term:07}\nname: term {term}\ndef: {'a word ' * 30}\n")
            file.write("".join(f"is_a: GO:{above:07}\n" for above in parents) + "\n")


def measure_annotation_joins(directory):
    random, rows, lines, terms = np.random.default_rng(0), 100_000, 5_000_000, 40_000
    write_ontology(directory / "go.obo", terms, random)
    features = pd.DataFrame(random.random((rows, 20), np.float32), [f"P{i}" for i in range(rows)])
    features.add_prefix("x").rename_axis("id").to_csv(directory / "x.csv")
    pairs = random.integers(rows, size=lines).tolist(), random.integers(terms, size=lines).tolist()
    trailing_fields = (
        "PMID:1\tIDA\t\tF\tA protein's full name\t\tprotein\ttaxon:9606\t20240101\tUniProt\t\t"
    )
    for name, line in (
        ("a.tsv", "P{}\tGO:{:07}\n"),
        ("a.gaf", "DB\tP{0}\tS{0}\t\tGO:{1:07}\t" + trailing_fields + "\n"),
    ):
        with (directory / name).open("w") as file:
            file.writelines(map(line.format, *pairs, strict=True))
        code = (
            "import fastmll, sys, time; t = time.time(); "
            "d = fastmll.read_dataset(*sys.argv[1:3], hierarchy=sys.argv[3]); t = time.time() - t; "
            "print(t, open('/proc/self/status').read().split('VmHWM:')[1].split()[0], d.Y.nnz)"
        )
        printed = run_python(
            "-c", code, *(directory / file_name for file_name in ("x.csv", name, "go.obo"))
        )
        seconds, kilobytes, entries = map(float, printed.split())
        assert entries > lines
        yield (
            f"joining 5 million lines of {name[2:].upper()} to 100,000 rows with 40,000 terms, "
            f"which gives {entries / 1e6:.0f} million labels",
            f"{seconds:.1f} s, {kilobytes / 1e6:.2f} GB",
        )


COSTS = start_up, measure_latency, measure_memory, measure_annotation_joins
RATIOS = more_cores, measure_contention, more_data, measure_reading_memory


def measure(parts):
    for part in parts:
        with tempfile.TemporaryDirectory() as directory:
            yield from part(Path(directory))
