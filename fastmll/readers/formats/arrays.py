"""NumPy .npy and .npz files, and SciPy sparse .npz files."""

import zipfile
from collections.abc import Iterator
from tokenize import TokenError
from typing import Any

import numpy as np
from scipy import sparse

from ...data.validation import MAX_COLUMNS, check_matrix
from ...parallel import parallel_map
from ..base import BufferedSource, DataError, FileTable, Options, build_table

# The exceptions that NumPy, SciPy and zipfile raise for a corrupt file.
_CORRUPT_FILE_ERRORS = (
    ValueError,
    KeyError,
    TypeError,
    SyntaxError,
    TokenError,
    MemoryError,
    OverflowError,
    RuntimeError,
    zipfile.BadZipFile,
)


def parse_tables(source: BufferedSource, options: Options) -> Iterator[FileTable]:
    """The vectors of IDs, groups and classes are the table's columns."""
    main_name = "Y" if options.is_label_file else "X"
    try:
        arrays = _load_arrays(source.get_seekable())
        arrays = {main_name: arrays.popitem()[1]} if len(arrays) == 1 else arrays
        if main_name not in arrays:
            raise ValueError(
                f"expected a single array or one named {main_name}, but found {sorted(arrays)}"
            )
        matrices = {
            name: check_matrix(arrays[name], name)
            for name in ("X", "Y")
            if name in arrays and (name, arrays[name].ndim) != ("Y", 1)
        }
    except _CORRUPT_FILE_ERRORS as error:
        is_pickled = "pickle" in str(error) or "Python objects" in str(error)
        cause = (
            "it contains pickled Python objects, which are unsafe to load" if is_pickled else error
        )
        raise DataError(source.path, f"invalid or corrupt NumPy file ({cause})") from None
    row_count = arrays[main_name].shape[0]
    names = [
        name for name in dict.fromkeys(["Y", "ids", options.ids, options.groups]) if name in arrays
    ]
    if mismatches := [name for name in names if arrays[name].shape[:1] != (row_count,)]:
        raise DataError(
            source.path,
            f"{main_name} has {row_count:,} rows, but {mismatches[0]} does not",
        )
    columns = {name: arrays[name].tolist() for name in names if arrays[name].ndim == 1}
    yield build_table(
        source.path,
        range(1, row_count + 1),
        columns,
        "row",
        labels=["Y"] * ("Y" in columns),
        class_names={"Y": []},
        index=["ids"],
        feature_matrix=matrices.get("X"),
        label_matrix="Y" in matrices and (matrices["Y"],),
    )


def _load_arrays(file: Any) -> dict[str, Any]:
    """A plain .npy file is memory-mapped."""
    content = np.load(file, "r" if isinstance(file, str) else None)
    if isinstance(content, np.ndarray):
        return {"": content}
    with content:
        if "format" in content and "shape" in content:
            return {
                "": sparse.load_npz(file if isinstance(file, str) else type(file)(file.getvalue()))
            }
        arrays = parallel_map(lambda name: _load_member(content.zip, f"{name}.npy"), content.files)
        return {
            name.upper() if name in ("x", "y") else name: array
            for name, array in zip(content.files, arrays, strict=True)
        }


def _load_member(archive: zipfile.ZipFile, name: str) -> Any:
    """Check the shape first, since a small compressed file may declare a huge array."""
    with archive.open(name) as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        shape, *_ = (
            np.lib.format.read_array_header_1_0
            if is_first_version
            else np.lib.format.read_array_header_2_0
        )(file)
        if max(shape[1:], default=0) > MAX_COLUMNS:
            raise ValueError(f"{name} has the shape {shape}; the limit is {MAX_COLUMNS:,} columns")
        file.seek(0)
        return np.lib.format.read_array(file)
