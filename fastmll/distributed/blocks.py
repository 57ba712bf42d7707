"""X, y and weights as blocks of rows that belong together."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.utils import get_default_shuffle_method, key_split
from scipy import sparse

from ..data.matrices import concatenate_rows
from ..data.tags import as_tag_lists


def get_template(collection: Any) -> Any:
    """Return an empty pandas frame with the same columns, or None if it is not a data frame."""
    frame = collection._meta if dask.is_dask_collection(collection) else collection
    return frame[:0].copy() if isinstance(frame, pd.DataFrame) else None


def reorder_collection(collection: Any, reorder: Callable[[Any], Any]) -> Any:
    is_frame = hasattr(collection, "to_dask_array") and collection.ndim == 2
    return collection[list(reorder(collection._meta).columns)] if is_frame else reorder(collection)


def _convert_frame(frame: Any) -> da.Array:
    """Unoptimized, or Dask would shuffle a merged frame separately for X and for y."""
    method = get_default_shuffle_method()  # "disk" gives a different order each time
    with dask.config.set({"dataframe.shuffle.method": "tasks" if method == "disk" else method}):
        parts = frame.to_delayed(optimize_graph=False)
    meta = np.asarray(frame._meta).reshape(frame._meta.shape)  # one aware column loses an axis
    row_counts = _count_rows(parts)
    return da.concatenate(
        [
            da.from_delayed(dask.delayed(np.asarray)(part), (row_count, *meta.shape[1:]), meta=meta)
            for part, row_count in zip(parts, row_counts, strict=True)
        ]
    )


def _count_rows(parts: Sequence[Any]) -> Sequence[int]:
    """The error of a Dask reader names neither its file nor its partition."""
    lengths = list(map(dask.delayed(len), parts))
    try:
        return dask.compute(*lengths)
    except (OSError, ValueError) as error:
        for index, length in enumerate(lengths):
            try:
                length.compute()
            except type(error):
                error.add_note(f"Partition {index} of the data frame cannot be computed.")
                break
        raise


def as_row_blocks(collection: Any, rows: tuple[int, ...] | None = None) -> da.Array:
    """A Dask array of known size whose blocks hold whole rows, `rows` of them each if given."""
    if hasattr(collection, "to_dask_array"):
        collection = _convert_frame(collection)
    if not isinstance(collection, da.Array):
        if (lists := as_tag_lists(collection)) is not None:
            collection = np.fromiter(lists, object)
        collection = (
            sparse.csr_matrix(collection) if sparse.issparse(collection) else np.asarray(collection)
        )
        collection = da.from_array(
            collection, chunks=(100_000, -1)[: collection.ndim], asarray=False, name=False
        )
    if math.isnan(sum(collection.shape)):
        collection = collection[:].compute_chunk_sizes()
    if rows is not None and collection.shape[0] != sum(rows):
        raise ValueError(
            f"X has {sum(rows)} rows, but y, sample_weight or groups has {collection.shape[0]}."
        )
    return collection.rechunk((rows or collection.chunks[0], *collection.shape[1:]))


def align_blocks(X: da.Array, y: da.Array, *vectors: Any) -> list[tuple[Any, ...]]:
    """Each block's delayed X, y and vectors, which may be None. They must be computed together."""
    arrays = [X, y, *(None if v is None else as_row_blocks(v, X.chunks[0]) for v in vectors)]
    collections = [array for array in arrays if array is not None]
    shuffles = {frozenset(k for k in t.dask if key_split(k) == "diskshuffle") for t in collections}
    if len(shuffles) > 1:
        raise ValueError(
            "X and y come from separate shuffles on disk, which order their rows differently. "
            "Pass the data frames themselves, or persist the frame before making arrays of it."
        )
    blocks = [
        [None] * X.numblocks[0] if array is None else array.to_delayed(optimize_graph=False).ravel()
        for array in arrays
    ]
    return list(zip(*blocks, strict=True))


def concatenate_blocks(parts: Sequence[Any], template: Any = None) -> Any:
    """The result is a data frame if `template` is one."""
    if parts[0] is None:
        return None
    values = concatenate_rows(parts)
    if template is None or sparse.issparse(values):
        return values
    dtypes = {
        name: "category" if dtype == "category" else dtype
        for name, dtype in template.dtypes.items()
    }
    return pd.DataFrame(values, columns=template.columns).astype(dtypes)
