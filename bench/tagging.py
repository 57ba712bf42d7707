"""Tagging text: against Omikuji, PECOS, LinearSVC and fastText, and under very many labels.

FASTMLL_PECOS names the Python of an environment with `libpecos`.
"""

import os
import resource
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer, normalize
from sklearn.svm import LinearSVC

import fastmll
from fastmll import metrics
from fastmll.data.encoding.fitting import fit_encoder
from fastmll.parallel import count_usable_cores

from .data import get_public_path, load_corpus
from .timing import measure_job

CORPORA = "cooking", "reuters", "goemotions", "tibsid-en"
CORES = count_usable_cores()


def tf_idf():
    return TfidfVectorizer(sublinear_tf=True, min_df=2, dtype=np.float32)


@cache
def matrices(name):
    """X, Y, X_test and Y_test, and the tags."""
    (texts, tags), (test_texts, test_tags) = load_corpus(name, "train"), load_corpus(name, "test")
    words, labels = tf_idf(), MultiLabelBinarizer(sparse_output=True)
    X, Y = (
        words.fit_transform(texts).sorted_indices(),
        labels.fit_transform(tags).astype(np.float32),
    )
    with warnings.catch_warnings(action="ignore"):  # of the tags that only the test rows have
        return X, Y, words.transform(test_texts), labels.transform(test_tags), labels.classes_


def precisions(Y, best):
    return " / ".join(f"{100 * metrics.precision_at_k(Y, best, k):.1f}" for k in (1, 3, 5))


def find_top_five(scores):
    columns = np.argpartition(-scores, 5, axis=1)[:, :5]
    return columns, np.take_along_axis(scores, columns, axis=1)


# Each contender returns its five best labels and their scores, and its seconds to fit and predict.


def run_fastmll(X, Y, X_test, directory):
    model = fastmll.MultiLabelClassifier(random_state=0)
    _, fitting = measure_job(lambda: model.fit(X, Y), 3)
    model.save(directory / "model")
    best, predicting = measure_job(lambda: model.predict_top_k(X_test, 5), 3)
    return best, fitting, predicting


def run_omikuji(X, Y, X_test, directory):
    """It reads a text file, whose writing is not timed."""
    from concurrent.futures import ThreadPoolExecutor

    import omikuji

    def pairs(matrix):
        ends = matrix.indptr[1:-1]
        parts = zip(np.split(matrix.indices, ends), np.split(matrix.data, ends), strict=True)
        return [list(zip(i.tolist(), v.tolist(), strict=True)) for i, v in parts]

    lines = [f"{X.shape[0]} {X.shape[1]} {Y.shape[1]}"] + [
        " ".join([",".join(str(label) for label, _ in labels), *(f"{i}:{v:.5g}" for i, v in row)])
        for labels, row in zip(pairs(Y), pairs(X), strict=True)
    ]
    (directory / "train.txt").write_text("\n".join(lines) + "\n")
    model, fitting = measure_job(
        lambda: omikuji.Model.train_on_data(str(directory / "train.txt"), n_threads=CORES)
    )
    model.save(str(directory / "model"))
    model.densify_weights(0.05, CORES)
    rows = pairs(X_test)
    with ThreadPoolExecutor(CORES) as pool:
        predictions, predicting = measure_job(
            lambda: list(pool.map(lambda row: model.predict(row, top_k=5), rows))
        )
    return (
        (np.array(predictions)[:, :, 0].astype(int), np.array(predictions)[:, :, 1]),
        fitting,
        predicting,
    )


def run_pecos(X, Y, X_test, directory):
    for name, matrix in ("X", X), ("Y", Y), ("X_test", X_test):
        sparse.save_npz(directory / name, matrix, compressed=False)
    script = Path(__file__).parent / "peers" / "pecos_process.py"
    subprocess.run([os.environ["FASTMLL_PECOS"], "-I", script, directory, str(CORES)], check=True)
    with np.load(directory / "result.npz") as result:
        return (result["columns"], result["scores"]), *result["seconds"]


def linear_svc(X, Y, X_test, directory):
    """On one core or on all, whichever is quicker."""
    trials = [
        measure_job(
            lambda n=n: OneVsRestClassifier(LinearSVC(C=0.5), n_jobs=n).fit(X, Y.astype(int)),
            rounds,
        )
        for n, rounds in ((1, 1), (CORES, 2))
    ]
    model, fitting = min(trials, key=lambda trial: trial[1])
    best, predicting = measure_job(lambda: find_top_five(model.decision_function(X_test)))
    return best, fitting, predicting


def raw_ours(name, directory):
    (texts, tags), (test_texts, _) = load_corpus(name, "train"), load_corpus(name, "test")
    return run_fastmll(texts, tags, test_texts, directory)


