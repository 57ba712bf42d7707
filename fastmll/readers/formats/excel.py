"""Excel and OpenDocument workbooks, with the optional dependency python-calamine."""

from collections.abc import Iterator
from typing import Any

from ...lazy import describe_missing_extra
from ..base import BufferedSource, DataError, FileTable, Options, build_table, pa, warn_ignored
from .delimited import SAMPLE_RECORDS
from .layout import find_header_row, name_columns


def _format_cell(cell: Any) -> str:
    """A workbook stores every number as a float. An error cell has a value such as #N/A."""
    is_integer = isinstance(cell, float) and cell.is_integer()
    return str(int(cell) if is_integer else getattr(cell, "value", cell))


def _read_rows(source: BufferedSource, sheet_name: str | None) -> dict[int, list[str]]:
    """Return the sheet's rows that are not blank, by row number."""
    try:
        import python_calamine as calamine
    except ImportError:
        raise ImportError(describe_missing_extra("Reading a workbook", "excel")) from None
    try:
        workbook = calamine.load_workbook(source.get_seekable())
        visible = [
            s.name
            for s in workbook.sheets_metadata
            if s.visible == calamine.SheetVisibleEnum.Visible
        ]
        if sheet_name not in (None, *workbook.sheet_names):
            raise DataError(
                source.path, f"no sheet matches sheet={sheet_name!r}. Available sheets: {visible}."
            )
        sheets = (
            workbook.get_sheet_by_name(name, load_merged_cells=source.suffix != ".ods")
            for name in ([sheet_name] if sheet_name else visible)
        )
        sheet: Any = next(sheet for sheet in sheets if sheet.start)
    except (calamine.CalamineError, StopIteration) as error:
        raise DataError(
            source.path, f"invalid or unsupported workbook ({str(error) or 'it has no rows'})"
        ) from None
    other_names = [] if sheet_name else visible[visible.index(sheet.name) + 1 :]
    warn_ignored(source.path, other_names, "later sheets, which sheet=... (--sheet) selects")
    rows = {
        number: list(map(_format_cell, row))
        for number, row in enumerate(sheet.iter_rows(preserve_errors=True), 1)
        if row.count("") < len(row)
    }
    # A cell that is merged down a column has a value only in its first row.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if source.suffix != ".ods" else ():
        if top + 1 in rows and 0 <= (column := left - sheet.start[1]) < sheet.width:
            for row in filter(None, map(rows.get, range(top + 2, bottom + 2))):
                row[column] = rows[top + 1][column]
    return {number: row for number, row in rows.items() if "".join(row).strip(" \xa0-\u2013\u2014")}


def parse_tables(source: BufferedSource, options: Options) -> Iterator[FileTable]:
    if not (numbers := list(rows := _read_rows(source, options.sheet))):
        return
    sample = [list(map(str.strip, rows[number])) for number in numbers[:SAMPLE_RECORDS]]
    index = find_header_row(sample, options)
    names, has_header = name_columns(source.path, sample[index:], f"row {numbers[index]}", options)
    header = rows[numbers[index]] if has_header else None
    numbers = [
        n
        for n in numbers[index : max(0, len(numbers) - (options.footer or 0))]
        if rows[n] != header
    ]
    columns = {
        name: pa.array([rows[n][i] for n in numbers], pa.large_string())
        for i, name in names.items()
    }
    yield build_table(source.path, numbers, columns, "row", delimiter="\t")
