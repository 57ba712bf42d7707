"""The peers of the accuracy tables. Each one's `predict` or `predict_proba` gives scores."""

import numpy as np
from catboost import CatBoostClassifier
from scipy import sparse
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import euclidean_distances, make_scorer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler
from xgboost import XGBClassifier

from fastmll import metrics
from fastmll.data.matrices import to_dense

# On 0/1 targets, regression trees split as Gini does. The usual 100 trees leave many scores tied.
TREES = {"n_estimators": 300, "max_features": "sqrt", "n_jobs": -1, "random_state": 0}
SEARCH_ROWS = 2000


def make_forest(kind):
    """Dense rows give the same trees, up to twice as fast."""
    return make_pipeline(FunctionTransformer(to_dense), kind(**TREES))


def catboost(X, Y):
    """At its defaults, one fit of bibtex would take two hours."""
    for_words = {"depth": 4, "iterations": 500, "learning_rate": 0.15} if sparse.issparse(X) else {}
    return CatBoostClassifier(
        loss_function="MultiLogloss",
        rsm=min(1, 100 / X.shape[1]),
        border_count=32,
        allow_const_label=True,
        allow_writing_files=False,
        verbose=0,
        **for_words,
    )


def kernel_ridge(X, Y):
    """It has no useful defaults, so its width and ridge are cross-validated."""
    rows = np.random.default_rng(0).permutation(X.shape[0])[:SEARCH_ROWS]
    scale = Normalizer() if sparse.issparse(X) else "passthrough"
    sample = scale.fit_transform(X[rows]) if sparse.issparse(X) else X[rows]
    spread = float(euclidean_distances(sample, squared=True).mean())
    ridge = TransformedTargetRegressor(
        KernelRidge(kernel="rbf"), transformer=StandardScaler(with_std=False), check_inverse=False
    )
    grid = {
        "regressor__gamma": [factor / spread for factor in (0.25, 0.5, 1, 2, 4)],
        "regressor__alpha": [0.03, 0.1, 0.3, 1, 3],
    }
    scoring = make_scorer(metrics.ranking_loss, greater_is_better=False)
    folds = KFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(ridge, grid, scoring=scoring, cv=folds, refit=False)
    return make_pipeline(scale, ridge.set_params(**search.fit(sample, Y[rows]).best_params_))


# Each makes an unfitted model for the training rows.
PEERS = {
    "MLP": lambda X, Y: MLPClassifier(random_state=0),
    "logistic": lambda X, Y: OneVsRestClassifier(LogisticRegression()),
    "forest": lambda X, Y: make_forest(RandomForestRegressor),
    "extra trees": lambda X, Y: make_forest(ExtraTreesRegressor),
    "kernel ridge": kernel_ridge,
    "XGBoost": lambda X, Y: XGBClassifier(),
    "CatBoost": catboost,
}
