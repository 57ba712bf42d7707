"""Models for data frames with categories and missing values.

Each `fit_*` function takes a frame, a dense Y and a seed, and returns a function from a frame to
probabilities. The caller converts dates to numbers.
"""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer

from fastmll.parallel import count_usable_cores

CORES = count_usable_cores()
XGBOOST_MODELS = 5
TABM_STOPPING_EPOCHS = 16


def fit_xgboost(X, Y, seed, n_concurrent=CORES):
    """Each model stops early on its own fold. `n_concurrent` of them share the cores."""
    from xgboost import XGBClassifier

    folds = np.random.default_rng(seed).permutation(len(X)) % XGBOOST_MODELS

    def fit_fold(fold):
        model = XGBClassifier(
            n_estimators=2000,
            learning_rate=0.1,
            max_depth=5,
            subsample=0.8,
            early_stopping_rounds=20,
            enable_categorical=True,
            n_jobs=CORES // n_concurrent,
            random_state=seed,
        )
        validation = X[folds == fold], Y[folds == fold]
        return model.fit(X[folds != fold], Y[folds != fold], eval_set=[validation], verbose=False)

    with ThreadPoolExecutor(n_concurrent) as pool:
        models = list(pool.map(fit_fold, range(XGBOOST_MODELS)))
    return lambda X: np.mean([model.predict_proba(X) for model in models], axis=0)


def fit_histogram_boosting(X, Y, seed):
    model = MultiOutputClassifier(HistGradientBoostingClassifier(random_state=seed)).fit(X, Y)
    return lambda X: np.column_stack([p[:, 1] for p in model.predict_proba(X)])


def fill_categories(X):
    columns = X.select_dtypes("category").columns
    return X.assign(**{name: X[name].astype(object).fillna("").astype(str) for name in columns})


def fit_catboost(X, Y, seed):
    from catboost import CatBoostClassifier

    model = CatBoostClassifier(
        loss_function="MultiLogloss",
        cat_features=list(X.select_dtypes("category")),
        allow_writing_files=False,
        random_seed=seed,
        verbose=0,
    ).fit(fill_categories(X), Y)
    return lambda X: model.predict_proba(fill_categories(X))


def fit_tabm(X, Y, seed):
    """With piecewise-linear embeddings, and 16 members of 256 units instead of 32 of 512."""
    import torch
    from rtdl_num_embeddings import PiecewiseLinearEmbeddings, compute_bins
    from tabm import TabM

    torch.manual_seed(seed)
    numeric, categorical = (list(X.select_dtypes(dtype)) for dtype in ("number", "category"))
    scaler = make_pipeline(
        SimpleImputer(strategy="median", add_indicator=True),
        QuantileTransformer(output_distribution="normal", random_state=seed),
    ).fit(X[numeric])

    def encode_frame(X):
        codes = np.column_stack([X[name].cat.codes + 1 for name in categorical])
        return torch.tensor(scaler.transform(X[numeric])).float(), torch.tensor(codes).long()

    numbers, codes = encode_frame(X)
    targets = torch.tensor(Y).float()
    train, validation = torch.randperm(len(X)).split(len(X) - len(X) // 5)
    embeddings = PiecewiseLinearEmbeddings(compute_bins(numbers), 16, activation=False, version="B")
    model = TabM.make(
        n_num_features=numbers.shape[1],
        cat_cardinalities=[len(X[name].cat.categories) + 1 for name in categorical],
        d_out=Y.shape[1],
        num_embeddings=embeddings,
        k=16,
        d_block=256,
    )

    @torch.no_grad
    def predict(numbers, codes):
        batches = zip(numbers.split(1024), codes.split(1024), strict=True)
        return torch.cat([model.eval()(*batch).sigmoid().mean(1) for batch in batches])

    optimizer = torch.optim.AdamW(model.parameters(), 2e-3, weight_decay=3e-4)
    losses = []
    while not losses or len(losses) - 1 - np.argmin(losses) < TABM_STOPPING_EPOCHS:
        for rows in train[torch.randperm(len(train))].split(256):
            optimizer.zero_grad()
            logits = model.train()(numbers[rows], codes[rows])
            torch.nn.BCEWithLogitsLoss()(logits, targets[rows, None].expand_as(logits)).backward()
            optimizer.step()
        probabilities = predict(numbers[validation], codes[validation]).clamp(0, 1)
        losses.append(torch.nn.BCELoss()(probabilities, targets[validation]).item())
        if losses[-1] == min(losses):
            best_state = deepcopy(model.state_dict())
    model.load_state_dict(best_state)
    return lambda X: predict(*encode_frame(X)).numpy()
