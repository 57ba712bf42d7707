"""Warnings that name the user's line of code."""

import os
import sys
import warnings
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

_is_suppressed = ContextVar("is_suppressed", default=False)


def suppress_warnings() -> AbstractContextManager[Any]:
    """Only those of `warn_caller` in this thread: `catch_warnings` is not thread-safe."""
    return _is_suppressed.set(True)


def warn_caller(message: str) -> None:
    """Attribute the warning to the first caller outside this package and scikit-learn."""
    if _is_suppressed.get():
        return
    packages = filter(None, map(sys.modules.get, [__package__, "sklearn"]))
    prefixes = tuple(f"{package.__path__[0]}{os.sep}" for package in packages)
    warnings.warn(message, skip_file_prefixes=prefixes)
