"""What a partitioned fit needs to know of its input."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple


class Block(NamedTuple):
    """Rows, as `fit` takes them."""

    X: Any
    y: Any = None
    sample_weight: Any = None
    groups: Any = None
    location: str = ""  # the start of an error message


class Source(NamedTuple):
    partitions: Sequence[Any]  # handles, or small values
    load_block: Callable[[Any], Block]  # of a partition, in a task
    n_rows: int  # or an estimate, of those with a known label and a nonzero weight
    example: Block  # some rows, from which the types of the columns and targets are inferred
    classes: Any = None  # all the tags or classes, if the example may lack some
    categories: Mapping[str, list[str]] = {}  # likewise, by column
