import numpy as np
import pytest

import fastmll
from fastmll import experiments, metrics


def test_bpmll_reproduces_published_yeast_metrics(yeast):
    runs = [
        experiments.run_setting(experiments.make_bpmll_settings(yeast)[0], yeast, seed, None).mean
        for seed in range(5)
    ]
    means = [np.mean([run[name] for run in runs]) for name in experiments.METRICS]
    assert np.less_equal(means, [0.209, 0.240, 0.174]).all(), means


def test_classic_perceptron_is_within_published_standard_deviation(yeast):
    setting = experiments.make_classic_settings(yeast)[0]
    runs = [experiments.run_setting(setting, yeast, seed, None).mean for seed in range(3)]
    for name, (mean, standard_deviation) in zip(
        experiments.METRICS, setting.published, strict=True
    ):
        assert np.mean([run[name] for run in runs]) == pytest.approx(mean, abs=standard_deviation)


@pytest.mark.parametrize(
    ("model", "max_loss"),
    [(fastmll.RBFClassifier(), 0.196), (fastmll.BPMLLClassifier(threshold="adaptive"), 0.201)],
)
def test_rbf_and_adaptive_threshold_reduce_hamming_loss(yeast, model, max_loss):
    assert fastmll.cross_validate(model, yeast).mean["hamming_loss"] <= max_loss


def test_default_model_has_lower_ranking_loss_than_bpmll(yeast):
    assert (
        fastmll.cross_validate(fastmll.MultiLabelClassifier(), yeast, cv=5).mean["ranking_loss"]
        < 0.162
    )


@pytest.mark.parametrize("name", ["emotions", "scene", "medical", "enron", "bibtex"])
def test_bpmll_outperforms_label_frequency_baseline(public_data, name):
    train = fastmll.read_dataset(public_data / name / f"{name}-train.arff")
    test = fastmll.read_dataset(public_data / name / f"{name}-test.arff", like=train)
    scores = fastmll.BPMLLClassifier(random_state=0).fit(train).decision_function(test)
    baseline_scores = np.tile(train.Y.mean(axis=0), (len(scores), 1))
    assert metrics.ranking_loss(test.Y, scores) < 0.7 * metrics.ranking_loss(
        test.Y, baseline_scores
    )
