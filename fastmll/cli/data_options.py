"""The options that describe a data file, and the loaders that apply them."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from .options import INPUT_PATH, DataPath, add_options, make_option
from .output import print_status

FORMATS = (
    *("csv", "jsonl", "json", "parquet", "excel", "fasttext", "annif", "text"),
    *("fasta", "arff", "svmlight", "numpy"),
)
SUMMARY_LABELS = 5
_add_main = make_option("Options")
_add_column = make_option("Column options")
_add_label = make_option("Label options")
_add_parsing = make_option("Parsing options")

data_argument = click.argument("data", type=DataPath())
streamed_data_argument = click.argument("data", type=DataPath(), default="-")
reader_options = add_options(
    _add_main(
        "--labels",
        metavar="SPEC",
        help="Label columns: names, a glob pattern such as 'Class*', a tag column, a count "
        "(negative for the last columns) or a Mulan XML file. Or a label file, joined by ID.",
    ),
    _add_main(
        "--text", metavar="COLUMNS", multiple=True, help="Free-text columns.  [default: text]"
    ),
    _add_column(
        "--features",
        metavar="COLUMNS",
        multiple=True,
        help="Feature columns.  [default: none beside text, or else all]",
    ),
    _add_column("--tags", metavar="COLUMNS", help="The columns of tags or classes."),
    _add_column("--ids", metavar="COLUMN", help="The row ID column."),
    _add_column("--groups", metavar="COLUMN", help="The group column. Groups never span folds."),
    _add_column("--ignore", metavar="COLUMNS", multiple=True, help="Columns to exclude."),
    _add_column("--categorical", metavar="COLUMNS", multiple=True, help="Categorical features."),
    _add_column(
        "--numeric", metavar="COLUMNS", multiple=True, help="Numeric features with ID-like names."
    ),
    _add_label("--hierarchy", type=INPUT_PATH, help="An OBO file or a parent-child table."),
    _add_label("--namespace", metavar="NAME", help="The OBO namespace, such as MF, BP or CC."),
    _add_label(
        "--min-count",
        type=click.IntRange(1),
        metavar="ROWS",
        help="Minimum positive rows per label.",
    ),
    _add_label(
        "--missing-labels",
        type=click.Choice(["negative", "unknown"]),
        help="The meaning of an empty label cell or -1.",
    ),
    _add_label(
        "--long-format/--no-long-format",
        default=None,
        help="Whether rows that repeat a sample with another tag are merged.",
    ),
    _add_parsing(
        "--format", type=click.Choice(FORMATS), metavar="NAME", help=f"One of {', '.join(FORMATS)}."
    ),
    _add_parsing(
        "--encoding", metavar="NAME", default="utf-8", show_default=True, help="The text encoding."
    ),
    _add_parsing("--delimiter", metavar="CHARACTER", help="The separator between cells."),
    _add_parsing("--separator", metavar="TEXT", help="The separator between the tags in a cell."),
    _add_parsing("--decimal", type=click.Choice([".", ","]), help="The decimal separator."),
    _add_parsing("--header/--no-header", default=None, help="Whether the table has a header row."),
    _add_parsing("--footer", type=click.IntRange(0), metavar="ROWS", help="Trailing rows to skip."),
    _add_parsing("--sheet", metavar="NAME", help="The sheet of a workbook."),
)


def build_options(reader_kwargs: dict[str, Any], like: Any) -> Any:
    from ..readers.base import Options

    labels = reader_kwargs["labels"]
    labels = int(labels) if labels and labels.removeprefix("-").isdecimal() else labels
    return Options(
        labels, like, **{name: value for name, value in reader_kwargs.items() if name != "labels"}
    )


@contextlib.contextmanager
def ignore_unused_columns() -> Iterator[None]:
    """The commands list them in their summaries, instead of a warning."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*beside the text, only the columns in features")
        yield


def load_dataset(path: Path, reader_kwargs: dict[str, Any], like: Any = None) -> Any:
    """`like` is a schema."""
    from ..readers.reading import DataError, read_file

    try:
        with ignore_unused_columns():
            return read_file(path, build_options(reader_kwargs, like))
    except FileNotFoundError as error:
        raise DataError(Path(error.filename), "no such file") from None


def stream_datasets(path: Path, reader_kwargs: dict[str, Any], like: Any) -> Iterator[Any]:
    """Read in batches. Labels are skipped, so invalid ones cannot block prediction."""
    from ..readers.reading import read_stream

    return read_stream(path, build_options(reader_kwargs, like))


def require_labels(dataset: Any, path: Path, option: str = "--labels") -> Any:
    if dataset.Y is None:
        raise ValueError(f"{path} has no labels. Specify the label columns or file with {option}.")
    return dataset


def add_task_options(reader_kwargs: dict[str, Any], estimator: Any) -> dict[str, Any]:
    return reader_kwargs | {"has_exclusive_classes": estimator._get_link().exclusive}


def load_training_data(path: Path, estimator: Any, reader_kwargs: dict[str, Any]) -> Any:
    dataset = require_labels(load_dataset(path, add_task_options(reader_kwargs, estimator)), path)
    print_reading_summary(path, dataset)
    return dataset


def print_reading_summary(path: Path, dataset: Any) -> None:
    counts = (dataset.Y > 0).sum(axis=0)
    print_schema(path, dataset.schema, dataset.X.shape[0], counts, dataset.unused_columns)


def print_schema(
    path: Path, schema: Any, n_rows: int, label_counts: Any, unused: list[str]
) -> None:
    """Show the rows, the columns' roles and the most frequent labels on standard error."""
    import numpy as np

    from ..readers.base import format_names

    names, counts = schema.label_names, np.asarray(label_counts)
    order = np.argsort(-counts, stable=True)[:SUMMARY_LABELS]
    frequent = ", ".join(f"{names[index]} ({counts[index]:,})" for index in order)
    features = [name for name in schema.features or () if name not in schema.text]
    feature_count = schema.n_features - len(schema.text)
    lines = {
        "text": format_names(schema.text),
        "features": feature_count
        and f"{feature_count:,}" + f": {format_names(features)}" * bool(features),
        "IDs": schema.id_column is not None and format_names([schema.id_column]),
        "groups": schema.group_column,
        "tags": schema.tag_column
        and schema.tag_column + f", separated by {schema.separator!r}" * bool(schema.separator),
        "labels": f"{len(names):,}: {frequent}" + ", ..." * (len(names) > SUMMARY_LABELS),
        "unused": format_names(unused),
    }
    header = f"{'standard input' if str(path) == '-' else path}: {n_rows:,} rows"
    for line in header, *(f"  {role:<9}{value}" for role, value in lines.items() if value):
        print_status(line)
