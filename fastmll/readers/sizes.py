"""The uncompressed size of an input, estimated without reading all of it."""

from collections import defaultdict
from pathlib import Path

from ..io.paths import list_files
from .base import Options, open_source
from .formats import detect_format


def estimate_input_bytes(path: Path, options: Options) -> float:
    """The files with one suffix are assumed to be compressed as well as the largest is."""
    sizes_by_suffix = defaultdict[str, dict[Path, int]](dict)
    for file_path in filter(Path.is_file, list_files(path)):
        sizes_by_suffix[file_path.suffix][file_path] = file_path.stat().st_size
    return sum(
        sum(sizes.values()) * _measure_expansion(max(sizes, key=sizes.__getitem__), options)
        for sizes in sizes_by_suffix.values()
    )


def _measure_expansion(path: Path, options: Options) -> float:
    """Return the bytes that a reader loads for each byte of the file."""
    if path.suffix.lower() == ".npy":  # it is memory-mapped
        return 0
    with open_source(path, options.encoding) as source:
        if (options.format or detect_format(source, options)) == "parquet":
            from .formats.parquet import estimate_decoded_bytes

            return estimate_decoded_bytes(source) / path.stat().st_size
        return source.measure_compression_ratio()
