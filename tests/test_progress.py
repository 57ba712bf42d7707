"""The progress bar, `verbose` and scikit-learn's callbacks."""

import io
import os
import re
import subprocess
import sys
import threading
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.callback import FitCallback, ProgressBar, ScoringMonitor
from sklearn.model_selection import GridSearchCV

import fastmll

from .helpers import make_corpus, make_multilabel_data

X, Y = make_multilabel_data(300)
TEXTS, TAGS = make_corpus(300)
CASES = {
    "ensemble": (fastmll.MultiLabelClassifier(n_members=3, max_iter=6, random_state=0), X, Y),
    "per-sample": (fastmll.BPMLLClassifier(max_iter=6, random_state=0), X, Y),
    "text": (fastmll.MultiLabelClassifier(max_iter=6, random_state=0), TEXTS, TAGS),
}


class EpochRecorder(FitCallback):
    """Counts each task's epochs, and stops it after `max_epochs`."""

    def __init__(self, max_epochs=np.inf):
        self.max_epochs = max_epochs
        self.epoch_counts = Counter()

    def on_fit_task_end(self, estimator, context):
        if context.task_name != "epoch":
            return False
        self.epoch_counts[context.parent.task_name] += 1
        return context.task_id + 1 >= self.max_epochs


@pytest.mark.parametrize("case", CASES)
def test_observers_do_not_change_the_model(case, capsys):
    model, features, targets = CASES[case]
    expected = clone(model).fit(features, targets).decision_function(features)
    assert not capsys.readouterr().err
    observed = clone(model).set_params(verbose=True).set_callbacks(recorder := EpochRecorder())
    assert_array_equal(observed.fit(features, targets).decision_function(features), expected)
    lines = capsys.readouterr().err.splitlines()
    final_counts = {name: n for name, n in recorder.epoch_counts.items() if "fold" not in name}
    assert Counter(line.partition(", epoch")[0] for line in lines) == final_counts
    assert list(final_counts.values()) == [len(member.losses) for member in observed.members_]
    assert f"epoch 1: loss {observed.loss_curve_[0]:.5f}" in "".join(lines)


@pytest.mark.parametrize("case", CASES)
def test_stopping_after_two_epochs_equals_max_iter_of_two(case):
    model, features, targets = CASES[case]
    stopped = clone(model).set_callbacks(recorder := EpochRecorder(2)).fit(features, targets)
    assert set(recorder.epoch_counts.values()) == {2}
    expected = clone(model).set_params(max_iter=2).fit(features, targets)
    assert_array_equal(stopped.decision_function(features), expected.decision_function(features))
    assert_array_equal(stopped.predict(features), expected.predict(features))


def test_a_stopped_ensemble_skips_its_final_epochs():
    features, targets = make_multilabel_data(260, labels=70)
    model = fastmll.MultiLabelClassifier(n_members=2).set_callbacks(EpochRecorder(3))
    assert model.fit(features, targets).recipe_.final_epoch_fraction > 0
    assert [len(member.losses) for member in model.members_] == [3, 3]


@pytest.mark.parametrize("case", ["per-sample", "text"])
def test_fitted_estimator_has_the_weights_of_its_epoch(case):
    snapshots = []

    class SnapshotRecorder(FitCallback):
        def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
            if context.task_name == "epoch" and "fold" not in context.parent.task_name:
                snapshots.append(fitted_estimator)

    model, features, targets = CASES[case]
    clone(model).set_callbacks(SnapshotRecorder()).fit(features, targets)
    n_epochs = 3 if case == "text" else 6  # which the data decides, within max_iter
    assert [snapshot.n_iter_ for snapshot in snapshots] == list(range(1, n_epochs + 1))
    expected = clone(model).set_params(max_iter=2).fit(features, targets)
    assert abs(snapshots[1].coefs_[0] - expected.coefs_[0]).max() < 1e-4
    assert snapshots[1].evaluate(features, targets)["micro_f1"] > 0.5


