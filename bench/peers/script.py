"""What a user would write in place of our commands: script.py COMMAND DATA MODEL."""

import json
import pickle
import sys
from pathlib import Path

import pandas as pd

command, data, model_file = sys.argv[1], *map(Path, sys.argv[2:])
table = pd.read_csv(data, engine="pyarrow")
X, Y = table.filter(regex="^x").to_numpy("float32"), table.filter(regex="^y").to_numpy()
result = {
    "rows": len(X),
    "labels a row": Y.sum(axis=1).mean(),
    "missing_values": int(pd.isna(X).sum()),
}

if command in ("train", "cv"):
    from sklearn.model_selection import cross_val_predict
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = make_pipeline(StandardScaler(), MLPClassifier(max_iter=10, learning_rate_init=0.005))
    if command == "train":
        model_file.write_bytes(pickle.dumps(model.fit(X, Y)))
    else:
        jobs = -1 if len(X) > 5000 else 1  # for fewer rows, starting processes does not pay
        scores = cross_val_predict(model, X, Y, method="predict_proba", n_jobs=jobs)
elif command != "inspect":
    scores = pickle.loads(model_file.read_bytes()).predict_proba(X)

if command in ("evaluate", "cv"):
    from sklearn import metrics

    result["hamming_loss"] = metrics.hamming_loss(Y, scores > 0.5)
    result["micro_f1"] = metrics.f1_score(Y, scores > 0.5, average="micro")
    result["ranking_loss"] = metrics.label_ranking_loss(Y, scores)
print(pd.DataFrame(scores).to_csv().rstrip() if command == "predict" else json.dumps(result))
