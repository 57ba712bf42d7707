"""Compiling at run time, through a disk cache whose every failure costs only a compilation."""

import contextlib
import hashlib
import secrets
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba.core import caching
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from ..target import LANES, compute_source_hash
from .objects import compile_object

_SOURCE_HASH = compute_source_hash()
_pending_notices = ["fastmll: compiling kernels for this CPU (once only)..."]


def _compute_checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(4)


def _list_cache_paths(name: str, codegen: Any) -> Iterator[Path]:
    """In Numba's directories: NUMBA_CACHE_DIR or else beside the source; then the user's own."""
    key = _SOURCE_HASH, numba.__version__, codegen.magic_tuple(), LANES, numba.config.BOUNDSCHECK
    file_name = f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc"
    named, in_tree, user_wide = caching.CacheImpl._locator_classes[:3]
    for locator in named if numba.config.CACHE_DIR else in_tree, user_wide:
        yield Path(locator(_list_cache_paths, __file__).get_cache_path(), file_name)


def _read_object(paths: list[Path]) -> bytes | None:
    for path in paths:
        with contextlib.suppress(OSError):
            content = path.read_bytes()
            if content[4:] and content[:4] == _compute_checksum(content[4:]):
                return content[4:]
    return None


def _write_object(paths: list[Path], payload: bytes) -> None:
    for path in paths:
        temporary_path = path.with_suffix(f".{secrets.token_hex(4)}.tmp")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.write_bytes(_compute_checksum(payload) + payload)
            temporary_path.replace(path)
            return
        except OSError:
            with contextlib.suppress(OSError):
                temporary_path.unlink()


def _print_notice() -> None:
    """Tell a user at a terminal why the first call is slow."""
    with contextlib.suppress(AttributeError, ValueError):  # stderr may be any writer
        if _pending_notices and sys.stderr.isatty():
            print(_pending_notices.pop(), file=sys.stderr)


@global_compiler_lock
def load_object(name: str) -> Callable[[str], int]:
    """Load a kernel into Numba's engine, and return a function from a symbol to its address."""
    codegen = cpu_target.target_context.codegen()
    paths = list(_list_cache_paths(name, codegen))
    if not (payload := _read_object(paths)):
        _print_notice()
        _write_object(paths, payload := compile_object(name, codegen._tm))
    engine = codegen._engine._ee
    engine.add_object_file(binding.ObjectFileRef.from_data(payload))
    engine.finalize_object()
    return engine.get_global_value_address
