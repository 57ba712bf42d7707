"""`fastmll explain`."""

import sys
from collections.abc import Iterable, Iterator
from itertools import starmap
from pathlib import Path
from typing import Any

import click

from ..io.text import replace_unprintable
from . import data_options, options
from .models import load_inference_model
from .output import write_json_records


def _format_line(
    row_id: Any, label: Any, description: str | None, score: float, baseline: float, top: list[Any]
) -> str:
    terms = "".join(f", {name} {contribution:+.2f}" for name, contribution in top)
    label = f"{label} ({description})" if description else label
    return replace_unprintable(f"{row_id}: {label} {score:.2f} = baseline {baseline:.2f}{terms}")


def _build_record(
    row_id: Any, label: Any, description: str | None, score: float, baseline: float, top: list[Any]
) -> Any:
    record = {"id": row_id, "label": label, "score": score, "baseline": baseline}
    record |= {"description": description} if description else {}
    return record | {"contributions": dict(top)}


@click.command(cls=options.Command)
@click.argument("model", type=options.INPUT_PATH)
@data_options.streamed_data_argument
@click.option("--label", metavar="NAME", help="The label to explain.  [default: top label per row]")
@click.option(
    "--top",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    metavar="K",
    help="Show the K largest contributions.",
)
@options.make_plot_option("the largest contributions, averaged over rows")
@options.as_json
@options.as_lines
@options.jobs
@data_options.reader_options
def explain(
    model: Path,
    data: Path,
    label: str | None,
    top: int,
    plot: Path | None,
    as_json: bool,
    as_lines: bool,
    jobs: int | None,
    **reader_kwargs: Any,
) -> None:
    """Attribute each row's score to features or words. DATA defaults to standard input."""
    from ..attribution import explain_model
    from .prediction_writers import get_key_columns

    fitted_model = load_inference_model(model)
    signature = fitted_model.signature
    tags_by_name = dict(zip(signature.schema.label_names, signature.task.tags, strict=True))
    explanations = []

    def explain_batches() -> Iterator[Iterable[Any]]:
        row_offset = 0
        for dataset in data_options.stream_datasets(data, reader_kwargs, signature.schema):
            explanation = explain_model(
                fitted_model, dataset.X, tags_by_name.get(label, label), jobs
            )
            if plot:
                explanations.append(explanation)
            (row_ids,) = get_key_columns(dataset, row_offset).values()
            row_offset += len(row_ids)
            values = explanation.scores.tolist(), explanation.baseline.tolist()
            labels = explanation.labels, map(explanation.descriptions.get, explanation.labels)
            yield zip(row_ids, *labels, *values, explanation.top(top), strict=True)

    if as_json or as_lines:
        batches = (starmap(_build_record, rows) for rows in explain_batches())
        write_json_records(sys.stdout, batches, as_lines)
    else:
        for rows in explain_batches():
            click.echo("".join(f"{_format_line(*row)}\n" for row in rows), nl=False)
    if plot:
        from ..plots import plot_explanations

        plot_explanations(plot, explanations, top)
