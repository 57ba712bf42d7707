"""Errors and warnings that name a file."""

from typing import Any

from ...data.encoding import normalize_name
from ...diagnostics import warn_caller


class DataError(ValueError):
    """A file is invalid, unsupported or ambiguous."""

    def __init__(self, path: Any, cause: str, location: str | None = None) -> None:
        super().__init__(f"{path}{f', {location}' if location else ''}: {cause}")
        self.path, self.cause, self.location = path, cause, location

    def __reduce__(self) -> tuple[Any, ...]:
        return DataError, (self.path, self.cause, self.location)


def format_names(names: Any) -> str:
    """Return the first ten names, with escapes for any unprintable characters."""
    texts = (str(name)[:60] or "(blank)" for name in names[:10])
    listing = ", ".join(text if text.isprintable() else repr(text) for text in texts)
    return listing + ", ..." * (len(names) > 10)


def warn(path: Any, message: str) -> None:
    warn_caller(f"{path}: {message}")


def warn_ignored(path: Any, names: Any, description: str) -> None:
    if names:
        warn(path, f"ignored {len(names):,} {description}: {format_names(names)}")


def warn_similar_names(path: Any, names: Any, description: str) -> None:
    """Letter case distinguishes some names, such as those of genes, so they are not merged."""
    first_names = {normalize_name(name): name for name in reversed(names)}
    if pairs := [
        f"{first!r} and {name!r}"
        for name in names
        if (first := first_names[normalize_name(name)]) != name
    ]:
        warn(
            path,
            f"{description} that differ only in letter case or normalization are not merged: "
            f"{', '.join(pairs[:5])}",
        )
