"""`fastmll predict`, which avoids the 1 s import of scikit-learn."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from . import data_options, engine_options, options
from .models import load_inference_model

MAX_OUTPUT_LABELS = 1000  # for a text model with more labels, --top defaults to DEFAULT_TOP_K
DEFAULT_TOP_K = 10


@click.command(cls=options.Command)
@click.argument("model", type=options.INPUT_PATH)
@data_options.streamed_data_argument
@click.option(
    "-o",
    "--output",
    type=options.PredictionsPath(),
    help="A .csv, .tsv, .json or .jsonl file.  [default: standard output]",
)
@options.top
@options.cafa
@options.as_json
@options.as_lines
@options.jobs
@engine_options.scheduler
@data_options.reader_options
def predict(
    model: Path,
    data: Path,
    output: Path | None,
    top: int | None,
    cafa: bool,
    as_json: bool,
    as_lines: bool,
    jobs: int | None,
    scheduler: str | None,
    **reader_kwargs: Any,
) -> None:
    """Write each row's ID, predicted labels and scores. DATA defaults to standard input."""
    from .prediction_writers import write_predictions

    fitted_model = load_inference_model(model)
    if cafa and not fitted_model.link.has_probabilities:
        raise click.UsageError("--cafa requires a probabilistic model")
    schema = fitted_model.signature.schema
    if not (top or cafa) and schema.text and fitted_model.n_labels > MAX_OUTPUT_LABELS:
        top = DEFAULT_TOP_K
    top = top and min(top, fitted_model.n_labels)

    predict_dataset = partial(_predict_dataset, fitted_model, top, jobs)

    def predict_stream() -> Iterator[Any]:
        row_offset = 0
        for dataset in data_options.stream_datasets(data, reader_kwargs, schema):
            yield from predict_dataset(dataset, row_offset)
            row_offset += dataset.X.shape[0]

    def predict_on_cluster() -> Iterator[Any]:
        from ..partitioned.scoring import map_datasets

        unlabelled = reader_kwargs | {"labels": None, "tags": None, "long_format": False}
        reader_options = replace(data_options.build_options(unlabelled, schema), labels=False)
        with engine_options.open_engine(data, reader_options, None, scheduler) as engine:
            for batches in map_datasets(engine, data, reader_options, predict_dataset):
                yield from batches

    output_format = "cafa" if cafa else "jsonl" if as_lines else "json" if as_json else None
    batches = predict_on_cluster() if scheduler else predict_stream()
    write_predictions(output, fitted_model.signature.task, batches, output_format)


def _predict_dataset(
    model: Any, top: int | None, jobs: int | None, dataset: Any, row_offset: int
) -> Iterator[Any]:
    from .prediction_writers import PredictionBatch, get_key_columns

    def predict_batch(batch: Any) -> tuple[slice, Any, Any, Any]:
        top_indices, scores = (
            batch.predict_top_k(top) if top else (None, batch.predict_probabilities())
        )
        return batch.row_slice, batch.predict_sparse(), scores, top_indices

    keys, features = (
        get_key_columns(dataset, row_offset),
        model.signature.encode_features(dataset.X),
    )
    top_k_only = bool(top and model.thresholds)
    for rows, *outputs in model.map_batches(predict_batch, features, jobs, top_k_only=top_k_only):
        yield PredictionBatch({name: keys[name][rows] for name in keys}, *outputs)
