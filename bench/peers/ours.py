import fastmll


def build_model(job):
    shared = {"hidden_layer_sizes": job.hidden, "max_iter": job.epochs, "random_state": 0}
    if job.loss != "softmax":
        shared["loss"] = job.loss
    if job.per_sample:  # with its scaling and its threshold, which the peers are spared
        return fastmll.BPMLLClassifier(**shared)
    shared |= {"batch_size": job.batch, "learning_rate_init": job.rate, "scale": None}
    shared |= {
        "early_stopping": False,
        "n_members": 1,
        "n_sampled_labels": None,
        "average_weights": False,
        "dropout": job.dropout,
        "weight_decay": job.decay,
    }
    if job.loss == "softmax":
        return fastmll.SoftmaxClassifier(**shared)
    return fastmll.MultiLabelClassifier(threshold="natural", **shared)


def fit(X, Y, job):
    fitted = build_model(job).fit(X, Y)
    return getattr(fitted, "predict_proba", fitted.decision_function)
