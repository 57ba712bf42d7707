"""The type of each feature in a training file: text, number, date, duration or category."""

import re

import numpy as np

from ...data.dataset import Schema
from ...data.encoding import (
    MAX_CATEGORIES,
    MAX_PHRASE_CATEGORIES,
    are_codes_or_names,
    are_dates,
    convert_to_timestamps,
    is_missing,
    is_number,
    list_categories,
    locate_errors,
)
from ...data.matrices import to_dense
from ..base import (
    FileTable,
    Options,
    TypedColumns,
    get_decimal_advice,
    select_columns,
    warn_similar_names,
)
from .assignment import Roles
from .identifiers import are_phrases, find_amounts, has_id_name

_NUMBER_LIST = re.compile(r"\[\s*[-+.\d][-+.\de]*+([\s,]++[-+.\de]++)+\s*\]")
_ADVICE = "categorical=... (--categorical) or ignore=... (--ignore)"


def infer_schema(table: FileTable, roles: Roles, options: Options) -> tuple[Schema, TypedColumns]:
    declared, text = table.declared, set(roles.text)
    numeric = set(select_columns(table, options.numeric, "numeric"))
    categorical = {
        *select_columns(table, options.categorical, "categorical"),
        *declared.categories.keys() - numeric,
    }
    columns = TypedColumns(table, roles.features, options, text | categorical)
    schema = Schema(
        len(columns.names),
        columns.names,
        id_column=roles.ids,
        group_column=roles.groups,
        decimal=columns.decimal,
        text=roles.text,
        header=options.has_header,
        delimiter=options.delimiter,
        allows_extra_columns=options.has_header,  # pandas numbers unnamed columns from 0, not 1
    )
    for index, name in enumerate(columns.names):
        if name in text or name in numeric:
            continue
        if columns.is_numeric[index] and name not in categorical and name not in declared.dates:
            if has_id_name(table, name) and not options.features and _are_integers(columns, index):
                raise table.make_error(
                    f"the column {name!r} could be IDs or a feature. Pass it as ids=... (--ids), "
                    f"numeric=... (--numeric), {_ADVICE}."
                )
        elif name in categorical:
            schema.categories[name] = declared.categories.get(name) or _list_categories(
                columns, index
            )
        elif isinstance(times := columns.get_times(index), np.ndarray):
            schema.durations.append(name)
        elif times or are_dates(table.first_rows.get_strings(name).levels):
            with locate_errors(columns, index, f"Or pass the column as {_ADVICE}."):
                schema.dates[name] = convert_to_timestamps(columns.get_values(index)).zone
        else:
            schema.categories[name] = _list_categories(columns, index, is_inferred=True)
    return schema, columns


def _are_integers(columns: TypedColumns, index: int) -> bool:
    """Mostly zeros are instead the counts of a word."""
    values = to_dense(columns.get_numbers([index]))
    return not (values % 1 > 0).any() and 2 * (values == 0).sum() <= len(values)


def _list_categories(columns: TypedColumns, index: int, is_inferred: bool = False) -> list[str]:
    table, name = columns.table, columns.names[index]
    # A prefix suffices to reject most such columns, before their values become Python strings.
    if (
        table.row_count > MAX_CATEGORIES
        and len(table.get_texts(name)[: 2 * MAX_CATEGORIES].unique()) > MAX_CATEGORIES + 1
    ):
        raise table.make_error(
            f"the column {name!r} exceeds the limit of {MAX_CATEGORIES:,} categories. Pass it as "
            "text=... (--text), ids=... (--ids) or ignore=... (--ignore)."
        )
    if is_inferred:
        _reject_other_types(columns, index)
    with locate_errors(columns, index):
        categories = list_categories(columns.get_strings(index))
    warn_similar_names(table.path, categories, f"categories of {name!r}")
    return categories


def _reject_other_types(columns: TypedColumns, index: int) -> None:
    """Strings are categories unless they look like lists, free text, numbers or unique values."""
    table, strings = columns.table, columns.get_strings(index)
    subject = f"the column {columns.names[index]!r}"
    counts = strings.count_levels()
    codes = [
        code for code in np.flatnonzero(counts).tolist() if not is_missing(strings.levels[code])
    ]
    levels, counts = [strings.levels[code] for code in codes], counts[codes]
    if levels and _NUMBER_LIST.fullmatch(levels[0]):
        raise table.make_error(
            f"{subject} contains lists of numbers. Store lists of one length in Parquet or JSON, "
            f"or pass it as {_ADVICE}.",
            strings.find_row(codes[0]),
        )
    if 2 * len(levels) > min(table.row_count, 2000) and are_phrases(levels[:1000]):
        raise table.make_error(
            f"{subject} contains free text. Pass it as text=... (--text), ids=... (--ids), "
            f"{_ADVICE}."
        )
    amounts = find_amounts(levels)
    if amounts and (2 * counts[amounts].sum() >= counts.sum() or len(amounts) > 0.8 * len(levels)):
        code = next((code for code in codes if not is_number(strings.levels[code])), codes[0])
        advice = (
            get_decimal_advice(strings.levels[code])
            or f" If it is not numeric, pass it as {_ADVICE}."
        )
        raise table.make_error(
            f"{strings.levels[code][:40]!r} in {subject} is not a number.{advice}",
            strings.find_row(code),
        )
    if len(levels) > max(20, table.row_count // 2) or (
        len(levels) > MAX_PHRASE_CATEGORIES and not are_codes_or_names(levels)
    ):
        raise table.make_error(
            f"{subject} has {len(levels):,} distinct values, too many categories. "
            f"Pass it as text=... (--text), ids=... (--ids), groups=... (--groups), {_ADVICE}."
        )
