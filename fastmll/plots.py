"""Plots. Requires the "plot" extra."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .io.atomic import open_atomic
from .io.text import replace_unprintable
from .lazy import describe_missing_extra

try:
    import matplotlib
    from matplotlib.figure import Figure
except ModuleNotFoundError as error:
    raise ImportError(describe_missing_extra("Plotting", "plot")) from error

MAX_BARS = 40
MAX_LABEL_CHARACTERS = 60
_STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextlib.contextmanager
def _open_figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE):
        figure = Figure((width, height), dpi=120, layout="constrained")
        yield figure
        with open_atomic(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower())


def plot_experiment(path: Path, curves: dict[str, Any]) -> None:
    titles = "global error (training rows)", "Hamming loss", "one-error", "ranking loss"
    with _open_figure(path, 10, 7) as figure:
        for column, (axes, title) in enumerate(
            zip(figure.subplots(2, 2).flat, titles, strict=True)
        ):
            for name, curve in curves.items():
                axes.plot(np.arange(1, len(curve) + 1), curve[:, column], label=name, linewidth=1)
            axes.set(xlabel="epoch", title=title)
        figure.axes[0].legend()
        figure.suptitle("BP-MLL on yeast, mean of 10 folds")


def plot_learning(path: Path, model: Any) -> None:
    members, restores_best = model.members_, model.recipe_.restore_best_weights
    with _open_figure(path, 10, 4) as figure:
        panels = figure.subplots(1, 2 if members[0].validation else 1, squeeze=False)[0]
        for index, member in enumerate(members):
            for axes, curve in zip(panels, (member.losses, member.validation), strict=False):
                epochs = np.arange(1, len(curve) + 1)
                selected_epoch = (restores_best and member.best_epoch) or len(curve)
                marks = epochs == selected_epoch
                axes.plot(epochs, curve, "o-", markevery=marks, label=f"member {index + 1}")
        metric = (model.recipe_.stopping_metric or "").replace("_", " ")
        titles = "training loss", f"validation {metric} (dot: selected epoch)"
        for axes, title in zip(panels, titles, strict=False):
            axes.set(
                xlabel="epoch", title=title if members[0].losses else "least squares has no epochs"
            )
        if 1 < len(members) <= 10:
            panels[0].legend()


def plot_labels(path: Path, report: dict[str, Any], display_names: dict[str, str]) -> None:
    """`report` has each label's metrics, by descending support."""
    labels = list(report)[:MAX_BARS]
    with _open_figure(path, 10, 1.5 + 0.25 * len(labels)) as figure:
        panels = figure.subplots(1, 4, sharey=True)
        for axes, name in zip(panels, ("support", "precision", "recall", "f1"), strict=True):
            axes.barh(
                range(len(labels)),
                [report[label][name] for label in labels],
                color="0.6" if name == "support" else "C0",
            )
            axes.set(
                title="F1" if name == "f1" else name,
                xlim=(0, None if name == "support" else 1),
            )
        names = (display_names.get(label, label)[:MAX_LABEL_CHARACTERS] for label in labels)
        panels[0].set_yticks(range(len(labels)), list(map(replace_unprintable, names)))
        panels[0].set_ylim(len(labels) - 0.4, -0.6)
        if len(labels) < len(report):
            figure.suptitle(f"The {len(labels)} most frequent of {len(report):,} labels")


def plot_explanations(path: Path, explanations: Sequence[Any], max_features: int) -> None:
    """Plot each feature's mean positive and mean negative contribution over the rows."""
    positive, negative = Counter[str](), Counter[str]()
    for explanation in explanations:
        magnitudes = abs(explanation.contributions).sum(axis=0)
        sums = explanation.contributions.sum(axis=0)
        for column in np.flatnonzero(magnitudes):
            name = explanation.feature_names[column]
            positive[name] += (magnitudes[column] + sums[column]) / 2
            negative[name] += (magnitudes[column] - sums[column]) / 2
    names = [name for name, _ in (positive + negative).most_common(min(max_features, MAX_BARS))]
    labels = [e._format_label(label) for e in explanations for label in e.labels]
    if not labels:
        raise ValueError("Cannot plot explanations: the input has no rows.")
    with _open_figure(path, 7, 1.6 + 0.28 * len(names)) as figure:
        axes = figure.subplots()
        positions = range(len(names))
        axes.barh(positions, [positive[name] / len(labels) for name in names], color="C0")
        axes.barh(positions, [-negative[name] / len(labels) for name in names], color="C1")
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_yticks(positions, [replace_unprintable(name[:40]) for name in names])
        axes.set_ylim(len(names) - 0.4, -0.6)
        baseline = np.concatenate([explanation.baseline for explanation in explanations]).mean()
        score = np.concatenate([explanation.scores for explanation in explanations]).mean()
        label_count = len(set(labels))
        subject = (
            replace_unprintable(labels[0][:MAX_LABEL_CHARACTERS])
            if label_count == 1
            else f"{label_count:,} labels"
        )
        axes.set_title(f"{subject}: from a baseline of {baseline:.2f} to {score:.2f}")
        suffix = f", mean of {len(labels):,} rows" * (len(labels) > 1)
        axes.set_xlabel(f"contribution to the score{suffix}")


def plot_reliability(path: Path, accumulator: Any) -> None:
    """Plot on linear and log axes, since most predicted probabilities are small."""
    counts, predicted, positives = accumulator.sums[:, accumulator.sums[0] > 0]
    predicted = predicted / counts
    observed = positives / counts
    # The 95% Wilson score interval.
    center = (positives + 2) / (counts + 4)
    half_width = 2 * np.sqrt(positives * (1 - observed) + 1) / (counts + 4)
    with _open_figure(path, 10, 5) as figure:
        for axes, scale in zip(figure.subplots(1, 2), ("linear", "log"), strict=True):
            low = 0 if scale == "linear" else max(1e-6, min(predicted.min(initial=1), 0.01) / 2)
            axes.plot([low, 1], [low, 1], color="0.6", linewidth=1, label="calibrated")
            axes.vlines(
                predicted,
                np.maximum(center - half_width, low),
                center + half_width,
                alpha=0.5,
                label="95% interval",
            )
            axes.plot(
                predicted,
                np.maximum(observed, low),
                "o",
                color="C0",
                clip_on=False,
                label="observed",
            )
            axes.set(xscale=scale, yscale=scale, xlim=(low, 1), ylim=(low, 1))
            for axis in axes.xaxis, axes.yaxis:  # the default log formatter requires mathtext
                axis.set_major_formatter("{x:g}")
            axes.set(xlabel="predicted probability", ylabel="observed fraction of positives")
        figure.axes[0].legend()
        scope = f" of each row's top {accumulator.top_k} labels" if accumulator.top_k else ""
        figure.suptitle(
            f"Reliability{scope}: {predicted @ counts:,.0f} positives expected, "
            f"{positives.sum():,.0f} observed"
        )
