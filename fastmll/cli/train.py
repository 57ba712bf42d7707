"""`fastmll train`."""

import contextlib
import time
from functools import partial
from pathlib import Path
from typing import Any

import click

from . import data_options, engine_options, options
from .models import build_estimator
from .output import print_json, print_status, print_table


@click.command(cls=options.Command)
@data_options.data_argument
@click.option(
    "-o", "--output", type=options.OutputPath(), required=True, help="The output model file."
)
@click.option(
    "--validation", type=options.DataPath(), help="Labelled data for early stopping and thresholds."
)
@click.option("--validation-labels", metavar="FILE", help="A separate label file for --validation.")
@options.estimator_options
@options.make_plot_option("the learning curves")
@options.as_json
@engine_options.memory_limit
@engine_options.scheduler
@engine_options.add_option(
    "--checkpoints",
    type=click.Path(file_okay=False, path_type=Path),
    help="Train in partitions, with the checkpoints and temporary files in this directory.  "
    "[default: OUTPUT.checkpoints]",
)
@data_options.reader_options
def train(
    data: Path,
    output: Path,
    validation: Path | None,
    validation_labels: str | None,
    model_name: str,
    parameters: tuple[str, ...],
    label_descriptions: Path | None,
    text_encoder: str | None,
    seed: int,
    jobs: int | None,
    plot: Path | None,
    as_json: bool,
    memory_limit: float | None,
    scheduler: str | None,
    checkpoints: Path | None,
    **reader_kwargs: Any,
) -> None:
    """Train and save a model."""
    from ..parallel import limit_threads, resolve_n_jobs
    from ..training.checkpoints import CheckpointDirectory
    from ..training.progress import show_progress

    def load_validation_set(schema: Any) -> Any:
        if not validation:
            return None
        overrides = {"labels": validation_labels, "ignore": (), "text": (), "features": ()}
        overrides |= dict.fromkeys(["format", "tags", "ids", "groups", "footer", "sheet"])
        dataset = data_options.load_dataset(validation, reader_kwargs | overrides, schema)
        return data_options.require_labels(dataset, validation, "--validation-labels")

    def fit_in_memory() -> tuple[int, float]:
        dataset = data_options.load_training_data(data, estimator, reader_kwargs)
        validation_set, start_time = load_validation_set(dataset.schema), time.perf_counter()
        estimator.fit(dataset, X_val=validation_set)
        return dataset.X.shape[0], time.perf_counter() - start_time

    def fit_in_partitions(engine: Any) -> tuple[int, float]:
        from ..partitioned.files import open_source, survey_training_files
        from ..partitioned.loading import fit_partitions
        from ..partitioned.source import Block

        if checkpoints:
            checkpoints.mkdir(parents=True, exist_ok=True)
        with data_options.ignore_unused_columns(), limit_threads(resolve_n_jobs(jobs)):
            survey = survey_training_files(engine, data, reader_options)
        schema, n_rows = survey.options.like, survey.partitions[-1].rows.stop
        data_options.print_schema(data, schema, n_rows, survey.label_counts, survey.unused_columns)
        print_status(f"training in {len(survey.partitions):,} partitions")
        validation_set, start_time = load_validation_set(schema), time.perf_counter()
        block = Block(validation_set) if validation_set else None
        source = partial(open_source, engine, survey)
        fit_partitions(estimator, engine, source, block, checkpoint_files)
        return n_rows, time.perf_counter() - start_time

    directory = checkpoints or output.with_name(f"{output.name}.checkpoints")
    checkpoint_files = CheckpointDirectory(
        directory, lambda path: print_status(f"resuming from {path}")
    )
    with show_progress(f"reading {data}"):
        estimator = build_estimator(
            model_name,
            parameters,
            label_descriptions=label_descriptions,
            text_encoder=text_encoder,
            random_state=seed,
            n_jobs=jobs,
        )
        reader_options = data_options.build_options(
            data_options.add_task_options(reader_kwargs, estimator), None
        )
        is_iterative = hasattr(estimator, "partial_fit")
        with engine_options.open_engine(
            *(data, reader_options, memory_limit, scheduler),
            directory=checkpoints
            or (output.parent if output.is_file() or not output.exists() else Path()),
            unsupported_reason=None if is_iterative else "least squares needs all rows",
            is_required=bool(checkpoints),
        ) as engine:
            n_rows, seconds = fit_in_partitions(engine) if engine else fit_in_memory()
        estimator.set_params(n_jobs=None).save(output)
        checkpoint_files.remove_files()
        if engine and not checkpoints:
            with contextlib.suppress(OSError):  # it is absent, or has another fit's files
                directory.rmdir()
    if plot:
        from ..plots import plot_learning

        plot_learning(plot, estimator)
    summary = {
        "model": type(estimator).__name__,
        "file": str(output),
        "rows": n_rows,
        "features": estimator.schema_.n_features,
        "labels": estimator.model_.n_labels,
        "members": sum(scorer.n_members for scorer in estimator.model_.scorers.values()),
        "epochs": max(len(member.losses) for member in estimator.members_),
        "seconds": seconds,
    }
    print_json(summary) if as_json else print_table(None, summary.items())