def raw_fasttext(name, directory):
    """One against all, or the hierarchical softmax under very many labels."""
    from .peers import fast_text

    (texts, _), (test_texts, _), Y = (
        load_corpus(name, "train"),
        load_corpus(name, "test"),
        matrices(name)[1],
    )
    words = tf_idf().build_analyzer()
    lines = (
        " ".join([*(f"__label__{j}" for j in labels), *words(text)])
        for labels, text in zip(np.split(Y.indices, Y.indptr[1:-1]), texts, strict=True)
    )
    (directory / "train.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    loss = "ova" if Y.shape[1] < 5000 else "hs"
    model, fitting = measure_job(
        lambda: fast_text.train(directory / "train.txt", loss=loss, lr=0.5, epoch=25)
    )
    model.save_model(str(directory / "model"))
    rows = [" ".join(words(text)) for text in test_texts]
    (predictions, scores), predicting = measure_job(lambda: model.predict(rows, k=5, threshold=-1))
    columns, values = np.zeros((len(rows), 5), int), np.full((len(rows), 5), -np.inf)
    for i, (row_tags, row) in enumerate(zip(predictions, scores, strict=True)):
        columns[i, : len(row)] = [int(tag[9:]) for tag in row_tags]
        values[i, : len(row)] = row
    return (columns, values), fitting, predicting


def against_peers():
    yield "corpus", "model", "precision at 1 / 3 / 5", "`fit`", "top-5 time per row", "model size"
    for name in CORPORA:
        X, Y, X_test, Y_test, _ = matrices(name)
        on_matrix = {"fastmll": run_fastmll, "Omikuji": run_omikuji}
        on_matrix |= {"PECOS": run_pecos} if "FASTMLL_PECOS" in os.environ else {}
        on_matrix |= {"LinearSVC": linear_svc} if Y.shape[1] < 5000 else {}
        jobs = {"fastmll, raw text": (raw_ours, name), "fastText, raw text": (raw_fasttext, name)}
        jobs |= {title: (job, X, Y, X_test) for title, job in on_matrix.items()}
        for title, (job, *arguments) in jobs.items():
            with tempfile.TemporaryDirectory() as directory:
                best, fitting, predicting = job(*arguments, Path(directory))
                files = [Path(directory, "model"), *Path(directory, "model").rglob("*")]
                size = sum(file.stat().st_size for file in files if file.is_file())
            row_time = f"{predicting / X_test.shape[0] * 1e6:,.1f} µs"
            yield (
                name,
                title,
                precisions(Y_test, best),
                f"{fitting:.2f} s",
                row_time,
                f"{size / 1e6:.1f} MB" if size else "",
            )


def with_label_text():
    """Every label of the corpus is described: by its name, or by tibsid-en's file of subjects."""
    yield (
        "corpus",
        "`text_encoder`",
        "precision at 1 / 3 / 5",
        "micro-F1",
        "macro-F1",
        "`fit`",
        "top-5 time per row",
    )
    for name in CORPORA:
        train, test = load_corpus(name, "train"), load_corpus(name, "test")
        descriptions = dict.fromkeys(tag for tags in train[1] + test[1] for tag in tags)
        encoder = "minishlab/potion-base-8M"
        if name == "tibsid-en":
            descriptions = get_public_path(f"text/{name}/names.tsv.xz")
            encoder = "minishlab/potion-multilingual-128M"
        for text_encoder in None, encoder:
            model = fastmll.MultiLabelClassifier(
                label_descriptions=descriptions, text_encoder=text_encoder, random_state=0
            )
            _, fit_seconds = measure_job(partial(model.fit, *train), 2)
            _, predict_seconds = measure_job(partial(model.predict_top_k, test[0], 5), 2)
            values = model.evaluate(*test)
            yield (
                name,
                (text_encoder or "none").removeprefix("minishlab/"),
                " / ".join(f"{100 * values[f'precision_at_{k}']:.1f}" for k in (1, 3, 5)),
                *(f"{values[metric]:.3f}" for metric in ("micro_f1", "macro_f1")),
                f"{fit_seconds:.2f} s",
                f"{predict_seconds / len(test[0]) * 1e6:,.0f} µs",
            )


def features():
    yield "corpus", "fastmll: words, their parts and pairs", "`TfidfVectorizer`: words", "speedup"
    for name in CORPORA:
        texts = load_corpus(name, "train")[0]
        (*_, (rows, _)), our_seconds = measure_job(lambda texts=texts: fit_encoder(texts), 3)
        other, theirs = measure_job(lambda texts=texts: tf_idf().fit_transform(texts), 3)
        assert rows.shape[0] == other.shape[0] < other.nnz < rows.nnz
        yield (
            name,
            f"{our_seconds * 1e3:,.0f} ms",
            f"{theirs * 1e3:,.0f} ms",
            f"{theirs / our_seconds:.1f}×",
        )


def predict_by_neighbors(X, Y, X_test, count=30):
    """Votes of the nearest rows, weighted by the square of their cosine."""
    predictions = []
    for block in np.array_split(X_test, 20):
        cosines = block @ X.T
        nearest = np.argpartition(-cosines, count, axis=1)[:, :count]
        votes = np.maximum(np.take_along_axis(cosines, nearest, axis=1), 0) ** 2
        csr_arrays = votes.ravel(), nearest.ravel(), np.arange(0, votes.size + 1, count)
        predictions.append(
            find_top_five((sparse.csr_array(csr_arrays, cosines.shape) @ Y).toarray())
        )
    return tuple(map(np.vstack, zip(*predictions, strict=True)))


def dense_rows():
    yield "data", "model", "precision at 1 / 3 / 5", "`fit`"
    X, Y, X_test, Y_test, _ = matrices("tibsid-en")
    svd = TruncatedSVD(256, random_state=0).fit(X)
    X, X_test = normalize(svd.transform(X)), normalize(svd.transform(X_test))
    yield (
        "tibsid-en, 256 columns by SVD",
        "weighted nearest neighbors",
        precisions(Y_test, predict_by_neighbors(X, Y, X_test)),
        "",
    )
    sets = {"tibsid-en, 256 columns by SVD": (X, Y, X_test, Y_test)}
    words, Y, test_words, Y_test, _ = matrices("cooking")
    vectors = [
        np.load(get_public_path(f"text/cooking/{part}-minilm.npy")).astype("f")
        for part in ("train", "test")
    ]
    both = [sparse.hstack(pair, "csr") for pair in zip([words, test_words], vectors, strict=True)]
    for title, (X, X_test) in {
        "words": (words, test_words),
        "embeddings": vectors,
        "both": both,
    }.items():
        sets[f"cooking, {title}"] = X, Y, X_test, Y_test
    for title, (X, Y, X_test, Y_test) in sets.items():
        model, seconds = measure_job(
            lambda X=X, Y=Y: fastmll.MultiLabelClassifier(random_state=0).fit(X, Y)
        )
        yield (
            title,
            "fastmll",
            precisions(Y_test, model.predict_top_k(X_test, 5)),
            f"{seconds:.1f} s",
        )


def make_synthetic_data(rows, labels, seed, features=200_000):
    """Three labels a row, by Zipf's law. Each brings five of its eight words, among 25 others."""
    random = np.random.default_rng(seed)

    def zipf(count, each):
        odds = np.cumsum(1 / np.arange(10, count + 10))
        return np.searchsorted(odds, random.random((rows, each)) * odds[-1]).astype(np.int32)

    def matrix(columns, width):
        csr_arrays = (
            np.ones(columns.size, np.float32),
            columns.ravel(),
            np.arange(rows + 1, dtype=np.int32) * columns.shape[1],
        )
        (table := sparse.csr_array(csr_arrays, (rows, width))).sum_duplicates()
        table.data[:] = 1
        return table

    tags, label_words = (
        zipf(labels, 3),
        np.random.default_rng(0).integers(features, size=(labels, 8), dtype=np.int32),
    )
    words = label_words[
        tags[:, :, None], random.integers(8, size=(rows, 3, 5), dtype=np.int8)
    ].reshape(rows, -1)
    return matrix(np.hstack([words, zipf(features, 25)]), features), matrix(tags, labels)


def get_peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )


