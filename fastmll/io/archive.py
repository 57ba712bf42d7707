"""The model file: safetensors, with JSON metadata. No pickle.

docs/model-file.md has the format. A change to it needs a migration in `migrations.py`, and
fixtures of the new version in tests/fixtures.
"""

import contextlib
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from os import PathLike
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from .atomic import open_atomic
from .migrations import VERSION, migrate_contents

MAX_HEADER_BYTES = 1 << 24  # longer metadata is a tensor, since safetensors limits its header
MIN_DEFLATED_BYTES = 256


class UnregisteredError(ValueError):
    """A valid file names a scorer or a stage that this process has not registered."""


def require(condition: Any, message: str) -> None:
    """Kernels do not check their arrays, so loading must validate them."""
    if not condition:
        raise ValueError(message)


def to_json(value: Any) -> Any:
    """JSON has no tuples, and only string keys."""
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None  # the scorers store the seeds drawn from it
    if isinstance(value, PathLike):
        return str(value)
    if hasattr(value, "to_dict"):
        value = value.to_dict()
    if isinstance(value, Mapping):
        return {"dict": [to_json(list(item)) for item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": to_json(list(value))}
    if isinstance(value, set | frozenset):
        return sorted(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(map(to_json, value)) if isinstance(value, list | range) else value


def from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return (
            dict(from_json(value["dict"])) if "dict" in value else tuple(from_json(value["tuple"]))
        )
    return list(map(from_json, value)) if isinstance(value, list) else value


def decompress_bytes(tensor: NDArray[Any]) -> bytes:
    return zlib.decompressobj().decompress(tensor.tobytes(), 1 << 31)


def _deflate_tensor(tensor: NDArray[Any]) -> NDArray[np.uint8]:
    """Shuffle the bytes into planes of equal significance, which compress better."""
    planes = tensor.reshape(-1, 1).view(np.uint8).T
    level = 6 if planes.size < 1 << 20 else 1  # level 1 is several times as fast
    return np.frombuffer(zlib.compress(planes.tobytes(), level), np.uint8)


def _inflate_tensor(deflated: NDArray[Any], dtype: str, shape: list[int]) -> NDArray[Any]:
    require(np.dtype(dtype).kind in "biuf", f"a tensor's dtype must be numeric, got {dtype!r}")
    planes = np.frombuffer(decompress_bytes(deflated), np.uint8).reshape(
        np.dtype(dtype).itemsize, -1
    )
    return planes.T.copy().view(dtype).reshape(shape)


def _write_tensors(file: IO[bytes], tensors: Mapping[str, NDArray[Any]], metadata: Any) -> None:
    """In the safetensors format. Its library writes an open file only from two copies of them."""
    names = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name))  # keeps them aligned
    header, end = {"__metadata__": metadata}, 0
    for name in names:
        tensor = tensors[name]
        dtype = (
            "BOOL" if tensor.dtype == bool else f"{tensor.dtype.kind.upper()}{8 * tensor.itemsize}"
        )
        offsets = end, (end := end + tensor.nbytes)
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": offsets}
    encoded = json.dumps(header, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)
    file.write(len(encoded).to_bytes(8, "little") + encoded)
    for name in names:
        file.write(np.asarray(tensors[name], tensors[name].dtype.newbyteorder("<")).data)


def _compute_checksum(description: str, tensors: Mapping[str, NDArray[Any]]) -> str:
    checksum = zlib.crc32(description.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype.name} {tensor.shape}".encode(), checksum)
        checksum = zlib.crc32(tensor.ravel().view(np.uint8), checksum)
    return f"{checksum:08x}"


@dataclass
class Archive:
    """A model file's contents, or one named section of them."""

    metadata: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, NDArray[Any]] = field(default_factory=dict)  # of all the sections
    serving: bool = False  # no training state; written with float16 weights, and compressed
    prefix: str = ""  # of this section's tensor names

    def get_section(self, name: str) -> Self:
        metadata = self.metadata.setdefault(name, {})
        return replace(self, metadata=metadata, prefix=f"{self.prefix}{name}.")

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.tensors

    def __setitem__(self, name: str, array: NDArray[Any] | None) -> None:
        """None is not stored."""
        if array is not None:
            self.tensors[self.prefix + name] = array

    def get_array(self, name: str, dtype: type, *shape: int | None) -> NDArray[Any]:
        """Return a validated tensor. None in `shape` matches any length."""
        tensor = self.tensors[self.prefix + name]
        if dtype is np.float32 and tensor.dtype == np.float16:
            tensor = tensor.astype(dtype)
        has_shape = tensor.ndim == len(shape) and all(
            size in (None, tensor.shape[axis]) for axis, size in enumerate(shape)
        )
        if tensor.dtype != dtype or not has_shape:
            raise ValueError(
                f"{self.prefix}{name} must be {dtype.__name__} of shape {shape}, "
                f"got {tensor.dtype} of shape {tensor.shape}"
            )
        return tensor

    def get_bounded_array(self, name: str, dtype: type, *shape: int | None) -> NDArray[Any]:
        """Like `get_array`, for values whose products must not overflow."""
        array = self.get_array(name, dtype, *shape)
        require(np.abs(array).max(initial=0) < 1e15, f"{self.prefix}{name} must be within ±1e15")
        return array

    def get_optional_array(self, name: str, dtype: type, *shape: int | None) -> NDArray[Any] | None:
        return self.get_array(name, dtype, *shape) if name in self else None

    def quantize_weights(self, weights: NDArray[Any]) -> NDArray[Any]:
        """Convert to float16 in a serving file, unless the weights are outside its range."""
        is_quantized = self.serving and 1e-3 < np.abs(weights).max(initial=0) < 6e4
        return weights.astype(np.float16) if is_quantized else weights

    def put_strings(self, name: str, strings: Sequence[str | int]) -> None:
        """Store them as a tensor, since safetensors limits the size of its header."""
        self[name] = np.frombuffer(zlib.compress(json.dumps(strings).encode(), 1), np.uint8)

    def get_strings(self, name: str) -> list[Any]:
        strings = json.loads(decompress_bytes(self.get_array(name, np.uint8, None)))
        is_valid = isinstance(strings, list) and set(map(type, strings)) <= {str, int}
        require(is_valid, f"{self.prefix}{name} must be a list of strings or integers")
        return strings

    def put_layers(self, name: str, layers: Sequence[NDArray[Any]]) -> None:
        for depth, layer in enumerate(layers):
            self[f"{name}.{depth}"] = layer

    def get_layers(self, name: str, sizes: Sequence[int]) -> list[NDArray[Any]]:
        require(len(sizes) > 1 and min(sizes) > 0, f"{name} must have positive layer sizes")
        return [
            self.get_array(f"{name}.{depth}", np.float32, n_inputs + 1, n_outputs)
            for depth, (n_inputs, n_outputs) in enumerate(pairwise(sizes))
        ]

    def write(self, path: str | PathLike[str]) -> None:
        tensors = {name: np.ascontiguousarray(tensor) for name, tensor in self.tensors.items()}
        deflated = {
            name: [tensor.dtype.str, tensor.shape]
            for name, tensor in tensors.items()
            if self.serving and tensor.nbytes > MIN_DEFLATED_BYTES
        }
        tensors |= {name: _deflate_tensor(tensors[name]) for name in deflated}
        description = json.dumps(self.metadata | ({"deflated": deflated} if deflated else {}))
        if self.serving or len(description) > MAX_HEADER_BYTES:
            tensors["model"] = _deflate_tensor(np.frombuffer(description.encode(), np.uint8))
            description = ""
        header = {
            "format": "fastmll",
            "version": str(VERSION),
            "model": description,
            "crc32": _compute_checksum(description, tensors),
        }
        with open_atomic(path) as file:
            _write_tensors(file, tensors, header)

    @classmethod
    @contextlib.contextmanager
    def open(cls, path: str | PathLike[str], serving: bool = False) -> Iterator[Self]:
        """Read a file of any version. An error inside the block is reported as corruption.

        With `serving`, any training state is not loaded.
        """
        with open(path, "rb"):  # raises Python's standard errors for a missing file or a directory
            pass
        try:
            with safe_open(path, "np") as file:
                header = file.metadata() or {}
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            require(
                header.get("format") == "fastmll" and header.get("version", "").isdecimal(),
                "its header has no fastmll format version",
            )
        except (SafetensorError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(f"{path} is not a fastmll model, or is corrupt: {error}") from None
        if (version := int(header["version"])) > VERSION:
            raise ValueError(
                f"{path} has format version {version}, newer than this fastmll reads "
                f"({VERSION}). Upgrade fastmll."
            )
        try:
            checksum = _compute_checksum(header["model"], tensors)
            require(header["crc32"] == checksum, "the checksum does not match the contents")
            metadata = json.loads(header["model"] or decompress_bytes(tensors.pop("model")))
            for name, layout in metadata.pop("deflated", {}).items():
                tensors[name] = _inflate_tensor(tensors[name], *layout)
            metadata, tensors = migrate_contents(metadata, tensors, version)
            yield cls(metadata, tensors, serving or "checkpoint" not in metadata)
        except UnregisteredError:
            raise
        except (
            LookupError,
            TypeError,
            ValueError,
            AttributeError,
            ArithmeticError,
            RecursionError,
            zlib.error,
        ) as error:
            cause = error if type(error) is ValueError else repr(error)
            raise ValueError(f"Corrupt model file {path}: {cause}.") from None
