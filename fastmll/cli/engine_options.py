"""The options for data that exceeds memory, and the engine that they select."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from .options import make_option

MIN_MEMORY_LIMIT = 10**9
DEFAULT_MEMORY_FRACTION = 0.8
BASE_MEMORY = 400e6  # of a process that has trained on a few rows
MEMORY_PER_INPUT_BYTE = 20  # of a fit in memory: text takes 12 to 20, and a table 4 to 20
UNITS = {"mb": 10**6, "gb": 10**9, "tb": 10**12, "mib": 2**20, "gib": 2**30, "tib": 2**40}


class MemorySize(click.ParamType):
    name = "size"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        match = re.fullmatch(r"(\d+\.?\d*) ?([mgt]i?)b?", str(value).lower())
        if not match:
            self.fail(f"expected a size such as 3GB or 1500MiB, got {value!r}")
        if (size := float(match[1]) * UNITS[match[2] + "b"]) < MIN_MEMORY_LIMIT:
            self.fail(f"must be at least 1GB, got {value!r}")
        return size


add_option = make_option("Large data options")
memory_limit = add_option(
    "--memory-limit",
    type=MemorySize(),
    help="Such as 3GB. Data that would exceed it is processed in partitions.  "
    "[default: 80% of the machine's memory]",
)
scheduler = add_option(
    "--scheduler",
    metavar="ADDRESS",
    help="Run on this Dask scheduler's workers, which must see DATA at the same path.",
)


def _get_machine_memory() -> float:
    """A container's limit counts too."""
    sizes = [float("inf")]
    with contextlib.suppress(AttributeError, ValueError):  # Windows has no sysconf
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError, ValueError):
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(sizes)


@contextlib.contextmanager
def open_engine(
    path: Path,
    reader_options: Any,
    memory_limit: float | None,
    scheduler: str | None,
    directory: Path = Path(),
    unsupported_reason: str | None = None,
    is_required: bool = False,
) -> Iterator[Any]:
    """Yield None if the data is to be read whole. Temporary files go in `directory`."""
    from ..readers.sizes import estimate_input_bytes

    limit = memory_limit or DEFAULT_MEMORY_FRACTION * _get_machine_memory()
    is_required, problem = is_required or bool(scheduler), ""
    if not is_required:
        memory = BASE_MEMORY + MEMORY_PER_INPUT_BYTE * estimate_input_bytes(path, reader_options)
        if memory <= limit:
            yield None
            return
        problem = f"may need {memory / 1e9:,.1f} GB, which exceeds --memory-limit, and "
    from ..engines import DiskEngine
    from ..readers.partitions import find_unsupported_reason

    if unsupported_reason := unsupported_reason or find_unsupported_reason(path, reader_options):
        if is_required or memory_limit:
            raise click.UsageError(
                f"{path} {problem}cannot be processed in partitions: {unsupported_reason}"
            )
        yield None
    elif scheduler:
        from ..distributed.cluster import ClusterError, connect_scheduler
        from ..distributed.engine import DaskEngine

        with connect_scheduler(scheduler) as client:
            try:
                yield DaskEngine(client, memory_limit or float("inf"))
            except ClusterError as error:
                raise click.ClickException(str(error)) from None
    else:
        yield DiskEngine(limit, directory)
