"""Dates and timestamps, which become a trend and four calendar features."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import Float64Array

from ...lazy import pa, pc, pd
from .base import ColumnEncoder
from .strings import MISSING_SPELLINGS, is_missing
from .table import Strings, Table, Timestamps, Values, require_missing

if TYPE_CHECKING:
    from ...io.onnx import Graph, Tensor

CALENDAR_FIELDS = "month", "day", "weekday", "hour"
HOUR_MILLISECONDS = 3_600_000
DAY_MILLISECONDS = 24 * HOUR_MILLISECONDS
SAMPLE_SIZE = 200  # of the cells that decide a column's type
MIN_ARROW_LEVELS = 1000  # with fewer, importing pyarrow takes longer than parsing
ISO_ADVICE = "Write dates in ISO 8601, as 2024-01-31 or 2024-01-31T09:30:00+01:00."
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d.*)?|\d{8}T\d.*")
_DAY_OR_MONTH, _YEAR = r"(0?[1-9]|[12]\d|3[01])", r"(19|20)\d\d"
_OTHER_DATE = re.compile(
    rf"(({_DAY_OR_MONTH}[-/.]){{2}}{_YEAR}|({_DAY_OR_MONTH}/){{2}}\d\d"
    rf"|{_YEAR}([-/.]{_DAY_OR_MONTH}){{2}})([T ]\d\d?:[\d:.]+ ?[-+:\w]{{0,6}})?"
)
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NAT = np.iinfo(np.int64).min
_ZONE_RULE_RANGE = np.array(["0002", "9999"], "M8[us]")  # zoneinfo overflows near year 1 and 10000


@dataclass(frozen=True)
class DatetimeColumn(ColumnEncoder):
    """Every feature is of the wall-clock time in `zone`."""

    zone: str  # an IANA name, or an offset such as +01:00

    @property
    def n_features(self) -> int:
        return 1 + len(CALENDAR_FIELDS)

    @property
    def feature_names(self) -> list[str]:
        return [self.name, *(f"{self.name}.{field}" for field in CALENDAR_FIELDS)]

    def encode(self, table: Table) -> Float64Array:
        milliseconds = convert_to_milliseconds(self.get_wall_clock_times(table))
        return np.array(compute_date_features(milliseconds, np.floor))

    def to_onnx(self, graph: Graph, dtype: type) -> list[Tensor]:
        milliseconds = graph.add_input(self.name, np.float64)
        return compute_date_features(milliseconds, lambda tensor: tensor.apply("Floor"))

    def get_wall_clock_times(self, table: Table) -> NDArray[np.datetime64]:
        values, is_aware, _ = convert_to_timestamps(table.get_values(self.index))
        if self.zone == "UTC" or not is_aware.any():
            return values
        # pyarrow has no daylight saving time after 2037.
        instants = values.clip(*_ZONE_RULE_RANGE)
        local = pd.DatetimeIndex(instants, tz="UTC").tz_convert(self.zone).tz_localize(None)
        return np.where(is_aware, values + (local.to_numpy() - instants), values)


def convert_to_milliseconds(times: NDArray[np.datetime64]) -> Float64Array:
    return (times - np.datetime64(0, "us")) / np.timedelta64(1, "ms")


def compute_date_features(milliseconds: Any, floor: Callable[[Any], Any]) -> list[Any]:
    """Return the trend and CALENDAR_FIELDS, of a float64 array or tensor. Monday is 0."""

    def divide(dividend: Any, divisor: int) -> tuple[Any, Any]:
        quotient = floor(dividend / divisor)
        return quotient, dividend - quotient * divisor

    days, time_of_day = divide(milliseconds, DAY_MILLISECONDS)
    # Years start on March 1, so that a leap day is the last. 1970 is 719,468 days after year 0.
    day_of_century = floor(divide((days + 719_468) * 4 + 3, 146_097)[1] / 4)
    day_of_year = floor(divide(day_of_century * 4 + 3, 1461)[1] / 4)
    months_since_march, remainder = divide(day_of_year * 5 + 2, 153)
    return [
        milliseconds,
        divide(months_since_march + 2, 12)[1] + 1,
        floor(remainder / 5) + 1,
        divide(days + 3, 7)[1],
        time_of_day / HOUR_MILLISECONDS,
    ]


def convert_to_timestamps(values: Values) -> Timestamps:
    if isinstance(values, Timestamps):
        return values
    if isinstance(values, Strings):
        if len(values.levels) >= MIN_ARROW_LEVELS and (
            timestamps := parse_uniform_dates(pa.array([*values.levels, None], pa.large_string()))
        ):
            return timestamps.take(values.codes)
        dates = values.parse_levels(parse_iso_date, "a date", ISO_ADVICE)
        return collect_timestamps(dates).take(values.codes)
    require_missing(values, "a date", "Convert the column to dates: a number has no known unit.")
    return collect_timestamps([None]).take(np.zeros(len(values), np.int64))


def parse_uniform_dates(cells: Any) -> Timestamps | None:
    """Parse an Arrow array. Arrow takes only some spellings, and no mix of naive and aware ones."""
    cells = pc.if_else(pc.is_in(cells, pa.array(MISSING_SPELLINGS)), None, cells)
    first = collect_timestamps([parse_iso_date(cells.drop_null()[0].as_py())])
    try:
        times = cells.cast(pa.timestamp("ns", "UTC" if first.is_aware[0] else None))
    except pa.ArrowInvalid:
        return None
    values = times.to_numpy(zero_copy_only=False).astype("M8[us]")
    return Timestamps(values, first.is_aware & ~np.isnat(values), first.zone)


def collect_timestamps(dates: Sequence[date | None]) -> Timestamps:
    """Convert Python's dates and datetimes, which may mix zones. None is a missing value."""
    pairs = [(_NAT, False) if value is None else _count_microseconds(value) for value in dates]
    microseconds, is_aware = np.array(pairs, np.int64).reshape(-1, 2).T
    zone = _get_zone(dates[int(is_aware.argmax())]) if is_aware.any() else "UTC"
    return Timestamps(microseconds.astype("M8[us]"), is_aware.astype(bool), zone)


def _count_microseconds(value: date) -> tuple[int, bool]:
    """Return the time since 1970, and whether `value` is aware."""
    if not isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day)
    is_aware = value.tzinfo is not None
    return (value - (_UTC_EPOCH if is_aware else _EPOCH)) // _MICROSECOND, is_aware


def _get_zone(value: Any) -> str:
    offset = value.strftime("%:z")[:6]
    return getattr(value.tzinfo, "key", None) or ("UTC" if offset == "+00:00" else offset)


def parse_iso_date(cell: str) -> datetime | None:
    """`fromisoformat` alone would also accept the number 20240131."""
    try:
        return datetime.fromisoformat(cell) if _ISO_DATE.fullmatch(cell := cell.strip()) else None
    except ValueError:
        return None


def are_dates(cells: Sequence[str]) -> bool:
    """Whether most look like dates in any numeric format. Only ISO 8601 is then accepted."""
    sample = [cell for cell in cells[:: len(cells) // SAMPLE_SIZE + 1] if not is_missing(cell)]
    count = sum(bool(parse_iso_date(c) or _OTHER_DATE.fullmatch(c.strip())) for c in sample)
    return 2 * count > len(sample)
