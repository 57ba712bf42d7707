"""Static token embeddings from a Model2Vec model. Needs the "embeddings" extra."""

import os
import zlib
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import LINE, Float32Array
from fastmll_kernels.text_layout import TokenTable

from ...io.archive import Archive, decompress_bytes, require
from ...lazy import describe_missing_extra
from ..matrices import make_slices
from .documents import Documents, Ragged


def _import_extra(module_name: str) -> Any:
    try:
        return import_module(module_name)
    except ImportError as error:
        raise ImportError(describe_missing_extra("text_encoder", "embeddings")) from error


@dataclass(frozen=True, eq=False)
class TextEncoder:
    tokenizer_json: str
    vectors: NDArray[np.int8]  # for each token, padded to whole cache lines of float32
    scales: Float32Array  # by which each vector is multiplied

    @classmethod
    def from_pretrained(cls, name: str | PathLike[str]) -> Self:
        """Read a directory or the Hugging Face cache, or else download the model."""
        model_class = _import_extra("model2vec").StaticModel
        try:
            # A path is never a name to download.
            if isinstance(name, PathLike) or name.startswith((".", "~")) or os.path.isabs(name):
                os.stat(name)
            model = model_class.from_pretrained(name, force_download=False)
        except Exception as error:  # the hub's client and the tokenizer have no common base class
            raise ValueError(
                f"text_encoder={str(name)!r} must be the name or the directory of a Model2Vec "
                f"model, but loading it failed: {error}"
            ) from None
        n_tokens = len(model.tokens)
        table_rows = np.arange(n_tokens) if model.token_mapping is None else model.token_mapping
        vectors = np.zeros((n_tokens, -(-model.dim // LINE) * LINE), np.int8)
        scales = np.empty(n_tokens, np.float32)
        for rows in make_slices(n_tokens, model.dim):
            block = model.embedding[table_rows[rows]].astype(np.float32)
            if not np.isfinite(block).all():
                raise ValueError(f"text_encoder={str(name)!r} has NaN or infinite embeddings.")
            scales[rows] = np.abs(block).max(axis=1) / 127
            vectors[rows, : model.dim] = np.rint(block / np.maximum(scales[rows, None], 1e-30))
        if model.weights is not None:
            scales *= model.weights
        return cls(model.tokenizer.to_str(), vectors, scales / np.abs(scales).max(initial=1e-30))

    def __reduce__(self) -> tuple[Any, ...]:
        return TextEncoder, (self.tokenizer_json, self.vectors, self.scales)

    @property
    def n_dimensions(self) -> int:
        return self.vectors.shape[1]

    @property
    def table(self) -> TokenTable:
        return TokenTable(self.vectors, self.scales)

    @cached_property
    def tokenizer(self) -> Any:
        return _import_extra("model2vec_rs").Tokenizer.from_str(self.tokenizer_json)

    def tokenize_chunks(self, documents: Documents) -> Ragged:
        """Return the tokens of each distinct chunk."""
        tokens, starts = self.tokenizer.tokenize(documents.chunks)
        require(
            tokens.max(initial=0) < len(self.vectors),
            f"text_encoder's tokenizer has more tokens than its {len(self.vectors)} embeddings.",
        )
        return Ragged(starts, tokens)

    def get_row_tokens(self, documents: Documents) -> Ragged:
        return documents.row_chunks.expand_items(documents.get_cached(self.tokenize_chunks))

    def save(self, archive: Archive) -> None:
        compressed = zlib.compress(self.tokenizer_json.encode(), 1)
        archive["tokenizer"] = np.frombuffer(compressed, np.uint8)
        archive["token_vectors"] = self.vectors
        archive["token_scales"] = self.scales

    @classmethod
    def load(cls, archive: Archive) -> Self:
        vectors = archive.get_array("token_vectors", np.int8, None, None)
        scales = archive.get_array("token_scales", np.float32, len(vectors))
        require(
            vectors.size and not vectors.shape[1] % LINE and np.abs(scales).max() <= 1,
            f"token_vectors must have a multiple of {LINE} columns, and token_scales be within ±1",
        )
        tokenizer = decompress_bytes(archive.get_array("tokenizer", np.uint8, None))
        return cls(tokenizer.decode(), vectors, scales)
