"""Streaming writers for predictions: CSV, TSV, JSON, JSON Lines and the CAFA format."""

import contextlib
import csv
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, starmap
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..data.encoding.strings import is_number
from ..data.task import Task
from ..io.atomic import open_atomic
from ..io.text import replace_unprintable
from .output import flatten_and_flush, write_json_records

MIN_CAFA_SCORE = 0.001  # the format has three decimals and does not allow zeros
MAX_CAFA_TERMS = 1500  # for each target


@dataclass(frozen=True)
class PredictionBatch:
    """The predictions for consecutive rows."""

    key_columns: dict[str, Any]  # the ID or row number, and the fold in cross-validation
    predicted: Any  # a CSR indicator matrix
    scores: Any
    top_indices: Any = None  # the label index of each score, or None if all labels are scored

    def __iter__(self) -> Iterator[Any]:
        """Yield each row's keys, predicted label indices, scores and top label indices."""
        keys = zip(*self.key_columns.values(), strict=True)
        indices, indptr = self.predicted.indices.tolist(), self.predicted.indptr.tolist()
        predicted = (indices[start:end] for start, end in pairwise(indptr))
        top = [None] * len(self.scores) if self.top_indices is None else self.top_indices.tolist()
        return zip(keys, predicted, self.scores.tolist(), top, strict=True)


type Batches = Iterator[PredictionBatch]


def get_key_columns(dataset: Dataset, row_offset: int = 0) -> dict[str, Any]:
    """Return the ID column, or row numbers from `row_offset + 1` if `dataset` has no IDs."""
    if dataset.ids is None:
        return {"row": range(row_offset + 1, row_offset + dataset.X.shape[0] + 1)}
    return {(dataset.schema and dataset.schema.id_column) or "id": dataset.ids}


def escape_formula(cell: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `cell` as a formula."""
    has_formula_prefix = cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    return "'" + cell if has_formula_prefix and not is_number(cell) else cell


def _make_csv_writer(file: Any, delimiter: str) -> Any:
    """Write LF endings but quote both CR and LF: `csv` quotes only those in `lineterminator`.

    A terminal would interpret the control characters in IDs and labels, so they are replaced there.
    """
    is_terminal = file.isatty()

    def write_line(line: str) -> None:
        line = line[:-2]
        file.write(
            ("\t".join(map(replace_unprintable, line.split("\t"))) if is_terminal else line) + "\n"
        )

    lf_file = SimpleNamespace(write=write_line)
    return csv.writer(lf_file, delimiter=delimiter, lineterminator="\r\n")


def _select_joiner(texts: Sequence[str]) -> Callable[[list[str]], str]:
    return json.dumps if any(";" in text for text in texts) else ";".join


def _write_cafa(file: Any, label_names: Sequence[str], batches: Batches) -> None:
    writer = _make_csv_writer(file, "\t")
    escaped_names = list(map(escape_formula, label_names))
    for batch in batches:
        order = np.argsort(-batch.scores, axis=1, stable=True)[:, :MAX_CAFA_TERMS]
        rows, ranks = (np.take_along_axis(batch.scores, order, 1) >= MIN_CAFA_SCORE).nonzero()
        columns = order[rows, ranks]
        ids = [escape_formula(str(key)) for key in next(iter(batch.key_columns.values()))]
        labels = columns if batch.top_indices is None else batch.top_indices[rows, columns]
        scores = batch.scores[rows, columns]
        entries = zip(rows.tolist(), labels.tolist(), scores.tolist(), strict=True)
        writer.writerows((ids[i], escaped_names[j], f"{score:.3f}") for i, j, score in entries)
        file.flush()


def _write_csv(file: Any, task: Task, batches: Batches, delimiter: str) -> None:
    """Any descriptions get columns of their own, after all the others."""
    if (first_batch := next(batches, None)) is None:
        return
    label_names, described = task.names, task.short_descriptions
    descriptions = [described.get(name, name) for name in label_names]
    writer = _make_csv_writer(file, delimiter)
    escaped_names = list(map(escape_formula, label_names))
    top_k = 0 if first_batch.top_indices is None else first_batch.top_indices.shape[1]
    header = [*first_batch.key_columns, "predicted"]
    prefix = "score_" if set(header) & set(label_names) else ""
    rank_header = [f"{field}_{rank + 1}" for rank in range(top_k) for field in ("label", "score")]
    header += rank_header or [prefix + name for name in label_names]
    if described:
        header += ["predicted_descriptions", *(f"description_{rank + 1}" for rank in range(top_k))]
    writer.writerow(map(escape_formula, header))
    join_labels, join_descriptions = map(_select_joiner, (label_names, descriptions))
    score_format = ",".join(["%.7g"] * (top_k or len(label_names)))
    for keys, predicted, scores, top in flatten_and_flush(file, chain([first_batch], batches)):
        cells = (score_format % tuple(scores)).split(",")
        if top:
            cells = list(chain(*zip([escaped_names[i] for i in top], cells, strict=True)))
        if described:
            joined = join_descriptions([descriptions[i] for i in predicted])
            cells += map(escape_formula, [joined, *(descriptions[i] for i in top or ())])
        text_cells = *map(str, keys), join_labels([label_names[i] for i in predicted])
        writer.writerow([*map(escape_formula, text_cells), *cells])


def _write_json(file: Any, task: Task, batches: Batches, as_lines: bool) -> None:
    label_names, described = task.names, task.short_descriptions

    def build_record(keys: Any, predicted: Any, scores: Any, top: Any) -> dict[str, Any]:
        names = label_names if top is None else [label_names[i] for i in top]
        record: dict[str, Any] = dict(zip(["id", "fold"], keys, strict=False)) | {
            "predicted": [label_names[i] for i in predicted],
            "scores": {name: float(f"{s:.7g}") for name, s in zip(names, scores, strict=True)},
        }
        if described:
            listed = record["predicted"] + ([] if top is None else names)
            record["descriptions"] = {name: described[name] for name in listed if name in described}
        return record

    write_json_records(file, (starmap(build_record, batch) for batch in batches), as_lines)


def write_predictions(path: Path | None, task: Task, batches: Batches, format: str | None) -> None:
    """`format` is "json", "jsonl", "cafa", or None to infer it from the suffix of `path`."""
    suffix = path.suffix[1:].lower() if path else None
    format = suffix if suffix == "jsonl" and format != "cafa" else format or suffix
    output: Any = (
        open_atomic(path, "w", encoding="utf-8", newline="")
        if path
        else contextlib.nullcontext(sys.stdout)
    )
    with output as file:
        if format in ("json", "jsonl"):
            _write_json(file, task, batches, format == "jsonl")
        elif format == "cafa":
            _write_cafa(file, task.names, batches)
        else:
            _write_csv(file, task, batches, "\t" if format in ("tsv", "tab") else ",")


def write_table(path: Path, columns: dict[str, list[Any]]) -> None:
    """Write named columns in the format that the suffix of `path` gives."""
    suffix, rows = path.suffix[1:].lower(), zip(*columns.values(), strict=True)
    with open_atomic(path, "w", encoding="utf-8", newline="") as file:
        if suffix in ("json", "jsonl"):
            records = (dict(zip(columns, row, strict=True)) for row in rows)
            write_json_records(file, [records], suffix == "jsonl")
        else:
            writer = _make_csv_writer(file, "\t" if suffix in ("tsv", "tab") else ",")
            writer.writerows(map(escape_formula, map(str, row)) for row in chain([columns], rows))
