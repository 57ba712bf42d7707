"""Training in partitions: memory and throughput on one machine, and scaling on a Dask cluster."""

import contextlib
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from sklearn.callback import FitCallback

import fastmll

from .checks import make_accuracy_check
from .data import get_public_path, make_dense_data
from .peers import Job, ours
from .timing import measure_job

VOCABULARY_SIZE, TEXT_WORDS, KEYWORDS_PER_LABEL = 300_000, 110, 6
FILE_ROWS = 50_000
NETWORK = Job((256,), 10, 128, "cross_entropy")
TRAIN_SCRIPT = """
import sys
from fastmll.cli import main
main(sys.argv[1:])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@cache
def make_words():
    letters = np.random.default_rng(0).integers(97, 123, (VOCABULARY_SIZE, 7), np.uint8)
    return pa.array(letters.view("S7").ravel()).cast(pa.string())


def make_rows(n_rows, n_labels, seed):
    """Each text has Zipf-distributed words, and two keywords of each of its three labels."""
    random = np.random.default_rng([seed, 1])
    keywords = np.random.default_rng(0).integers(
        1000, VOCABULARY_SIZE, (n_labels, KEYWORDS_PER_LABEL)
    )
    labels = (n_labels * random.random((n_rows, 3)) ** 3).astype(int)
    words = (VOCABULARY_SIZE ** random.random((n_rows, TEXT_WORDS), np.float32)).astype(
        np.int32
    ) - 1
    row_keywords = keywords[
        labels[:, :, None], random.integers(KEYWORDS_PER_LABEL, size=(n_rows, 3, 2))
    ]
    words[:, 5:95:15] = row_keywords.reshape(n_rows, 6)

    def split_rows(values):
        return pa.ListArray.from_arrays(np.arange(n_rows + 1) * (len(values) // n_rows), values)

    texts = pc.binary_join(split_rows(make_words().take(words.ravel())), " ")
    tags = pc.binary_join_element_wise("t", pa.array(labels.ravel()).cast(pa.string()), "")
    return pa.table({"text": texts, "tags": split_rows(tags)})


def write_corpus(directory, n_rows, n_labels):
    directory.mkdir(exist_ok=True)
    for index in range(n_rows // FILE_ROWS):
        rows = make_rows(FILE_ROWS, n_labels, index + 1)
        pyarrow.parquet.write_table(rows, directory / f"{index:03}.parquet", compression=None)


def count_weights(model):
    return f"{sum(coef.size for coef in model.coefs_):,}"


def run_training(data, n_labels, *options):
    """Return the seconds, the peak GB, the precision at 3 on new rows and the weight count."""
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-c", TRAIN_SCRIPT, "train", data, "-o", f"{directory}/model"]
        start = time.perf_counter()
        output = subprocess.run([*command, *options], check=True, stdout=subprocess.PIPE).stdout
        seconds = time.perf_counter() - start
        model, test = fastmll.load_model(f"{directory}/model"), make_rows(2000, n_labels, 0)
    precision = model.evaluate(test["text"], test["tags"].to_pylist())["precision_at_3"]
    return seconds, int(output.split()[-1]) * 1024 / 1e9, 100 * precision, count_weights(model)


@contextlib.contextmanager
def start_cluster(n_workers):
    """Dask's dashboard and profiler are off, since they would take the workers' cores."""
    import dask
    from distributed import Client

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    options |= {"threads_per_worker": 1, "scheduler_kwargs": {"dashboard": False}}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        Client(n_workers=n_workers, **options) as client,
    ):
        yield client


def out_of_core():
    """The fit in memory gets a tenth of the rows, since all of them would need 40 GB."""
    yield "rows", "on disk", "`--memory-limit`", "precision at 3", "time", "rows per second", "peak"
    with tempfile.TemporaryDirectory() as directory:
        write_corpus(Path(directory), 5_000_000, 100_000)
        for pattern, limit in ("00*", "1TB"), ("00*", "3GB"), ("*", "3GB"):
            paths = list(Path(directory).glob(pattern))
            seconds, peak, precision, _ = run_training(
                f"{directory}/{pattern}", 100_000, "--memory-limit", limit
            )
            yield (
                f"{FILE_ROWS * len(paths):,}",
                f"{sum(path.stat().st_size for path in paths) / 1e9:.1f} GB",
                "none" if limit == "1TB" else limit,
                f"{precision:.1f}",
                f"{seconds:,.0f} s",
                f"{FILE_ROWS * len(paths) / seconds:,.0f}",
                f"{peak:.2f} GB",
            )


def cluster_scaling():
    yield "rows", "one-thread workers", "weights", "precision at 3", "time", "client's peak"
    with tempfile.TemporaryDirectory() as directory:
        write_corpus(Path(directory), 1_000_000, 1000)
        for pattern, n_workers in ("00[0-3]*", 2), ("*", 2), ("*", 1):
            with start_cluster(n_workers) as client:
                seconds, peak, precision, n_weights = run_training(
                    f"{directory}/{pattern}", 1000, "--scheduler", client.scheduler.address
                )
            n_rows = FILE_ROWS * len(list(Path(directory).glob(pattern)))
            yield (
                f"{n_rows:,}",
                n_workers,
                n_weights,
                f"{precision:.1f}",
                f"{seconds:.0f} s",
                f"{peak:.2f} GB",
            )


def fit_network_rows(n_rows):
    X, Y = make_dense_data(n_rows, 100, 14)
    return measure_job(lambda: ours.build_model(NETWORK).set_params(n_jobs=1).fit(X, Y))[1]


def cluster_speedup():
    """Independent fits show what the second core is worth while the benchmark runs."""
    import dask.array as da

    from fastmll.distributed import DaskClassifier

    X, Y = make_dense_data(1_000_000, 100, 14)
    check_accuracy, seconds = (
        make_accuracy_check(ours.fit(X, Y, NETWORK), X, Y),
        np.zeros((3, 2, 2)),
    )
    for round_index, n_workers in product(range(3), (1, 2)):
        with start_cluster(n_workers) as client, warnings.catch_warnings(action="ignore"):
            x, y = client.persist([da.from_array(a, (100_000, -1)) for a in (X, Y)])
            fits = client.map(fit_network_rows, [400_000 // n_workers] * n_workers, pure=False)
            independent_seconds = max(client.gather(fits))
            model = DaskClassifier(ours.build_model(NETWORK), client)
            _, fit_seconds = measure_job(partial(model.fit, x, y))
            check_accuracy(model.to_local().predict_proba)
        seconds[round_index, :, n_workers - 1] = fit_seconds, independent_seconds
    yield "100-256-14 for 10 epochs", "one worker", "two workers", "speedup"
    titles = "one fit on 1,000,000 rows", "independent local fits on 400,000 rows in all"
    for title, (one, two) in zip(titles, seconds.min(axis=0), strict=True):
        yield title, f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}×"


def load_sorted_split(name):
    """Return the training frame, sorted by label, the test frame, and the columns of X and y."""
    if name == "adult":
        paths = (get_public_path(f"tables/adult-{part}.parquet") for part in ("train", "test"))
        train, test = map(pd.read_parquet, paths)
        labels = list(train.filter(like="label_"))
        return train.sort_values(labels), test, list(train.drop(columns=labels)), labels
    paths = (get_public_path(f"text/{name}/{part}.jsonl.xz") for part in ("train", "test"))
    train, test = (pd.read_json(path, lines=True, dtype=False) for path in paths)
    return train.sort_values("tags", key=lambda tags: tags.str[0]), test, "text", "tags"


def cluster_accuracy():
    import dask.dataframe as dd

    from fastmll.distributed import DaskClassifier

    yield "data", "metric", "local", "two workers", "sum of probabilities, against local"
    with start_cluster(2) as client, warnings.catch_warnings(action="ignore"):
        for name in "cooking", "tibsid-en", "adult":
            train, test, features, labels = load_sorted_split(name)
            local = fastmll.MultiLabelClassifier(random_state=0).fit(train[features], train[labels])
            frame = dd.from_pandas(train.reset_index(drop=True), 16)
            models = local, DaskClassifier(local, client).fit(frame[features], frame[labels]).model_
            results = [model.evaluate(test[features], test[labels]) for model in models]
            sums = [model.predict_proba(test[features][:1000]).sum() for model in models]
            names = ["pr_auc"] if name == "adult" else [f"precision_at_{k}" for k in (1, 3, 5)]
            values = (" / ".join(f"{result[n]:.3f}" for n in names) for result in results)
            title = "`pr_auc`" if name == "adult" else "precision at 1 / 3 / 5"
            yield name, title, *values, f"{sums[1] / sums[0]:.2f}"


def count_bytes_to_workers(dask_worker):
    """As they were written to the sockets. Dask's other counters are estimates."""
    log = dask_worker.transfer_outgoing_log
    assert len(log) < log.maxlen
    return sum(entry["compressed"] for entry in log if entry["who"])


