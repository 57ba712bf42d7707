"""Paths that stand for several files."""

import glob
from pathlib import Path


def list_files(path: Path) -> list[Path]:
    """Expand a directory or a glob pattern, in name order and without hidden or marker files."""
    if path.is_dir():
        names = glob.glob(f"{glob.escape(str(path))}/**/*", recursive=True)
        names = [name for name in names if _is_data_file(Path(name).relative_to(path))]
    elif not path.exists() and glob.escape(str(path)) != str(path):
        names = glob.glob(str(path), recursive=True)
    else:
        return [path]
    return sorted(filter(Path.is_file, map(Path, names)))


def _is_data_file(path: Path) -> bool:
    """Spark keeps unfinished copies in `_temporary`."""
    is_marker = any(part.startswith(("_", "~")) for part in path.parts)
    return not (is_marker or path.name.startswith(("README", "LICENSE")))
