"""The default model against boosted trees and TabM, from the raw frames of business tables.

CatBoost and TabM take minutes, so their results are cached in build/tables.
"""

from functools import cache, partial

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, f1_score

import fastmll

from .cache import get_cached_result
from .data import get_public_path
from .peers import business_tables as peers
from .timing import measure_call

TABLES = "adult", "bank", "ai4i", "rules"
SEEDS = range(3)
SLOW_PEERS = {"CatBoost": peers.fit_catboost, "TabM": peers.fit_tabm}


@cache
def load_table(name):
    """Return X, Y, X_test and Y_test. A category has one code in both frames."""
    train, test = (
        pd.read_parquet(get_public_path(f"tables/{name}-{p}.parquet")) for p in ("train", "test")
    )
    frame = pd.concat([train, test], ignore_index=True)
    labels = frame.filter(like="label_")
    X = frame.drop(columns=labels.columns)
    X = X.astype(dict.fromkeys(train.select_dtypes("category"), "category"))
    Y, n_rows = labels.to_numpy(), len(train)
    return X[:n_rows], Y[:n_rows], X[n_rows:], Y[n_rows:]


def convert_for_peers(X):
    """They get the calendar features that fastmll derives. XGBoost rejects [ in a name."""
    for name in X.select_dtypes("datetime"):
        fields = {
            field: getattr(X[name].dt, field) for field in ("month", "day", "weekday", "hour")
        }
        X = X.assign(**{name: X[name].astype("int64") / 1e6}, **fields)
    return X.rename(columns=lambda name: name.split(" [")[0])


def fit_fastmll(X, Y, seed):
    return fastmll.MultiLabelClassifier(random_state=seed).fit(X, Y).predict_proba


def run_trial(fit, table, seed):
    """Return the macro `pr_auc`, and the elapsed and CPU seconds of `fit`."""
    X, Y, X_test, Y_test = table
    if fit is not fit_fastmll:
        X, X_test = convert_for_peers(X), convert_for_peers(X_test)
    predict, seconds = measure_call(fit, X, Y, seed)
    return [average_precision_score(Y_test, predict(X_test)), *seconds]


def run_slow_peer(model_name, name):
    return get_cached_result(
        f"tables/{model_name} {name}",
        lambda: run_trial(SLOW_PEERS[model_name], load_table(name), seed=0),
    )


@cache
def run_models(name):
    """Return each model's mean over the seeds. XGBoost gets its faster use of the cores."""
    table = load_table(name)
    fit_fastmll(*table[:2], 0)  # loads the kernels
    models = {
        "fastmll": fit_fastmll,
        "XGBoost × 5": peers.fit_xgboost,
        "sequential": partial(peers.fit_xgboost, n_concurrent=1),
        "histogram boosting": peers.fit_histogram_boosting,
    }
    trials = [[run_trial(fit, table, seed) for fit in models.values()] for seed in SEEDS]
    results = dict(zip(models, np.mean(trials, axis=0), strict=True))
    results["XGBoost × 5"] = min(
        results["XGBoost × 5"], results.pop("sequential"), key=lambda r: r[1]
    )
    return results


def table_accuracy():
    yield "macro `pr_auc`", *TABLES
    for model_name in run_models(TABLES[0]):
        yield model_name, *(f"{run_models(name)[model_name][0]:.3f}" for name in TABLES)
    for model_name in SLOW_PEERS:
        yield model_name, *(f"{run_slow_peer(model_name, name)[0]:.3f}" for name in TABLES)


def table_time():
    yield "`fit`", *TABLES
    results = list(map(run_models, TABLES))
    for model_name in results[0]:
        yield model_name, *(f"{result[model_name][1]:.2f} s" for result in results)
    ratios = (result["XGBoost × 5"][1] / result["fastmll"][1] for result in results)
    yield "speedup over XGBoost × 5", *(f"{ratio:.1f}×" for ratio in ratios)
    for model_name in SLOW_PEERS:
        yield model_name, *(f"{run_slow_peer(model_name, name)[2]:.0f} CPU s" for name in TABLES)


def table_robustness():
    yield "case", "fastmll", "histogram boosting"
    X, Y, X_test, Y_test = load_table("rules")
    models = (fastmll.MultiLabelClassifier(random_state=seed) for seed in SEEDS)
    ours = [model.fit(X[:1000], Y[:1000]).predict(X_test) for model in models]
    predict = peers.fit_histogram_boosting(convert_for_peers(X[:1000]), Y[:1000], 0)
    yield (
        "rules, 1,000 rows: micro-F1",
        *(
            f"{np.mean([f1_score(Y_test, labels, average='micro') for labels in predictions]):.3f}"
            for predictions in (ours, [predict(convert_for_peers(X_test)) > 0.5])
        ),
    )
    X, Y, X_test, Y_test = load_table("adult")
    noise = np.random.default_rng(0).standard_normal((len(X) + len(X_test), 200))
    noise = pd.DataFrame(noise).add_prefix("noise")
    table = X.join(noise), Y, X_test.join(noise), Y_test
    yield (
        "adult with 200 irrelevant columns: `pr_auc`",
        *(
            f"{np.mean([run_trial(fit, table, seed)[0] for seed in SEEDS]):.3f}"
            for fit in (fit_fastmll, peers.fit_histogram_boosting)
        ),
    )
