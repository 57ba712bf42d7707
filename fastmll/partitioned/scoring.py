"""A model's predictions and metrics on files, partition by partition."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from operator import or_
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from ..data.dataset import Dataset
from ..data.matrices import move_columns
from ..data.signature import Signature
from ..data.training_data import TrainingData
from ..engines import Engine
from ..metrics.evaluation import Evaluation
from ..model import Model
from ..model.scoring import MAX_DENSE_SCORES, evaluate_rows
from ..readers.base import DataError, Options
from ..readers.partitions import (
    FileGroup,
    Partition,
    group_files,
    read_partition,
    scan_files,
)
from ..readers.reading import read_table

PREDICTION_BYTES = 1 << 21  # of input, whose scores may be a thousand times as large


def map_datasets[Result](
    engine: Engine,
    path: Path,
    options: Options,
    function: Callable[[Dataset, int], Iterable[Result]],
) -> Iterator[list[Result]]:
    """Yield the results for each partition and its first row's index, in order."""
    partitions = _scan_partitions(engine, group_files(path, PREDICTION_BYTES), options)
    return engine.iterate_results(_apply_function, zip(partitions), options, function)


def _scan_partitions(engine: Engine, groups: list[FileGroup], options: Options) -> list[Partition]:
    """The reader's warnings come from a sample, since each partition would repeat them."""
    partitions, sample = scan_files(engine, groups, options)
    read_table(sample, replace(options, long_format=False))
    return partitions


def _apply_function(partition: Partition, options: Options, function: Any) -> Any:
    return list(function(read_partition(partition, options), partition.rows.start))


def evaluate_files(
    engine: Engine,
    path: Path,
    options: Options,
    model: Model,
    signature: Signature,
    has_reliability: bool,
) -> tuple[Evaluation, list[str]]:
    """Also returns the tags that are not among the labels."""
    partitions = _scan_partitions(engine, group_files(path, engine.block_bytes // 3), options)
    has_tags, tags = engine.reduce_results(_list_tags, _merge_tags, zip(partitions), options)
    if not has_tags:
        raise DataError(path, "no labels. Specify the label columns with --labels.")
    with_curves = partitions[-1].rows.stop * model.n_labels <= MAX_DENSE_SCORES
    arguments = options, model, signature, sorted(tags), with_curves, has_reliability
    evaluation = engine.reduce_results(
        _evaluate_partition, _merge_evaluations, zip(partitions), *arguments
    )
    return evaluation, sorted(tags)


def _list_tags(partition: Partition, options: Options) -> tuple[bool, set[str]]:
    """Return whether the partition has labels, as a file would, and its unseen tags."""
    dataset = read_partition(partition, options, allows_no_tags=False)
    return dataset.Y is not None, set(dataset.unseen_tags)


def _merge_tags(first: tuple[bool, set[str]], second: tuple[bool, set[str]]) -> Any:
    return tuple(map(or_, first, second, strict=True))


def _evaluate_partition(
    partition: Partition,
    options: Options,
    model: Model,
    signature: Signature,
    unseen_tags: list[str],
    with_curves: bool,
    has_reliability: bool,
) -> Evaluation | None:
    dataset = read_partition(partition, options)
    if not np.any(dataset._combine_weights(1)):
        return None
    if unseen_tags:  # every partition must have the same columns
        columns = np.searchsorted(np.array(unseen_tags, object), dataset.unseen_tags)
        unseen = sparse.csr_array(dataset.unseen_Y, dtype=np.float32)
        dataset = replace(
            dataset,
            unseen_tags=unseen_tags,
            unseen_Y=move_columns(unseen, columns, len(unseen_tags)),
        )
    data = TrainingData.from_signature(signature, dataset, None)
    return evaluate_rows(model, data, None, has_reliability, with_curves)


def _merge_evaluations(first: Evaluation | None, second: Evaluation | None) -> Evaluation | None:
    return first.merge_with(second) if first and second else first or second
