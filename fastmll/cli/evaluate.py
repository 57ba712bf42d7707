"""`fastmll evaluate`, which avoids the 1 s import of scikit-learn."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from . import data_options, engine_options, options
from .models import load_inference_model
from .output import print_json, print_table


@click.command(cls=options.Command)
@click.argument("model", type=options.INPUT_PATH)
@data_options.data_argument
@click.option("--per-label", is_flag=True, help="Also show metrics by label and by frequency.")
@options.make_plot_option("the per-label metrics")
@options.reliability
@options.as_json
@options.jobs
@engine_options.memory_limit
@engine_options.scheduler
@data_options.reader_options
def evaluate(
    model: Path,
    data: Path,
    per_label: bool,
    plot: Path | None,
    reliability: Path | None,
    as_json: bool,
    jobs: int | None,
    memory_limit: float | None,
    scheduler: str | None,
    **reader_kwargs: Any,
) -> None:
    """Compute a model's metrics on a labelled file."""
    from ..data.training_data import TrainingData
    from ..model.scoring import evaluate_rows, report_labels
    from ..parallel import limit_threads, resolve_n_jobs
    from ..training.progress import show_progress

    fitted_model = load_inference_model(model)
    task = replace(fitted_model.signature.task, allows_soft_targets=True)
    signature = replace(fitted_model.signature, task=task)
    if reliability and not fitted_model.link.has_probabilities:
        raise click.UsageError("--reliability requires a probabilistic model")
    reader_options = data_options.build_options(reader_kwargs, signature.schema)
    with (
        engine_options.open_engine(data, reader_options, memory_limit, scheduler) as engine,
        show_progress(f"evaluating {data}"),
        limit_threads(resolve_n_jobs(jobs)),
    ):
        if engine:
            from ..partitioned.scoring import evaluate_files

            arguments = fitted_model, signature, bool(reliability)
            evaluation, unseen_tags = evaluate_files(engine, data, reader_options, *arguments)
        else:
            dataset = data_options.load_dataset(data, reader_kwargs, signature.schema)
            rows = TrainingData.from_signature(
                signature, data_options.require_labels(dataset, data), None
            )
            evaluation = evaluate_rows(fitted_model, rows, None, bool(reliability))
            unseen_tags = dataset.unseen_tags
    metrics = evaluation.compute_metrics()
    if reliability:
        from ..plots import plot_reliability

        plot_reliability(reliability, evaluation.reliability)
    reports = {}
    if per_label or plot:
        reports = report_labels(fitted_model, evaluation.accumulator, unseen_tags)
    display_names = dict(zip(task.names, task.display_names, strict=True))
    if plot:
        from ..plots import plot_labels

        plot_labels(plot, reports["per_label"], display_names)
    if as_json:
        print_json(metrics | (reports if per_label else {}))
        return
    print_table(["metric", "value"], metrics.items())
    if per_label:
        fields = ["support", "precision", "recall", "f1"]
        click.echo()
        print_table(
            ["label", *fields],
            (
                (display_names.get(name, name), *(record[field] for field in fields))
                for name, record in reports["per_label"].items()
            ),
        )
        click.echo()
        print_table(
            ["training rows", "labels", *fields],
            ((band, *record.values()) for band, record in reports["by_frequency"].items()),
        )
