"""Adding the new words and categories of a batch to a signature."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from .dataset import Dataset
from .encoding.categorical import CategoricalColumn
from .encoding.strings import is_missing_name
from .encoding.table import Strings, locate_errors
from .feature_map import NEW, FeatureIndexMap
from .frames import get_column_names, needs_encoding, take_frame_rows
from .signature import Signature, open_frame
from .weights import find_used_rows

MAX_GROWN_CATEGORIES = 10_000  # of a column; each has a row of a plain network's first layer
MIN_SENTENCE_SPACES = 4


def grow_features(signature: Signature, X: Any, sample_weight: Any) -> FeatureIndexMap | None:
    """Learn from the rows of nonzero weight. Return None if the encoder is unchanged."""
    if not (encoder := signature.encoder):
        return None
    cells = signature.select_columns(X)
    names = get_column_names(cells)
    if not signature.is_unencoded(names):
        strings = _list_dataset_categories(X, sample_weight) if isinstance(X, Dataset) else {}
        return _apply_changes(signature, strings, {})
    rows = find_used_rows(sample_weight, len(cells)) if needs_encoding(cells) else None
    table = open_frame(cells if rows is None else take_frame_rows(cells, rows), "X")
    strings = {}
    for column in encoder.columns:
        if isinstance(column, CategoricalColumn):
            with locate_errors(table, column.index):
                strings[column.name] = table.get_strings(column.index)
                column.match_levels(strings[column.name])  # for the location of any error
    texts = {column.name: table.get_texts(column.index) for column in encoder.text_columns}
    return _apply_changes(signature, strings, texts)


def sort_terms(signature: Signature) -> FeatureIndexMap | None:
    """Return the map to sorted vocabularies, if any is in another order."""
    columns = signature.encoder.text_columns if signature.encoder else ()
    unsorted = [column.name for column in columns if not column.vocabulary.index.is_sorted]
    return _apply_changes(signature, {}, dict.fromkeys(unsorted))


def _list_dataset_categories(dataset: Dataset, sample_weight: Any) -> dict[str, Strings]:
    """Return the categories that occur, of a dataset that was read with its own."""
    if not (dataset.schema and dataset.schema.categories):
        return {}
    rows = find_used_rows(sample_weight, dataset.X.shape[0])
    X = dataset.X if rows is None else dataset.X[rows]
    used_names = set(compress(dataset.feature_names, (X > 0).sum(axis=0)))
    return {
        name: Strings.from_cells(level for level in levels if f"{name}={level}" in used_names)
        for name, levels in dataset.schema.categories.items()
    }


def _apply_changes(
    signature: Signature, strings: dict[str, Strings], texts: dict[str, Any]
) -> FeatureIndexMap | None:
    """New categories follow the old ones, whose codes then stay the same."""
    if not (encoder := signature.encoder) or not (strings or texts):
        return None
    columns, text_columns, blocks = list(encoder.columns), list(encoder.text_columns), []
    categories = dict(signature.file_schema.categories)
    start = 0
    for index, column in enumerate(encoder.columns):
        blocks.append(start + np.arange(column.n_features))
        start += column.n_features
        if not (isinstance(column, CategoricalColumn) and column.name in strings):
            continue
        if added := _find_new_categories(column, strings[column.name]):
            categories[column.name] = column.categories + added
            columns[index] = replace(column, categories=categories[column.name])
            blocks.append(np.full(len(added), NEW))
    if not texts and len(blocks) == len(columns):
        return None
    for index, text_column in enumerate(encoder.text_columns):
        origins = np.arange(text_column.n_features)
        if text_column.name in texts:
            vocabulary, origins = text_column.vocabulary.add_texts(texts[text_column.name])
            text_columns[index] = replace(text_column, vocabulary=vocabulary)
        blocks.append(np.where(origins == NEW, NEW, start + origins))
        start += text_column.n_features
    signature = replace(
        signature,
        file_schema=replace(signature.file_schema, categories=categories),
        encoder=replace(encoder, columns=columns, text_columns=text_columns),
    )
    return FeatureIndexMap(np.concatenate(blocks), signature)


def _find_new_categories(column: CategoricalColumn, strings: Strings) -> list[str]:
    """Return the most frequent ones, as far as the bound allows."""
    counts = strings.count_levels() * (column.match_levels(strings)[:-1] == 0)
    order = np.argsort(-counts, stable=True)[: np.count_nonzero(counts)]
    # A sentence in the wrong column must not be stored as a name.
    is_sentence = (strings.levels[index].count(" ") >= MIN_SENTENCE_SPACES for index in order)
    order = order[(counts[order] > 1) | ~np.fromiter(is_sentence, bool)]
    levels = dict.fromkeys(strings.levels[index] for index in order.tolist())
    names = [level for level in levels if not is_missing_name(level)]
    return sorted(names[: max(0, MAX_GROWN_CATEGORIES - column.n_features)])
