"""What the three steps share: errors, options, input sources, and the parsed table."""

from fastmll_kernels.cython.rows import ScanError

from ...lazy import pa, pc, pd
from .errors import DataError, format_names, warn, warn_ignored, warn_similar_names
from .numbers import Numbers, convert_to_vectors, is_text, take_columns
from .options import LABEL_COLUMN_NAMES, Options, list_selectors
from .selection import (
    count_columns,
    find_source_columns,
    is_label_file,
    list_columns,
    match_columns,
    match_selection,
    select_column,
    select_columns,
)
from .sources import BufferedSource, RecordBlock, open_source, split_lines
from .table import HEAD_ROWS, Declarations, FileTable, TableBatch, build_table, deduplicate_names
from .typed_columns import TypedColumns, get_decimal_advice