def synthetic_run(rows, labels):
    model = fastmll.MultiLabelClassifier(random_state=0)
    model.fit(*(small := make_synthetic_data(2000, 10_000, 1))).evaluate(
        *small
    )  # loads the kernels
    train, test = make_synthetic_data(rows, labels, 1), make_synthetic_data(rows // 10, labels, 2)
    _, fitting = measure_job(lambda: model.fit(*train), 2)
    values, evaluating = measure_job(lambda: model.evaluate(*test))
    return (
        f"{100 * values['precision_at_1']:.1f}",
        f"{fitting:.2f} s",
        f"{evaluating:.2f} s",
        f"{get_peak_gigabytes():.2f} GB",
    )


def corpus_run(name):
    model, seconds = measure_job(
        lambda: fastmll.MultiLabelClassifier(random_state=0).fit(*load_corpus(name, "train"))
    )
    memory = f"{get_peak_gigabytes():.2f} GB"
    values, evaluating = measure_job(lambda: model.evaluate(*load_corpus(name, "test")))
    return (
        f"{100 * values['precision_at_1']:.1f}",
        f"{seconds:.2f} s",
        f"{evaluating:.2f} s",
        memory,
    )


def size():
    yield "data", "precision at 1", "`fit`", "`evaluate`", "peak process memory"
    jobs = {"tibsid-en from its file, in a new process": (corpus_run, "tibsid-en")}
    for rows, labels in (100_000, 500_000), (1_000_000, 50_000), (1_000_000, 500_000):
        jobs[f"synthetic: {rows:,} rows, {labels:,} labels"] = synthetic_run, rows, labels
    for title, job in jobs.items():
        with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
            yield title, *pool.submit(*job).result()
