"""The scans of texts and terms, against Python's own string operations."""

import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastmll.data.text import tokenizers
from fastmll.data.text.terms import TermIndex, WordParts
from fastmll_kernels.cython.terms import hash_terms, hash_word_terms

PREFIXES = (3, 1), (7, 6)
TEXTS = st.lists(
    st.none() | st.text("ab é雨\0\x1c\t\n\v\f\r", max_size=12) | st.text(), max_size=40
)


def get_row_chunks(documents):
    starts, codes = documents.row_chunks
    return [[documents.chunks[code] for code in row] for row in np.split(codes, starts[1:])[:-1]]


@pytest.mark.parametrize("max_serial_bytes", [0, 1 << 18])
@given(TEXTS, st.sampled_from([pa.string(), pa.large_string()]), st.integers(0, 2))
def test_chunks_are_split_at_ascii_whitespace(max_serial_bytes, texts, arrow_type, offset):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tokenizers, "MAX_SERIAL_BYTES", max_serial_bytes)
        patch.setattr(tokenizers, "BATCH_BYTES", 30)
        documents = tokenizers.tokenize_words(pa.array(texts, arrow_type)[offset:])
    expected = [re.findall(r"\S+", text or "", re.ASCII) for text in texts[offset:]]
    assert get_row_chunks(documents) == expected
    assert documents.chunks == list(dict.fromkeys(chunk for row in expected for chunk in row))
    assert documents.chunk_words.n_rows == len(documents.chunks)


def test_many_distinct_chunks_keep_their_codes():
    rows = np.random.default_rng(0).integers(200_000, size=(500, 1000)).astype(str).tolist()
    assert get_row_chunks(tokenizers.tokenize_words(pa.array(map(" ".join, rows)))) == rows


@given(st.lists(st.text(min_size=1, max_size=50)), st.integers(0, 5))
def test_hashes_of_word_parts_equal_those_of_their_strings(words, ngram_length):
    def get_terms(word):
        padded = f" {word[:40]} "
        starts = range(len(padded) - ngram_length + 1 if ngram_length else 0)
        prefixes = [word[:length] + "-" for length, minimum in PREFIXES if len(word) >= minimum]
        return [word], prefixes, ["#" + padded[start : start + ngram_length] for start in starts]

    groups = [pair for word in words for pair in enumerate(get_terms(word))]
    starts, hashes, types = hash_word_terms(words, PREFIXES, ngram_length)
    assert hashes.tolist() == hash_terms([term for _, terms in groups for term in terms]).tolist()
    assert types.tolist() == [term_type for term_type, terms in groups for _ in terms]
    assert starts.tolist() == [*np.flatnonzero(types == 0), len(types)]


@given(st.integers(0, 20_000))
def test_index_finds_exactly_its_terms(term_count):
    index = TermIndex(hash_terms(list(map(str, range(term_count)))), np.zeros(0, np.int64))
    numbers = range(0, 21_000, 97)
    columns = index.find_columns(list(map(str, numbers)), WordParts()).word_columns
    assert columns.tolist() == [number if number < term_count else -1 for number in numbers]
