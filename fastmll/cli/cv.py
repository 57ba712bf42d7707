"""`fastmll cv`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from . import data_options, options
from .models import build_estimator
from .output import make_progress_bar, print_json, print_table


@click.command(cls=options.Command)
@data_options.data_argument
@click.option("--folds", type=click.IntRange(2), default=10, show_default=True)
@click.option(
    "-o",
    "--predictions",
    type=options.PredictionsPath(),
    help="Write the out-of-fold predictions to this .csv or .json file.",
)
@options.top
@options.cafa
@options.estimator_options
@options.make_plot_option("the per-label out-of-fold metrics")
@options.reliability
@options.as_json
@data_options.reader_options
def cv(
    data: Path,
    folds: int,
    predictions: Path | None,
    top: int | None,
    cafa: bool,
    model_name: str,
    parameters: tuple[str, ...],
    label_descriptions: Path | None,
    text_encoder: str | None,
    seed: int,
    jobs: int | None,
    plot: Path | None,
    reliability: Path | None,
    as_json: bool,
    **reader_kwargs: Any,
) -> None:
    """Cross-validate a model on stratified folds."""
    import numpy as np

    from ..data.matrices import make_slices, to_csr
    from ..data.targets import binarize_labels, select_top_classes
    from ..data.task import Task
    from ..estimators.label_descriptions import normalize_descriptions
    from ..evaluation.cross_validation import RETAINED_TOP_K, cross_validate
    from ..metrics.accumulators import ReliabilityAccumulator
    from ..metrics.functions import accumulate_metrics
    from ..metrics.report import build_label_report
    from ..stages.top_k import find_top_k
    from .prediction_writers import PredictionBatch, get_key_columns, write_predictions

    estimator = build_estimator(
        model_name,
        parameters,
        label_descriptions=label_descriptions,
        text_encoder=text_encoder,
        random_state=seed,
        n_jobs=jobs,
    )
    if (reliability or cafa) and not hasattr(estimator, "predict_proba"):
        raise click.UsageError("--reliability and --cafa require a probabilistic model")
    dataset = data_options.load_training_data(data, estimator, reader_kwargs)
    with make_progress_bar(folds, "folds") as progress:
        on_fold = partial(progress.update, 1)
        result = cross_validate(
            estimator, dataset, cv=folds, random_state=seed, n_jobs=jobs, on_fold=on_fold
        )
    has_sparse_scores = not isinstance(result.scores, np.ndarray)
    scores_per_row = RETAINED_TOP_K if has_sparse_scores else len(dataset.label_names)
    key_columns = get_key_columns(dataset)
    key_columns["cv_fold" if "fold" in key_columns else "fold"] = (result.fold_of + 1).tolist()
    if top or has_sparse_scores:
        top = min(top or scores_per_row, scores_per_row)

    def unpack_scores(rows: Any) -> tuple[Any, Any]:
        """Return the rows' scores, and their columns if they are only the top ones."""
        scores = result.scores[rows]
        if not has_sparse_scores:
            return scores, None
        return scores.data.reshape(-1, RETAINED_TOP_K), scores.indices.reshape(-1, RETAINED_TOP_K)

    def build_batch(rows: slice) -> PredictionBatch:
        scores, top_indices = unpack_scores(rows)
        if top:
            order = find_top_k(scores, top)
            scores = np.take_along_axis(scores, order, 1)
            top_indices = np.take_along_axis(top_indices, order, 1) if has_sparse_scores else order
        batch_keys = {name: values[rows] for name, values in key_columns.items()}
        return PredictionBatch(batch_keys, to_csr(result.predicted[rows]), scores, top_indices)

    task = Task.from_label_count(len(dataset.label_names), dataset.label_names)
    if estimator.label_descriptions is not None:
        task = task.with_descriptions(normalize_descriptions(estimator.label_descriptions))
    if predictions:
        batches = map(build_batch, make_slices(dataset.X.shape[0], scores_per_row))
        write_predictions(predictions, task, batches, "cafa" if cafa else None)
    weights = dataset.sample_weight
    scored_rows = np.arange(len(result.fold_of)) if weights is None else np.flatnonzero(weights)
    if plot:
        from ..plots import plot_labels

        binarize = select_top_classes if estimator._get_link().exclusive else binarize_labels
        labels, predicted = binarize(result.targets[scored_rows]), result.predicted[scored_rows]
        report = build_label_report(
            accumulate_metrics(labels, None, predicted).label_counts, task.names
        )
        plot_labels(plot, report, dict(zip(task.names, task.display_names, strict=True)))
    if reliability:
        from ..plots import plot_reliability

        scores, columns = unpack_scores(scored_rows)
        reliability_bins = ReliabilityAccumulator()
        reliability_bins.add(result.targets[scored_rows], scores, columns)
        plot_reliability(reliability, reliability_bins)
    if as_json:
        print_json({"mean": result.mean, "std": result.std, "folds": result.folds})
    else:
        table_rows = zip(result.mean, result.mean.values(), result.std.values(), strict=True)
        print_table([f"{folds} folds", "mean", "std"], table_rows)
