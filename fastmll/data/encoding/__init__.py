"""The feature encoder, which converts the columns of data frames and files to one matrix.

A `Schema` gives each column's type: `inference` finds it for a frame, and the readers for a file.
`FeatureEncoder` has a column encoder for each, and reads the cells through a `Table`. Only `frame`
and `inference` import pyarrow, so other modules import those two lazily.
"""

from .arrow import convert_temporal_array, is_number_type
from .base import ColumnEncoder
from .categorical import (
    MAX_CATEGORIES,
    MAX_PHRASE_CATEGORIES,
    CategoricalColumn,
    are_codes_or_names,
    list_categories,
)
from .dates import (
    DatetimeColumn,
    are_dates,
    collect_timestamps,
    convert_to_milliseconds,
    convert_to_timestamps,
    parse_uniform_dates,
)
from .encoder import FeatureEncoder, count_matrix_columns
from .numeric import DurationColumn, convert_to_numbers
from .strings import (
    MISSING,
    TRUTHS,
    NameIndex,
    is_missing,
    is_missing_name,
    is_number,
    normalize_name,
    parse_number,
)
from .table import CellError, Strings, Timestamps, Values, locate_errors