class TrafficRecorder(FitCallback):
    """A callback that reads the byte counts of the loopback interface and of the workers."""

    def __init__(self, client):
        self.client, self.differences = client, []

    def read_counts(self):
        import psutil

        n_bytes = sum(self.client.run(count_bytes_to_workers).values())
        total = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        # The rest passes through the scheduler, and so over the interface twice.
        return np.array([n_bytes, (total - n_bytes) / 2])

    def setup(self, estimator, context):
        pass

    teardown = setup

    def on_fit_task_begin(self, estimator, context):
        self.start = self.read_counts()

    def on_fit_task_end(self, estimator, context):
        if context.task_name == "epoch":
            self.differences.append(self.read_counts() - self.start)


def cluster_traffic():
    import dask.dataframe as dd

    from fastmll.distributed import DaskClassifier

    yield "model", "weights", "MB between the workers", "MB to and from the client"
    texts = pd.read_json(get_public_path("text/tibsid-en/train.jsonl.xz"), lines=True, dtype=False)
    X, Y = make_dense_data(1_000_000, 100, 14)
    network = fastmll.MultiLabelClassifier((256,), n_members=1, max_iter=3, early_stopping=False)
    with start_cluster(2) as client:
        texts = dd.from_pandas(texts, 16)
        for title, model, arguments in (
            ("text: tibsid-en", fastmll.MultiLabelClassifier(), (texts["text"], texts["tags"])),
            ("100-256-14 on 1,000,000 rows", network.set_params(threshold=0.5), (X, Y)),
        ):
            model.set_callbacks(recorder := TrafficRecorder(client))
            fitted = DaskClassifier(model, client).fit(*arguments).to_local()
            megabytes = np.median(recorder.differences, axis=0) / 1e6
            yield title, count_weights(fitted), *(f"{n:.1f}" for n in megabytes)