def test_partial_fit_reports_one_epoch_for_each_member(capsys):
    model = fastmll.MultiLabelClassifier(n_members=2, verbose=True)
    model.set_callbacks(recorder := EpochRecorder()).partial_fit(X, Y).partial_fit(X, Y)
    assert recorder.epoch_counts == {"network 1/2": 2, "network 2/2": 2}
    assert "network 2/2, epoch 2: loss" in capsys.readouterr().err


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("task_names", [{"epoch"}, {"thresholds"}, {"fit", "partial_fit"}])
def test_an_error_in_a_callback_leaves_the_model_and_tears_down(method, task_names):
    events = []

    class FailingCallback(FitCallback):
        def on_fit_task_end(self, estimator, context):
            if context.task_name in task_names:
                raise RuntimeError("callback failed")

        def teardown(self, estimator, context):
            events.append("teardown")

    model = clone(CASES["ensemble"][0]).fit(X, Y)
    expected = model.decision_function(X)
    n_threads = threading.active_count()
    with pytest.raises(RuntimeError, match="callback failed"):
        getattr(model.set_callbacks(FailingCallback()), method)(X[:100], Y[:100])
    assert_array_equal(model.decision_function(X), expected)
    assert (events, threading.active_count()) == (["teardown"], n_threads)


def test_scoring_monitor_scores_the_validation_set_after_each_epoch():
    with config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val=fastmll.metrics.scorer("ranking_loss"))
        model = fastmll.MultiLabelClassifier(
            n_members=1, max_iter=4, stopping_metric="ranking_loss", random_state=0
        )
        model.set_callbacks(monitor).fit(X[:200], Y[:200], X_val=X[200:], y_val=Y[200:])
    scores = [row["score"] for row in monitor.get_logs().val_scores if row["task_name"] == "epoch"]
    assert_allclose(np.negative(scores), model.validation_curve_, atol=1e-6)


def test_a_search_propagates_its_progress_bar(capsys):
    search = GridSearchCV(fastmll.BPMLLClassifier(max_iter=2), {}, cv=2)
    search.set_callbacks(ProgressBar(max_propagation_depth=None)).fit(X, Y)
    assert "BPMLLClassifier - network" in capsys.readouterr().out


def test_fit_works_with_any_standard_error(monkeypatch):
    (closed := io.StringIO()).close()
    for stream in None, closed, SimpleNamespace(write=len):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stream)
            model = fastmll.BPMLLClassifier(max_iter=2).fit(X, Y)
        assert model.n_iter_ == 2


def run_on_terminal(code):
    """Return what the code writes to its standard error, which is a terminal, and its output."""
    controller, terminal = os.openpty()
    prelude = """
import time, fastmll, fastmll.training.progress as progress
from sklearn.callback import FitCallback
class Slow(FitCallback):
    def on_fit_task_end(self, estimator, context):
        time.sleep(0.1 * (context.task_name == "epoch"))
texts, tags = ["rye bread", "green tea"] * 20, [["bake"], ["drink"]] * 20
model = fastmll.MultiLabelClassifier(max_iter=3)
"""
    with subprocess.Popen(
        [sys.executable, "-c", prelude + code],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        text=True,
    ) as process:
        os.close(terminal)
        chunks = []
        with pytest.raises(OSError, match="Input/output"):  # noqa: PT012, once the process has ended
            while True:
                chunks.append(os.read(controller, 1 << 16))
        output = process.stdout.read()
    os.close(controller)
    assert process.returncode == 0, b"".join(chunks)
    return re.sub(r"fastmll: compiling.*\n", "", b"".join(chunks).decode()), output


@pytest.mark.skipif(sys.platform != "linux", reason="needs a Linux pseudo-terminal")
def test_only_a_long_top_level_fit_shows_a_bar_on_a_terminal():
    terminal_text, output = run_on_terminal("""
import sys
model.set_callbacks(Slow())
progress.BAR_DELAY_SECONDS = 600
model.fit(texts, tags)
progress.BAR_DELAY_SECONDS = 0
fastmll.cross_validate(model, texts, tags, cv=2, n_jobs=1)
print("BOUNDARY", file=sys.stderr)
print(model.fit(texts, tags).predict_tags(["tea"]))
""")
    before, _, after = terminal_text.partition("BOUNDARY")
    assert before == ""
    assert re.search(r"\ds.*sparse_linear, epoch \d: loss", after)
    assert output == "[['drink']]\n"
