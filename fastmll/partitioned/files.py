"""Training files as a `Source`."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from ..engines import Engine
from ..readers.base import Options
from ..readers.partitions import Partition, group_files, read_partition
from ..readers.survey import Survey, survey_files
from .source import Block, Source

EXAMPLE_ROWS = 1000


def survey_training_files(engine: Engine, path: Path, options: Options) -> Survey:
    return survey_files(engine, group_files(path, engine.block_bytes // 3), options)


def open_source(engine: Engine, survey: Survey) -> Source:
    partitions, options = survey.partitions, survey.options
    (example,) = engine.gather_results([engine.submit_task(_load_example, options, partitions[0])])
    return Source(partitions, partial(_load_block, options), survey.n_labelled_rows, example)


def _load_example(options: Options, partition: Partition) -> Block:
    dataset, rows = _load_block(options, partition).X, slice(EXAMPLE_ROWS)
    vectors = dict.fromkeys(["ids", "groups", "sample_weight", "unseen_Y"])
    return Block(replace(dataset, X=dataset.X[rows], Y=dataset.Y[rows], **vectors))


def _load_block(options: Options, partition: Partition) -> Block:
    dataset = read_partition(partition, options)
    paths = partition.group.paths
    files = f"{paths[0]} to {paths[-1]}" if paths[1:] else paths[0]
    location = f"In {files}, in the block that starts at row {partition.rows.start:,} of the input"
    return Block(dataset, None, dataset.sample_weight, dataset.groups, location)
