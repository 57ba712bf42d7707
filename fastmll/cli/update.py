"""`fastmll update`."""

import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from . import data_options, options
from .output import print_json, print_table


@click.command(cls=options.Command)
@click.argument("model", type=options.INPUT_PATH)
@data_options.data_argument
@click.option(
    "-o", "--output", type=options.OutputPath(), help="Write the model here instead of to MODEL."
)
@options.jobs
@options.as_json
@data_options.reader_options
def update(
    model: Path,
    data: Path,
    output: Path | None,
    jobs: int | None,
    as_json: bool,
    **reader_kwargs: Any,
) -> None:
    """Train a model on more rows, adding their new labels, words and categories."""
    from ..estimators.loading import load_model

    for name in "hierarchy", "namespace", "min_count":
        if reader_kwargs.get(name):
            option = name.replace("_", "-")
            raise click.UsageError(f"--{option} applies only to train; MODEL has its own labels.")
    estimator = load_model(model)
    estimator._get_checkpoint()  # a serving file is rejected before the data is read
    if not hasattr(estimator, "partial_fit"):
        raise ValueError(f"{model} was fitted by least squares, and cannot be updated.")
    dataset, new_labels = _load_update_data(data, reader_kwargs, estimator)
    start_time, n_jobs = time.perf_counter(), estimator.n_jobs
    estimator.set_params(n_jobs=jobs).partial_fit(dataset)
    seconds = time.perf_counter() - start_time
    estimator.set_params(n_jobs=n_jobs).save(output or model)
    summary = {
        "file": str(output or model),
        "rows": dataset.X.shape[0],
        "labels": estimator.model_.n_labels,
        "new_labels": new_labels,
        "seconds": seconds,
    }
    if as_json:
        print_json(summary)
    else:
        print_table(None, (summary | {"new_labels": len(new_labels)}).items())


def _load_update_data(
    path: Path, reader_kwargs: dict[str, Any], estimator: Any
) -> tuple[Any, list[str]]:
    """Return the dataset and its new labels, which are added to the estimator."""
    # As text, the categorical columns stay unencoded, with any new categories.
    schema = estimator.schema_
    like = replace(schema, categories={}, text=[*schema.text, *schema.categories])
    reader_kwargs = data_options.add_task_options(reader_kwargs, estimator)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*tags that are not among the labels")
        dataset = data_options.require_labels(
            data_options.load_dataset(path, reader_kwargs, like), path
        )
    dataset = replace(dataset, schema=schema)
    data_options.print_reading_summary(path, dataset)
    if not (new_labels := list(dataset.unseen_tags)):
        return dataset, []
    task = estimator.model_.signature.task
    names = estimator.add_labels(task.find_missing_labels(new_labels)).schema_.label_names
    Y = dataset._align_targets(names)
    return replace(dataset, Y=Y, label_names=names, unseen_tags=[], unseen_Y=None), new_labels
