"""Dask collections as a `Source`."""

import math
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
from scipy import sparse

from ..data.encoding import list_categories
from ..data.encoding.fitting import fit_encoder
from ..data.encoding.frame import FrameTable
from ..data.tags import are_list_strings, as_tag_lists, get_unique_tags
from ..data.targets import get_classes
from ..data.training_data import check_not_empty
from ..partitioned.source import Block, Source
from ..readers.labels.tag_cells import parse_literal
from .blocks import align_blocks, as_row_blocks, concatenate_blocks, get_template
from .engine import DaskEngine

EXAMPLE_ROWS, EXAMPLE_BYTES = 30_000, 1 << 23
MAX_VALIDATION_ROWS = 100_000


class Templates(NamedTuple):
    """Empty data frames for X and y, or None where it is not a frame."""

    X: Any
    y: Any

    def build_block(self, *parts: tuple[Any, ...]) -> Block:
        """From arrays of X, y, the weights and the groups, and the index of their first row."""
        X, y, weights, groups, starts = zip(*parts, strict=True)
        return Block(
            concatenate_blocks(X, self.X),
            restore_tag_lists(concatenate_blocks(y, self.y)),
            concatenate_blocks(weights),
            concatenate_blocks(groups),
            f"In the block that starts at row {starts[0]:,}",
        )


def restore_tag_lists(y: Any) -> Any:
    """By default, a Dask data frame converts a column of lists to strings."""
    if sparse.issparse(y) or y.shape[1:] not in ((), (1,)):
        return y
    cells = np.asarray(y).ravel()
    if cells.dtype != object or pd.api.types.infer_dtype(cells) != "string":
        return y
    codes, levels = pd.factorize(cells)
    if not are_list_strings(levels.tolist()):
        return y
    return np.fromiter([*map(parse_literal, levels), None], object)[codes]


def _persist_blocks(engine: DaskEngine, X: Any, y: Any, *vectors: Any) -> tuple[list[Any], int]:
    if y is None:
        raise ValueError("y is required for training, got None.")
    rows = as_row_blocks(X)
    if rows.ndim != 2 and rows.dtype.kind not in "OUT":
        raise ValueError(f"X must be 2-D, got shape {rows.shape}.")
    check_not_empty(np.empty((min(rows.shape[0], 1), rows.shape[-1])))
    sizes = rows.chunks[0]
    blocks = align_blocks(rows, as_row_blocks(y, sizes), *vectors)
    starts = np.cumsum([0, *sizes]).tolist()
    tasks = [
        dask.delayed((*block, start))
        for block, start, size in zip(blocks, starts, sizes, strict=False)
        if size
    ]
    return engine.client.compute(tasks), rows.shape[0]


def _take_spaced_rows(arrays: tuple[Any, ...], step: int, max_bytes: float) -> tuple[Any, ...]:
    X = arrays[0]
    first = X[:20]
    n_bytes = sum(len(str(cell)) for cell in first.flat) if X.dtype == object else 4 * first.size
    step = max(step, int(n_bytes / first.shape[0] * X.shape[0] / max_bytes))
    return *(None if array is None else array[::step] for array in arrays[:-1]), arrays[-1]


def _gather_sample(
    engine: DaskEngine, blocks: list[Any], templates: Templates, step: int, max_bytes: float
) -> Block:
    arguments = step, max_bytes / len(blocks)
    return templates.build_block(
        *engine.iterate_results(_take_spaced_rows, zip(blocks), *arguments)
    )


def gather_validation_set(engine: DaskEngine, X: Any, y: Any, weights: Any) -> Block:
    """Return evenly spaced rows, up to a bound."""
    blocks, n_rows = _persist_blocks(engine, X, y, weights, None)
    templates, step = Templates(get_template(X), get_template(y)), 1 + n_rows // MAX_VALIDATION_ROWS
    return _gather_sample(engine, blocks, templates, step, engine.block_bytes)


def open_source(engine: DaskEngine, X: Any, y: Any, weights: Any, groups: Any) -> Source:
    blocks, n_rows = _persist_blocks(engine, X, y, weights, groups)
    templates = Templates(get_template(X), get_template(y))
    example = _gather_sample(engine, blocks, templates, 1 + n_rows // EXAMPLE_ROWS, EXAMPLE_BYTES)
    schema = fit_encoder(example.X)[0]
    columns = {name: (schema.features or []).index(name) for name in schema.categories}
    find_levels = partial(_find_levels, templates, columns, as_tag_lists(example.y) is not None)
    classes, *categories = engine.reduce_results(find_levels, _unite_levels, zip(blocks))
    engine.update_workers()  # an adaptive cluster has grown by now
    return Source(
        blocks,
        templates.build_block,
        math.ceil(n_rows * _estimate_labelled_fraction(example)),
        example,
        None if classes is None else list(classes),
        dict(zip(columns, map(sorted, categories), strict=True)),
    )


def _estimate_labelled_fraction(example: Block) -> float:
    y, weights, n_rows = example.y, example.sample_weight, example.y.shape[0]
    is_labelled = np.ones(n_rows, bool) if weights is None else weights != 0
    if not sparse.issparse(y):
        is_labelled &= np.reshape(pd.notna(np.asarray(y)), (n_rows, -1)).any(axis=1)
    return max(np.count_nonzero(is_labelled), 1) / n_rows


def _find_levels(
    templates: Templates, columns: dict[str, int], has_tags: bool, arrays: tuple[Any, ...]
) -> list[Any]:
    """Return the set of the tags or classes, if y has either, and that of each column's levels."""
    X, y, *_ = templates.build_block(arrays)
    table = FrameTable(X) if columns else None
    categories = [set(list_categories(table.get_strings(i))) for i in columns.values() if table]
    if has_tags:
        return [set(get_unique_tags(as_tag_lists(y, -1) or [])), *categories]
    if y.shape[1:] not in ((), (1,)) or sparse.issparse(y):
        return [None, *categories]
    values = np.asarray(y)
    classes = np.unique(values[~np.isnan(values)]) if values.dtype.kind == "f" else get_classes(y)
    return [set(classes.tolist()), *categories]


def _unite_levels(first: list[Any], second: list[Any]) -> list[Any]:
    return [a if b is None else a | b for a, b in zip(first, second, strict=True)]
