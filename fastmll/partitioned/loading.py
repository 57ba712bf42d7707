"""From a `Source` to the sample and the shards that an estimator trains on."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from ..data.encoding import FeatureEncoder
from ..data.fingerprints import compute_fingerprints
from ..data.shards import Shard, Shards
from ..data.signature import Signature
from ..data.splitting import encode_groups
from ..data.targets import LabelCounts
from ..data.text.vocabulary import Vocabulary
from ..data.training_data import TrainingData
from ..engines import Engine, Handle, get_value
from ..estimators.base import BaseClassifier
from ..seeds import draw_seeds
from ..training.checkpoints import CheckpointDirectory
from ..training.progress import show_progress
from .encoding import Sample, Scatterer, Tokenizer, Totals, join_features
from .source import Block, Source

MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS, MAX_TEXT_SAMPLE_ROWS = 1000, 100_000, 30_000
MAX_FAN_OUT = 64  # of a block in the shuffle, so that the pieces grow linearly with the rows


def fit_partitions(
    estimator: BaseClassifier,
    engine: Engine,
    open_source: Callable[[], Source],
    validation: Block | None,
    checkpoints: CheckpointDirectory,
    **callback_arguments: Any,
) -> None:
    """`callback_arguments` are the X, y and metadata that callbacks receive."""

    def load_data() -> TrainingData:
        data = load_sample(estimator, engine, open_source())
        if not validation:
            return data
        arguments = data.signature, *validation[:3]
        return replace(
            data, validation=TrainingData.from_signature(*arguments, names=("X_val", "y_val"))
        )

    defaults = {"X": None, "y": None, "sample_weight": None}
    estimator._fit(load_data, checkpoints=checkpoints, **defaults | callback_arguments)


def load_sample(estimator: BaseClassifier, engine: Engine, source: Source) -> TrainingData:
    (seed,) = draw_seeds(estimator.random_state, 1)
    build_task = partial(estimator._build_task, classes=source.classes)
    example = TrainingData.from_inputs(source.example.X, source.example.y, None, build_task)
    example = estimator._prepare_labels(example)
    signature = _replace_encoder(example.signature, categories=source.categories)
    columns = signature.encoder.text_columns if signature.encoder else []

    with show_progress("encoding the partitions"):
        rate = _count_sample_rows(example, engine) / max(source.n_rows, 1)
        tokenizer = Tokenizer(source.load_block, signature, rate, seed)
        rows, samples, *documents = engine.map_parts(
            tokenizer.tokenize_block, 2 + len(columns), enumerate(source.partitions)
        )
        sample: Sample = engine.reduce_results(get_value, Sample.merge_with, zip(samples))
        del source, samples  # so that the engine can free them
    if not len(sample.rows.weights):
        raise ValueError(
            f"Too few rows have a known label and a nonzero sample_weight: {sample.n_rows}."
        )

    vocabularies, term_counts = {}, []
    with show_progress("counting the terms"):
        for column, tokens in zip(columns, documents, strict=True):
            kmer_length = column.vocabulary.kmer_length
            vocabularies[column.name], blocks = Vocabulary.fit_partitions(
                engine, tokens, kmer_length
            )
            term_counts.append(blocks)
    signature = _replace_encoder(signature, vocabularies=vocabularies)

    texts = [v.transform(t) for v, t in zip(vocabularies.values(), sample.texts, strict=True)]
    features = join_features(signature, sample.rows.X, texts)
    unit, units = sample.total_weight / sample.n_rows, sample.rows.units
    data = TrainingData(
        features.X,
        sample.rows.labels,
        (sample.rows.weights / unit).astype(np.float32),
        signature,
        unit,
        encode_groups(units, len(units)) if sample.has_groups else None,
        documents=features.documents,
        accepts_new_labels=example.accepts_new_labels,
    )
    n_entries = sum(v.count_entries() for v in vocabularies.values())
    with show_progress("shuffling the rows"):
        handles = [rows, *documents, *term_counts]
        return replace(
            data, shards=_shuffle_rows(engine, data, sample, handles, 8 * n_entries, seed)
        )


def _count_sample_rows(example: TrainingData, engine: Engine) -> int:
    X, encoder = example.X, example.signature.encoder
    row_bytes = 4 * (1 + sparse.issparse(X)) * X.size / X.shape[0] + 1
    max_rows = MAX_TEXT_SAMPLE_ROWS if encoder and encoder.text_columns else MAX_SAMPLE_ROWS
    return min(max_rows, max(MIN_SAMPLE_ROWS, int(engine.block_bytes / row_bytes)))


def _replace_encoder(
    signature: Signature,
    categories: Mapping[str, list[str]] = {},
    vocabularies: Mapping[str, Vocabulary] = {},
) -> Signature:
    if not (encoder := signature.encoder):
        return signature
    schema = signature.file_schema
    schema = replace(schema, categories={**schema.categories, **categories})
    vocabularies = {c.name: c.vocabulary for c in encoder.text_columns} | dict(vocabularies)
    encoder = FeatureEncoder.from_schema(schema, vocabularies=vocabularies)
    return replace(signature, file_schema=schema, encoder=encoder)


def _shuffle_rows(
    engine: Engine,
    data: TrainingData,
    sample: Sample,
    blocks: Sequence[Sequence[Handle]],
    text_bytes: float,
    seed: int,
) -> Shards:
    """`data` is the sample, which becomes one more shard for each worker."""
    n_workers, n_rows = engine.n_workers, len(data.weights)
    sample_fingerprints = compute_fingerprints(data)
    totals = Totals.from_data(data, sample_fingerprints)
    own_rows = Shard(data.X, data.labels, data.weights, sample.rows.units, np.arange(n_rows))
    parts = (own_rows.take_rows(slice(index, None, n_workers)) for index in range(n_workers))
    sample_handles = engine.store_results(get_value, zip(parts))
    handles, free_text = list[Handle](), list[Handle]()
    counts = LabelCounts(0, *np.zeros((2, data.signature.n_labels)))
    if sample.n_rows > n_rows:
        n_bytes = sample.n_bytes + text_bytes
        n_shards = n_workers * math.ceil(n_bytes / n_workers / engine.block_bytes + 1e-9)
        n_blocks = len(blocks[0])
        n_pieces = min(n_shards, MAX_FAN_OUT * math.ceil(n_shards / n_blocks))
        units, first_rows = np.unique(sample.rows.units, return_index=True)
        scatterer = Scatterer(
            data.signature, data.weight_unit, units, np.append(first_rows, -1), n_pieces, seed
        )
        calls = zip(range(n_blocks), *blocks, strict=True)
        *pieces, free_text_parts, total_parts = engine.map_parts(
            scatterer.scatter_block, n_pieces + 2, calls
        )
        handles = engine.store_results(Shard.concatenate_rows, _assign_pieces(pieces, n_shards))
        free_text = list(free_text_parts) if data.documents else []
        other_totals = engine.reduce_results(get_value, Totals.merge_with, zip(total_parts))
        counts, totals = other_totals.counts, totals.merge_with(other_totals)
        engine.wait_for_results(handles)
    fingerprints = totals.seen_rows.fingerprints
    return Shards(
        engine,
        handles,
        sample_handles,
        free_text,
        counts,
        sample.rows.units,
        sample.has_groups,
        fingerprints,
        totals.digest ^ zlib.crc32(np.append(sample_fingerprints, sample.rows.units)),
    )


def _assign_pieces(pieces: Sequence[Sequence[Handle]], n_shards: int) -> list[list[Handle]]:
    """`pieces[i]` has each block's piece i. A block's pieces go to evenly spaced shards."""
    shards: list[list[Handle]] = [[] for _ in range(n_shards)]
    for piece_index, handles in enumerate(pieces):
        for index, handle in enumerate(handles, piece_index * n_shards // len(pieces)):
            shards[index % n_shards].append(handle)
    return shards
