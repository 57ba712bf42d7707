"""The uncompressed size of an input, which decides whether it is read in partitions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastmll.cli.engine_options import open_engine
from fastmll.readers import DataError
from fastmll.readers.base import Options
from fastmll.readers.base.sources import OPENERS
from fastmll.readers.sizes import estimate_input_bytes

NUMBERS = np.random.default_rng(0).integers(10, size=(200_000, 4))
CONTENT = pd.DataFrame(NUMBERS, columns=[*"abc", "label"]).to_csv(index=False).encode()


def write_file(path, content):
    with OPENERS.get(path.suffix, open)(path, "wb") as file:
        file.write(content)
    return path


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz", ".zst"])
def test_a_small_file_is_measured_exactly(tmp_path, suffix):
    path = write_file(tmp_path / f"a.csv{suffix}", CONTENT)
    assert estimate_input_bytes(path, Options()) == pytest.approx(len(CONTENT))


def test_each_suffix_has_its_own_ratio(tmp_path):
    write_file(tmp_path / "a.csv", CONTENT)
    write_file(tmp_path / "b.csv.zst", CONTENT)
    write_file(tmp_path / "c.csv.zst", CONTENT)
    assert estimate_input_bytes(tmp_path, Options()) == pytest.approx(3 * len(CONTENT))


def test_a_large_file_is_extrapolated_from_its_start(tmp_path):
    content = np.random.default_rng(0).integers(48, 52, (300_000, 100), np.uint8)
    content[:, -1] = ord("\n")
    path = write_file(tmp_path / "a.csv.zst", content.tobytes())
    assert estimate_input_bytes(path, Options()) == pytest.approx(content.size, rel=0.1)


@pytest.mark.parametrize("row_count", [0, 200_000])
def test_parquet_counts_its_decoded_columns(tmp_path, row_count):
    pd.DataFrame(NUMBERS[:row_count], columns=list("abcd")).to_parquet(path := tmp_path / "a.pq")
    expected = NUMBERS[:row_count].nbytes
    assert estimate_input_bytes(path, Options()) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("name", ["a.parquet", "a.csv.gz"])
def test_a_corrupt_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(CONTENT)
    with pytest.raises(DataError, match=f"{name}.*corrupt"):
        estimate_input_bytes(tmp_path / name, Options())


def test_standard_input_is_not_read():
    assert estimate_input_bytes(Path("-"), Options()) == 0


@pytest.mark.parametrize(("megabytes", "is_partitioned"), [(20, False), (40, True)])
def test_the_limit_applies_to_the_uncompressed_text(tmp_path, megabytes, is_partitioned):
    line = b'{"text": "%s", "tags": ["a"]}\n' % (b"word " * 195)
    path = write_file(tmp_path / "a.jsonl.gz", line * (megabytes * 1000))
    with open_engine(path, Options(), 1e9, None) as engine:
        assert (engine is not None) == is_partitioned


def test_a_memory_mapped_file_is_within_any_limit(tmp_path):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (10**6, 100))
    with open_engine(tmp_path / "a.npy", Options(), 1e9, None) as engine:
        assert engine is None
