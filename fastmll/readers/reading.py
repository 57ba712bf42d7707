"""`read_dataset`: the pipeline from input files to a `Dataset`."""

from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from ..data.dataset import Dataset, Schema
from ..data.hierarchy import Ontology, index_edges
from .base import DataError, FileTable, Options, is_label_file
from .formats import parse_batches, parse_file
from .labels import (
    ParsedLabels,
    annotate_labels,
    apply_scores,
    decode_labels,
    mark_no_data,
    merge_samples,
    read_joined_dataset,
    split_no_data,
)
from .ontology import read_ontology
from .roles import assign_roles, build_dataset


def read_dataset(
    path: str | PathLike[str],
    labels: Any = None,
    *,
    like: Any = None,
    text: Any = (),
    features: Any = (),
    tags: Any = None,
    ids: str | None = None,
    groups: str | None = None,
    ignore: Any = (),
    numeric: Any = (),
    categorical: Any = (),
    hierarchy: str | PathLike[str] | None = None,
    namespace: str | None = None,
    min_count: int | None = None,
    separator: str | None = None,
    missing_labels: str | None = None,
    long_format: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    footer: int | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
    format: str | None = None,
) -> Dataset:
    """Read a table, matrix or document file into a `Dataset`.

    Parameters
    ----------
    path : str or path-like
        The input file, optionally compressed; or a directory or glob pattern of files with the
        same columns.
    labels : optional
        Column names; a glob pattern such as "Class*"; a tag column; a count of leading columns
        (trailing if negative); a Mulan XML file; False for no labels; or a label file, joined by
        ID: a table, GAF, an array or lines of tags. By default, the labels that the file declares,
        or a column with a name such as "tags" or "labels".
    like : Dataset, fitted estimator or Schema, optional
        Apply this training data's columns, categories, index base and label order.
        Always pass it for a test file.
    text : names or patterns, optional
        Free-text columns. By default, a column named "text".
    features : names or patterns, optional
        The other feature columns. By default, none beside text, and otherwise all that have no
        other role.
    tags : names or patterns, optional
        The columns of tags or classes, even if they look like 0/1 labels.
    ids, groups : str, optional
        The row ID column and the group column. An unambiguous ID column is inferred.
    ignore, numeric, categorical : names or patterns, optional
        Columns to exclude, and features to read as numeric or as categorical regardless of their
        names and content.
    hierarchy : str or path-like, optional
        An OBO file or a parent-child table. Each row's labels are propagated to their ancestors.
    namespace : str, optional
        The OBO namespace to keep, such as "molecular_function" or "MF".
    min_count : int, optional
        Keep only labels with at least this many positive rows.
    separator : str, optional
        The separator between the tags in a cell, if it cannot be inferred.
    missing_labels : {"negative", "unknown"}, optional
        The meaning of an empty label cell, of -1, and of a label that a row's scores omit.
    long_format : bool, optional
        Whether rows with the same features are one sample, with the tags of all of them.
    delimiter, decimal : str, optional
        The separator between the cells of a CSV file, and the decimal separator, if they cannot be
        inferred.
    header : bool, optional
        Whether a CSV file or a sheet has a header row. If False, the columns are named "1", "2"
        and so on.
    footer : int, optional
        The number of trailing rows of a CSV file or a sheet to skip, such as totals.
    sheet : str, optional
        The sheet of a workbook. By default, the first visible one that is not empty.
    encoding, format : str, optional
        The text encoding, and the file format: "csv", "jsonl", "json", "parquet", "excel",
        "fasttext", "annif", "text", "fasta", "arff", "svmlight" or "numpy".

    Returns
    -------
    dataset : Dataset
        The features, labels and metadata. See docs/files.md for details.
    """
    arguments: dict[str, Any] = locals() | {"like": get_schema(like)}
    return read_file(Path(arguments.pop("path")), Options(**arguments))


def get_schema(like: Any) -> Schema | None:
    if like is None or isinstance(like := getattr(like, "schema_", like), Schema):
        return like
    if isinstance(like, Dataset):
        return like.schema or Schema(
            like.X.shape[1], list(like.feature_names), label_names=like.label_names
        )
    raise ValueError(f"like must be a Dataset, a fitted estimator or a Schema, not {like!r}.")


def read_file(path: Path, options: Options) -> Dataset:
    return read_table(parse_file(path, options), options)


def read_table(table: FileTable, options: Options) -> Dataset:
    if is_label_file(options.labels, table):
        return _attach_labels(table, *read_joined_dataset(table, options), options)
    roles = assign_roles(table, options)
    dataset = build_dataset(table, roles, options)
    labels = decode_labels(table, roles.labels, options)
    return _attach_labels(table, *merge_samples(table, roles, dataset, labels, options), options)


def read_stream(path: Path, options: Options) -> Iterator[Dataset]:
    """Yield the rows of `read_file` in batches, without labels. The first batch sets the roles."""
    roles, options = None, replace(options, is_streamed=True)
    for table in parse_batches(path, options):
        # The label columns matter only if the features are all the other columns.
        if not roles and (
            (options.like and options.like.features) or is_label_file(options.labels, table)
        ):
            options = replace(options, labels=False, tags=None)
        roles = roles or assign_roles(table, options)
        yield build_dataset(table, roles, options)


def load_ontology(options: Options) -> Ontology | None:
    if not options.hierarchy:
        return None
    return read_ontology(Path(options.hierarchy), options.namespace, options.encoding)


def resolve_labels(
    labels: ParsedLabels, options: Options, ontology: Ontology | None
) -> ParsedLabels:
    """Apply the tags' scores, and map the tags to the ontology's terms."""
    labels = apply_scores(labels, options)
    return annotate_labels(labels, ontology, not options.like) if ontology else labels


def add_label_schema(
    schema: Schema, table: FileTable, names: list[str], ontology: Ontology | None, fields: Any
) -> Schema:
    edges = ontology.find_edges(names) if ontology else index_edges(table.declared.hierarchy, names)
    return replace(schema, label_names=names, hierarchy=edges, ontology=ontology, **fields)


def _attach_labels(
    table: FileTable, dataset: Dataset, labels: ParsedLabels | None, options: Options
) -> Dataset:
    like, schema, fields = options.like, dataset.schema, dict[str, Any]()
    assert schema
    # A file to predict may have a column for its labels, which is empty.
    is_empty = labels and like and (labels.is_unknown.all() or not labels.names)
    if not labels or (is_empty and not options.is_partition):
        names = schema.label_names or []
        return replace(
            dataset,
            label_names=names,
            hierarchy=schema.hierarchy,
            schema=replace(schema, label_names=names),
        )
    labels, no_data_masks = split_no_data(labels)
    if not (labels.names or like):
        raise DataError(labels.path, "the label column contains no tags")
    ontology = schema.ontology or load_ontology(options)
    labels = resolve_labels(labels, options, ontology)
    if like:
        labels, fields = labels.align_to_schema(like)
    else:
        labels = (
            labels.drop_rare_labels(options.min_count or 1)
            if ontology or options.min_count
            else labels
        )
        schema = add_label_schema(schema, table, labels.names, ontology, labels.schema_fields)
    Y, weights = mark_no_data(labels, no_data_masks, schema.hierarchy).build_targets()
    fields |= {"label_names": labels.names, "hierarchy": schema.hierarchy, "schema": schema}
    return replace(dataset, Y=Y, sample_weight=dataset._combine_weights(weights), **fields)
