"""`fastmll audit`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from . import data_options, options
from .models import build_estimator
from .output import make_progress_bar, print_json, print_table

DEFAULT_TABLE_ROWS = 20
MAX_TABLE_CHARACTERS = 60  # of a text


@click.command(cls=options.Command)
@data_options.data_argument
@click.option("--folds", type=click.IntRange(2), default=5, show_default=True)
@click.option(
    "-o",
    "--output",
    type=options.PredictionsPath(),
    help="Write the issues to this .csv, .tsv, .json or .jsonl file.",
)
@click.option(
    "--top",
    type=click.IntRange(1),
    metavar="K",
    help=f"Keep the top K issues.  [default: {DEFAULT_TABLE_ROWS} in a table, or else all]",
)
@options.estimator_options
@options.as_json
@data_options.reader_options
def audit(
    data: Path,
    folds: int,
    output: Path | None,
    top: int | None,
    model_name: str,
    parameters: tuple[str, ...],
    label_descriptions: Path | None,
    text_encoder: str | None,
    seed: int,
    jobs: int | None,
    as_json: bool,
    **reader_kwargs: Any,
) -> None:
    """List the labels that are most likely wrong or missing."""
    from ..evaluation import find_label_issues
    from .prediction_writers import get_key_columns, write_table

    estimator = build_estimator(
        model_name,
        parameters,
        label_descriptions=label_descriptions,
        text_encoder=text_encoder,
        random_state=seed,
        n_jobs=jobs,
    )
    if not hasattr(estimator, "predict_proba"):
        raise click.UsageError("audit requires a probabilistic model")
    dataset = data_options.load_training_data(data, estimator, reader_kwargs)
    with make_progress_bar(folds, "folds") as progress:
        on_fold = partial(progress.update, 1)
        issues = find_label_issues(
            estimator, dataset, cv=folds, random_state=seed, n_jobs=jobs, on_fold=on_fold
        )
    issue_count = len(issues)
    issues = issues[: top or (None if output or as_json else DEFAULT_TABLE_ROWS)]
    (keys,) = get_key_columns(dataset).values()
    is_missing = issues["given"] < issues["probability"]
    columns = {
        "row" if dataset.ids is None else "id": [keys[row] for row in issues["row"]],
        "label": issues["label"].tolist(),
        "issue": ["missing" if value else "wrong" for value in is_missing],
        "probability": [float(f"{value:.7g}") for value in issues["probability"]],
    }
    if text_columns := dataset.schema.text:
        cells = dataset.X[text_columns].iloc[issues["row"]].fillna("")
        columns["text"] = [" ".join(" ".join(row).split()) for row in cells.to_numpy()]
    if output:
        write_table(output, columns)
    elif as_json:
        rows = zip(*columns.values(), strict=True)
        print_json([dict(zip(columns, row, strict=True)) for row in rows])
    else:
        if text_columns:
            columns["text"] = [text[:MAX_TABLE_CHARACTERS] for text in columns["text"]]
        print_table(list(columns), zip(*columns.values(), strict=True))
        click.echo(f"\n{len(issues):,} of {issue_count:,} possible issues")
