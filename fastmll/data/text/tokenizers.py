"""Splitting free text into words, and biological sequences into k-mers."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import regex

from fastmll_kernels.cython.tokens import encode_chunks, encode_tokens

from ...lazy import pa, pc
from ...parallel import parallel_map
from ..matrices import make_slices, subsample_rows
from .documents import Documents, Ragged

# Scripts without word separators yield one token per character, and hence character bigrams.
_UNSPACED = r"\p{Line_Break=Ideographic}\p{Line_Break=CJ}\p{Line_Break=Complex_Context}"
_TOKEN = regex.compile(
    rf"\n|[\w--[{_UNSPACED}]]+(?:(?<=\pL)(?:\+\+|#)(?!\pL))?|[{_UNSPACED}\p{{So}}?!]\pM*", regex.V1
)
IGNORED_CHARACTERS = "\xad\ufe0e\ufe0f\ufeff™"  # soft hyphen, variation selectors, BOM, trademark
MAX_SERIAL_BYTES = 1 << 18
BATCH_BYTES = 1 << 22  # of text per tokenization job

# One run of 20 letters, which may be wrapped in lines or blocks; or of 8 standard residues.
_SEQUENCE = (
    r"^\s*([A-Za-z*]{20,}(\n[A-Za-z*]+)?|([A-Za-z]{10,}\s+){3,}[A-Za-z*]*"
    r"|[AC-IK-NP-TVWY*]{8,}|[ACGU]{8,})\s*$"
)
MIN_SEQUENCE_FRACTION = 0.9  # of a column's texts; also of the letters that must be nucleotides
PROTEIN_KMER_LENGTH = 3  # 8,000 distinct k-mers
NUCLEOTIDE_KMER_LENGTH = 6  # 4,096


def tokenize_words(texts: Any) -> Documents:
    """Tokenize a string array, parsing each distinct whitespace-delimited chunk only once."""
    row_chunks, lines = _encode_chunks(texts.fill_null("") if texts.null_count else texts)
    chunks = lines.split("\n")[:-1]
    for character in "" if lines.isascii() else IGNORED_CHARACTERS:
        lines = lines.replace(character, "")
    tokens = _TOKEN.findall(unicodedata.normalize("NFKC", lines).casefold())
    starts, codes, words = encode_tokens(tokens)
    return Documents(row_chunks, chunks, Ragged(starts, codes), words)


def tokenize_phrases(phrases: Sequence[str]) -> Documents:
    """A lone surrogate, as from a file name, is no error."""
    encoded = [phrase.encode(errors="replace") for phrase in phrases]
    return tokenize_words(pa.array(encoded, pa.large_string()))


def _encode_chunks(texts: Any) -> tuple[Ragged, str]:
    """Return each text's codes of chunks, and a line for each distinct chunk."""
    _, offset_buffer, data = texts.buffers()
    offset_dtype = np.int32 if pa.types.is_string(texts.type) else np.int64
    offsets = np.frombuffer(offset_buffer, offset_dtype, texts.offset + len(texts) + 1)
    offsets = np.asarray(offsets[texts.offset :], np.int64)
    n_bytes = int(offsets[-1] - offsets[0])
    if n_bytes <= MAX_SERIAL_BYTES:
        starts, codes, lines = encode_chunks(data, offsets)
        return Ragged(starts, codes), lines.decode()
    batches = parallel_map(
        lambda rows: encode_chunks(data, offsets[rows.start : rows.stop + 1]),
        make_slices(len(texts), 1, -(-len(texts) // (2 * (n_bytes // BATCH_BYTES) + 2))),
    )
    # Each batch's distinct chunks are one text, whose codes translate the batch's.
    batch_offsets = np.cumsum([0, *(len(lines) for _, _, lines in batches)])
    bounds, code_map, lines = encode_chunks(b"".join(b[2] for b in batches), batch_offsets)
    lengths = np.concatenate([np.diff(starts) for starts, _, _ in batches])
    codes = [code_map[bound:][b[1]] for bound, b in zip(bounds, batches, strict=False)]
    return Ragged.from_lengths(lengths, np.concatenate(codes)), lines.decode()


def select_kmer_length(texts: Any) -> int:
    """Return k for protein or nucleotide sequences, or 0 for free text."""
    sample = texts.take(subsample_rows(np.arange(len(texts)), 500))
    sample = sample.filter(pc.not_equal(sample, ""))
    sequences = sample.filter(pc.match_substring_regex(sample, _SEQUENCE))
    if len(sequences) <= MIN_SEQUENCE_FRACTION * len(sample):
        return 0
    is_nucleotide = np.isin(_extract_letters(sequences).items, list(b"ACGTUN"))
    is_protein = is_nucleotide.sum() < MIN_SEQUENCE_FRACTION * len(is_nucleotide)
    return PROTEIN_KMER_LENGTH if is_protein else NUCLEOTIDE_KMER_LENGTH


def tokenize_kmers(texts: Any, kmer_length: int) -> Documents:
    """Each window of `kmer_length` letters is a word."""
    starts, letters = _extract_letters(texts)
    padded = np.append(letters - ord("A"), np.zeros(kmer_length, np.int32))
    keys = np.zeros(len(letters), np.int32)
    for offset in range(kmer_length):
        keys *= 26
        keys += padded[offset : offset + len(letters)]
    is_complete = np.ones(len(letters), bool)
    for distance in range(1, kmer_length):  # from the end of a sequence
        is_complete[starts[starts >= distance] - distance] = False
    encoded = pa.array(keys[is_complete]).dictionary_encode()
    digits = encoded.dictionary.to_numpy()[:, None] // 26 ** np.arange(kmer_length)[::-1] % 26
    kmers = (digits + ord("A")).astype(np.uint32).view(f"U{kmer_length}").ravel().tolist()
    lengths = np.maximum(np.diff(starts) - kmer_length + 1, 0)
    identity = Ragged.from_lengths(np.ones(len(kmers), int), np.arange(len(kmers)))
    return Documents(Ragged.from_lengths(lengths, encoded.indices), kmers, identity, kmers)


def _extract_letters(texts: Any) -> Ragged:
    """Return the codes of each text's ASCII letters, in upper case."""
    letters = pc.replace_substring_regex(pc.ascii_upper(texts.fill_null("")), "[^A-Z]+", "")
    codes = np.frombuffer("".join(letters.to_pylist()).encode(), np.uint8)
    return Ragged.from_lengths(pc.binary_length(letters).to_numpy(), codes)
