"""The default models against their peers, on the public data sets' standard splits."""

import time
import warnings
from functools import cache, partial

import numpy as np
from scipy.io import loadmat
from scipy.sparse import csr_matrix
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import GroupKFold, KFold
from sklearn.preprocessing import StandardScaler

import fastmll
from fastmll import metrics
from fastmll.data.matrices import to_dense

from .cache import get_cached_result
from .data import get_public_path
from .peers.tabular import PEERS
from .peers.thresholds import find_best_threshold

SMALL_SETS = "emotions", "birds", "genbase", "medical", "scene", "yeast", "enron"
SETS = *SMALL_SETS, "bibtex", "tmc2007-500"
GO_ROOTS = "GO0003674", "GO0005575", "GO0008150"
METRICS = "ranking_loss", "average_precision", "micro_f1"
SLOW_PEER_LABELS = 2000  # true held-out ones, after which CatBoost is spared any more folds


def time_fit(model, X, Y):
    """A function from rows to scores, and the seconds that `fit` took."""
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        model.fit(X, Y)
    return getattr(model, "predict_proba", model.predict), time.perf_counter() - start


def mean_of_seeds(kind, X, Y, X_test, Y_test):
    def trial(model):
        _, seconds = time_fit(model, X, Y)
        return model.evaluate(X_test, Y_test) | {"seconds": seconds}

    kind(max_iter=1).fit(X, Y)  # loads the kernels
    runs = [trial(kind(random_state=seed)) for seed in range(3)]
    return {name: np.mean([run[name] for run in runs]) for name in runs[0]}


def standardize_features(X, Y, X_test, Y_test):
    """Sparse rows stay as they are, in the one class that every peer takes."""
    scale = StandardScaler().fit(X).transform if isinstance(X, np.ndarray) else csr_matrix
    return scale(X), Y, scale(X_test), Y_test


@cache
def standard_split(name):
    train = fastmll.read_dataset(get_public_path(f"{name}/{name}-train.arff"))
    test = fastmll.read_dataset(get_public_path(f"{name}/{name}-test.arff"), like=train)
    tables = train.X, to_dense(train.Y), test.X, to_dense(test.Y)
    return [table.astype(np.float32) for table in tables]


def evaluate_peer(peer, name):
    """As ours does, its threshold gives the best micro-F1 on out-of-fold training scores."""
    X, Y, X_test, Y_test = standardize_features(*standard_split(name))
    model, held_out, scores = PEERS[peer](X, Y), [], []
    for train, holdout in fastmll.StratifiedLabelFolds(5, random_state=0).split(X, Y):
        scores.append(time_fit(clone(model), X[train], Y[train])[0](X[holdout]))
        held_out.extend(holdout)
        if peer == "CatBoost" and Y[held_out].sum() > SLOW_PEER_LABELS:
            break
    threshold = find_best_threshold(Y[held_out].ravel(), np.vstack(scores).ravel())
    score, seconds = time_fit(model, X, Y)
    scores = score(X_test)
    return metrics.evaluate(Y_test, scores, scores >= threshold) | {"seconds": seconds}


def get_peer_metrics(peer, name):
    """Only the MLP's time is published, so the others' results may be from an earlier run."""
    compute = partial(evaluate_peer, peer, name)
    return compute() if peer == "MLP" else get_cached_result(f"accuracy/{peer} {name}", compute)


@cache
def fit_models(name):
    ours = mean_of_seeds(fastmll.MultiLabelClassifier, *standard_split(name))
    return {"fastmll": ours} | {peer: get_peer_metrics(peer, name) for peer in PEERS}


def rank_models(name, metric):
    results, is_gain = fit_models(name), metric not in metrics.LOWER_IS_BETTER
    return sorted(results, key=lambda model: results[model][metric], reverse=is_gain)


def multi_label():
    titles = "ranking loss", "average precision", "micro-F1"
    yield "data", *(cell for title in titles for cell in (title, "best peer")), "`fit`", "MLP `fit`"
    for name in SETS:
        results, cells = fit_models(name), [name]
        for metric in METRICS:
            order = rank_models(name, metric)
            best = order[order[0] == "fastmll"]
            shown = [f"{results[model][metric]:.4f}" for model in ("fastmll", best)]
            marks = ["**" * (shown[0] != shown[1] and m == order[0]) for m in ("fastmll", best)]
            ours, theirs = (mark + text + mark for mark, text in zip(marks, shown, strict=True))
            cells += ours, f"{theirs} {best}"
        yield *cells, *(f"{results[model]['seconds']:.2f} s" for model in ("fastmll", "MLP"))


def mean_ranks():
    yield "mean rank of eight models", "ranking loss", "average precision", "micro-F1"
    for model in "fastmll", *PEERS:
        ranks = [[rank_models(name, f).index(model) + 1 for f in METRICS] for name in SETS]
        yield model, *(f"{rank:.1f}" for rank in np.mean(ranks, axis=0))


def every_peer():
    yield "data", "model", *METRICS, "`fit`"
    for name in SETS:
        for model, result in fit_models(name).items():
            yield name, model, *(f"{result[f]:.4f}" for f in METRICS), f"{result['seconds']:.2f} s"


