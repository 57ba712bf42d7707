"""The schema of partitioned training files, from counts of their labels and categories."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..data.dataset import Schema
from ..data.encoding import list_categories
from ..data.hierarchy import Ontology
from ..diagnostics import suppress_warnings
from ..engines import Engine
from .base import DataError, FileTable, Options, pd
from .labels import decode_labels, merge_samples, sort_tags
from .partitions import FileGroup, Partition, parse_partition, scan_files
from .reading import add_label_schema, load_ontology, resolve_labels
from .roles import Roles, assign_roles, build_dataset, is_row_counter
from .sampling import TableSample

OPTION_NAMES = {"separator": "--separator", "missing_labels": "--missing-labels"}


class Summary(NamedTuple):
    label_counts: Counter[str]  # of the positive rows
    has_one_order: bool  # all the partitions list the same labels
    schema_fields: dict[str, set[Any]]  # the values that the partitions inferred
    categories: dict[str, set[str]]
    n_labelled_rows: int
    copies: TableSample  # all the rows of some samples, if the input may be in the long format


class Survey(NamedTuple):
    partitions: list[Partition]
    options: Options  # with which they are read; `like` is the schema
    unused_columns: list[str]
    label_counts: list[int]
    n_labelled_rows: int


def survey_files(engine: Engine, groups: Sequence[FileGroup], options: Options) -> Survey:
    """The first partition and a sample of the others set the columns' roles and types."""
    partitions, table = scan_files(engine, groups, options)
    roles, ontology = assign_roles(table, options), load_ontology(options)
    first_rows = build_dataset(table, roles, options)
    if not (roles.labels.names and first_rows.schema):
        raise DataError(table.path, "no labels. Specify the label columns with --labels.")
    if roles.text and roles.ids and is_row_counter(table, roles.ids):
        roles = roles._replace(ids=None)  # which a sample of the rows could not tell
    summarizer = _Summarizer(roles, first_rows.schema, ontology, options)
    summarizer.summarize_table(table)  # for its warnings
    summary = summarizer.summarize_partitions(engine, partitions)
    if len(summary.schema_fields.get("separator", ())) > 1 and not options.separator:
        options = replace(options, separator=_resolve_field(table, summary, "separator"))
        summarizer = summarizer._replace(options=options)
        summary = summarizer.summarize_partitions(engine, partitions)
    if summary.copies.batches and None not in summary.schema_fields["long_format"]:
        with suppress_warnings():  # it raises if they should be merged
            summarizer.summarize_table(
                FileTable(table.path, [*summary.copies.batches], table.declared)
            )

    counts, min_count = summary.label_counts, options.min_count or int(bool(ontology))
    names = [name for name, count in counts.items() if count >= min_count]
    if not names:
        raise DataError(table.path, f"no label has {max(min_count, 1)} or more positive rows")
    names = names if summary.has_one_order or ontology else sort_tags(names)
    fields = {name: _resolve_field(table, summary, name) for name in summary.schema_fields}
    categories = {name: sorted(levels) for name, levels in summary.categories.items()}
    schema = replace(first_rows.schema, categories=first_rows.schema.categories | categories)
    schema = add_label_schema(schema, table, names, ontology, fields)
    options = replace(options, like=schema, long_format=False)
    label_counts = [counts[name] for name in names]
    return Survey(partitions, options, roles.unused, label_counts, summary.n_labelled_rows)


def _resolve_field(table: FileTable, summary: Summary, name: str) -> Any:
    """A partition that needed no separator agrees with any."""
    values = summary.schema_fields[name]
    if len(known := values - {None}) > 1 or (name == "missing_labels" and len(values) > 1):
        raise DataError(
            table.path,
            f"parts of the input differ in their inferred {name}: {sorted(known)}. "
            f"Specify it with {OPTION_NAMES.get(name, '--tags')}.",
        )
    return None if name == "long_format" and None in values else next(iter(known), None)


class _Summarizer(NamedTuple):
    roles: Roles
    schema: Schema
    ontology: Ontology | None
    options: Options

    def summarize_partitions(self, engine: Engine, partitions: Sequence[Partition]) -> Summary:
        return engine.reduce_results(self._summarize_partition, _merge_summaries, zip(partitions))

    def _summarize_partition(self, partition: Partition) -> Summary:
        with suppress_warnings():  # each partition would repeat them
            return self.summarize_table(parse_partition(partition, self.options))

    def summarize_table(self, table: FileTable) -> Summary:
        roles, schema, ontology, options = self
        dataset = build_dataset(table, roles, replace(options, like=schema))
        labels = decode_labels(table, roles.labels, options)
        _, labels = merge_samples(table, roles, dataset, labels, options)
        assert labels
        fields, copies = {"long_format": None} | labels.schema_fields, TableSample()
        if fields["long_format"]:
            raise DataError(
                table.path,
                "rows repeat a sample with another tag, and only a fit in memory can merge them. "
                "Raise --memory-limit, or keep them apart with --no-long-format.",
            )
        if fields["long_format"] is False and (key := next(iter(roles.text), roles.ids)):
            hashes = pd.util.hash_array(table.get_texts(key).to_numpy(), categorize=False)
            copies = TableSample.from_table(table, hashes / 2.0**64)
        labels = resolve_labels(labels, options, ontology) if labels.names else labels
        counts = (labels.Y > 0).sum(axis=0).tolist()
        inferred = schema.categories.keys() - {n for n, c in table.declared.categories.items() if c}
        return Summary(
            Counter(dict(zip(labels.names, counts, strict=True))),
            True,
            {name: {value} for name, value in fields.items()},
            {name: set(list_categories(table.get_strings(name))) for name in inferred},
            int((~labels.is_unknown).sum()),
            copies,
        )


def _merge_summaries(first: Summary, second: Summary) -> Summary:
    def merge_sets(a: dict[str, set[Any]], b: dict[str, set[Any]]) -> dict[str, set[Any]]:
        return {name: a.get(name, set()) | b.get(name, set()) for name in a | b}

    counts = first.label_counts.copy()
    counts.update(second.label_counts)
    has_one_order = first.has_one_order and second.has_one_order
    return Summary(
        counts,
        has_one_order and list(first.label_counts) == list(second.label_counts),
        merge_sets(first.schema_fields, second.schema_fields),
        merge_sets(first.categories, second.categories),
        first.n_labelled_rows + second.n_labelled_rows,
        first.copies.merge_with(second.copies),
    )
