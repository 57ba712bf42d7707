"""Atomic file writes."""

import contextlib
import errno
import glob
import os
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

STALE_SECONDS = 24 * 3600  # a temporary file this old was left by a killed process


@contextlib.contextmanager
def open_atomic(
    path: str | os.PathLike[str], mode: str = "wb", **options: Any
) -> Iterator[IO[Any]]:
    """Open a temporary file that replaces `path` if the block ends without an error."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
            with open(path, mode, **options) as file:
                yield file
            return
        target = Path(path).resolve()
        temporary = _create_temporary_path(target)
        try:
            with open(temporary, mode, **options) as file:
                if target.exists():
                    temporary.chmod(target.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = os.fspath(path)
        raise


def _create_temporary_path(target: Path) -> Path:
    """Return a new name beside the target, and remove the target's stale temporary files."""
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: its directory does not exist.")
    prefix = f".{target.name[:50]}"
    for other in target.parent.glob(f"{glob.escape(prefix)}.{'[0-9a-f]' * 8}.tmp"):
        with contextlib.suppress(OSError):
            if time.time() - other.stat().st_mtime > STALE_SECONDS:
                other.unlink()
    return target.with_name(f"{prefix}.{secrets.token_hex(4)}.tmp")