def _calibration_splits(name):
    """Training rows and options, and test rows, for each trial."""
    if name == "tox21":
        X, Y, groups = map(
            np.load(get_public_path("tox21/features.npz")).get, ["X", "Y", "scaffold"]
        )
        return [
            (X[a], Y[a], {"groups": groups[a]}, X[b], Y[b])
            for a, b in GroupKFold(5).split(X, Y, groups)
        ]
    parts = (f"text/{name}/{{}}.jsonl.xz", f"{name}/{name}.{{}}.arff", f"{name}/{name}-{{}}.arff")
    pattern = parts[0 if name == "cooking" else 1 if "_" in name else 2]
    train = fastmll.read_dataset(get_public_path(pattern.format("train")))
    with warnings.catch_warnings(action="ignore"):
        test = fastmll.read_dataset(get_public_path(pattern.format("test")), like=train)
    return [(train, train.Y, {}, test, test.Y)] * 3


def calibration():
    yield "data", "all labels", "rare labels", "label-wise log loss"
    for name in "bibtex", "birds", "enron", "medical", "cellcycle_FUN", "cooking", "tox21":
        sums, losses = 0, []
        for seed, (X, Y, options, X_test, Y_test) in enumerate(_calibration_splits(name)):
            model = fastmll.MultiLabelClassifier(random_state=seed).fit(X, Y, **options)
            probabilities, rare = model.predict_proba(X_test), np.nanmean(Y, axis=0) < 0.03
            both = np.array([probabilities * ~np.isnan(Y_test), np.nan_to_num(Y_test)]).sum(axis=1)
            sums += np.array([both.sum(axis=1), both[:, rare].sum(axis=1)])
            losses.append(metrics.label_log_loss(Y_test, probabilities, "micro"))
        yield name, *(f"{expected / true:.2f}" for expected, true in sums), f"{np.mean(losses):.5f}"


def hierarchies():
    """Pooled over the labels, as C-HMCNN's paper has it (Giunchiglia and Lukasiewicz, 2020)."""
    yield "data", "`pr_auc`", "C-HMCNN, as published", "`fit`"
    for name, published in ("cellcycle_FUN", 0.255), ("cellcycle_GO", 0.413), ("Diatoms", 0.758):
        pattern = f"{name}/{name}" + (".{}.arff" if "_" in name else "_{}.arff.xz")
        train = fastmll.read_dataset(get_public_path(pattern.format("train")))
        parts = ["test", "valid"][: 1 + ("_" in name)]
        with warnings.catch_warnings(action="ignore"):
            test, *more = (
                fastmll.read_dataset(get_public_path(pattern.format(p)), like=train) for p in parts
            )
        X, Y = (
            np.vstack(tables) for tables in zip(*((d.X, d.Y) for d in (train, *more)), strict=True)
        )
        is_evaluated, runs = ~np.isin(train.label_names, GO_ROOTS), []
        for seed in range(3):
            start = time.perf_counter()
            model = fastmll.MultiLabelClassifier(hierarchy=train.hierarchy, random_state=seed).fit(
                X, Y
            )
            seconds, scores = time.perf_counter() - start, model.predict_proba(test.X)
            runs.append(
                [metrics.pr_auc(test.Y[:, is_evaluated], scores[:, is_evaluated], "micro"), seconds]
            )
        area, seconds = np.mean(runs, axis=0)
        yield name, f"{area:.4f}", published, f"{seconds:.1f} s"


def letter():
    yield "letter", "accuracy", "log loss", "`fit`"
    letters = fastmll.read_dataset(get_public_path("letter/letter-recognition.data"), "Letter")
    X, Y = letters.X.astype(np.float32), letters.Y
    y = Y.argmax(axis=1)
    split = X[:16_000], y[:16_000], X[16_000:], y[16_000:]
    results = {"`SoftmaxClassifier`": mean_of_seeds(fastmll.SoftmaxClassifier, *split)}
    X, y, X_test, y_test = standardize_features(*split)
    for name in "MLP", "forest", "extra trees":
        score, seconds = time_fit(PEERS[name](X, y), X, y if name == "MLP" else Y[:16_000])
        results[name] = metrics.evaluate_distributions(y_test, score(X_test)) | {"seconds": seconds}
    for name, result in results.items():
        yield (
            name,
            f"{result['accuracy']:.4f}",
            f"{result['log_loss']:.4f}",
            f"{result['seconds']:.1f} s",
        )


def distributions():
    trees = "forest", "extra trees"
    yield "KL divergence", "`SoftmaxClassifier`", *trees, "mean target"
    for name in "Yeast_alpha", "SBU_3DFE", "Movie":
        X, Y = map(
            loadmat(get_public_path(f"distributions/{name}.mat")).get, ["features", "labels"]
        )
        peers = *(PEERS[peer](X, Y) for peer in trees), DummyRegressor()
        folds = KFold(10, shuffle=True, random_state=0)
        results = (
            fastmll.cross_validate(model, X, Y, folds)
            for model in (fastmll.SoftmaxClassifier(), *peers)
        )
        yield name, *(f"{result.mean['kl_divergence']:.5f}" for result in results)
