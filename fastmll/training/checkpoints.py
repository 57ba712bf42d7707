"""Files from which a killed fit resumes. They hold only arrays, and no pickle."""

import time
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..io.atomic import open_atomic

MIN_INTERVAL_SECONDS = 60.0
INTERVAL_FRACTION = 0.2  # of the time so far, since writing a large model takes seconds
SUFFIX = ".checkpoint.npz"


class CheckpointDirectory:
    """It is created with its first file. Without a `path`, no file is read or written."""

    def __init__(self, path: Path | None = None, on_resume: Callable[[Path], Any] = str) -> None:
        self.path, self._on_resume, self._start_time = path, on_resume, time.monotonic()
        self._names: set[str] = set()

    def open_file(self, *identity: Any) -> CheckpointFile:
        """`identity` must have all that the task's result depends on."""
        if not self.path:
            return CheckpointFile(None, self._start_time)
        from joblib import hash as hash_object  # slow to import

        self._names.add(name := f"{hash_object(identity)}{SUFFIX}")
        if (self.path / name).exists():
            self._on_resume(self.path / name)
        return CheckpointFile(self.path / name, self._start_time)

    def remove_files(self) -> None:
        """Those of other fits remain. A kill during a write leaves a temporary file."""
        for name in self._names:
            assert self.path
            for path in self.path / name, *self.path.glob(f".{name}.*.tmp"):
                path.unlink(missing_ok=True)


class CheckpointFile:
    """The state of one training task."""

    def __init__(self, path: Path | None, start_time: float) -> None:
        self._path, self._start_time = path, start_time
        self._save_time = start_time

    def is_due(self, is_final: bool = False) -> bool:
        """A task's final state is due unless the whole fit has been short."""
        if not self._path:
            return False
        now = time.monotonic()
        if is_final:
            return now - self._start_time >= MIN_INTERVAL_SECONDS
        interval = max(
            MIN_INTERVAL_SECONDS, INTERVAL_FRACTION * (self._save_time - self._start_time)
        )
        return now - self._save_time >= interval

    def save(self, **arrays: Any) -> None:
        assert self._path
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic(self._path) as file:
            np.savez(file, **arrays)
        self._save_time = time.monotonic()

    def load(self) -> dict[str, Any]:
        """Return no arrays if there is no valid file."""
        if not (self._path and self._path.exists()):
            return {}
        try:
            with self._path.open("rb") as file, np.load(file) as arrays:
                return dict(arrays)
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            message = f"{self._path} is corrupt ({error}), so its task starts again."
            warnings.warn(message, stacklevel=2)
            return {}
