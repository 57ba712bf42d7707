"""Where the tasks on partitions of rows run, and where their results stay.

A task's result is known by a handle, which later tasks take as an argument in place of the value.
`Engine` keeps the results in memory, `DiskEngine` in temporary files, and `DaskEngine` on workers.
"""

import errno
import functools
import math
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import batched
from operator import add, iadd
from pathlib import Path
from typing import Any

from .parallel import check_cancelled, consume_in_order, resolve_n_jobs, run_round_robin

type Handle = Any
type Calls = Iterable[Sequence[Any]]  # each task's leading arguments
type Function = Callable[..., Any]

MAX_BLOCK_BYTES = 1 << 27
BLOCKS_PER_MEMORY_LIMIT = 24  # so that two tasks fit, beside the model
BLOCKS_PER_TASK = 12  # of the memory limit: a task makes several copies of its block
MAX_CONCURRENT_TASKS = 4  # in one process, since each has its block in memory

# It receives the completed fraction of the current pass over the partitions.
step_observer: ContextVar[Callable[[float], None]] = ContextVar("step_observer")


def report_steps(completed_count: float, total_count: int) -> None:
    step_observer.get(float)(completed_count / total_count)


def get_value(value: Any) -> Any:
    """The task that returns its argument."""
    return value


def add_elementwise(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    """The merge function for results that are sequences of sums."""
    return list(map(add, first, second, strict=True))


class Engine:
    """Runs each task at once, on the caller's threads. A handle is the value itself."""

    n_workers = 1
    memory_limit = math.inf  # of a worker, in bytes
    may_repeat_tasks = False  # so a task must not modify its arguments

    @property
    def block_bytes(self) -> int:
        """The size of the arrays that one task may take."""
        return int(min(self.memory_limit / BLOCKS_PER_MEMORY_LIMIT, MAX_BLOCK_BYTES))

    def count_threads(self) -> int:
        """Of all the workers."""
        return resolve_n_jobs()

    def submit_task(self, function: Function, *arguments: Any, worker: int | None = None) -> Handle:
        """`worker` is taken modulo `n_workers`."""
        return function(*arguments)

    def share_value(self, value: Any) -> Handle:
        """Send a value once for all the tasks that take it."""
        return value

    def run_drivers(self, drivers: Sequence[Callable[[], bool]]) -> None:
        """Call each function, which submits tasks and waits for them, until it returns False."""
        is_bounded = resolve_n_jobs() <= MAX_CONCURRENT_TASKS
        for group in (
            [drivers] if is_bounded else batched(drivers, MAX_CONCURRENT_TASKS, strict=False)
        ):
            run_round_robin(group)

    def wait_for_results(self, handles: Sequence[Handle]) -> None:
        pass

    def gather_results(self, handles: Sequence[Handle]) -> list[Any]:
        return list(handles)

    def iterate_results(self, function: Function, calls: Calls, *shared: Any) -> Iterator[Any]:
        """Yield function(*call, *shared) for each call, in order."""
        calls = list(calls)
        for index, call in enumerate(calls):
            check_cancelled()
            yield self.submit_task(function, *call, *shared)
            report_steps(index + 1, len(calls))

    def store_results(self, function: Function, calls: Calls, *shared: Any) -> list[Handle]:
        """Store each result, which may be large. Result i stays on the worker i."""
        return list(self.iterate_results(function, calls, *shared))

    def map_parts(
        self, function: Function, n_parts: int, calls: Calls, *shared: Any
    ) -> list[Sequence[Handle]]:
        """For a function that returns `n_parts` values: return the handles of each part."""
        return list(zip(*self.iterate_results(function, calls, *shared), strict=True))

    def combine_results(self, merge: Function, handles: Sequence[Handle]) -> Handle:
        """`merge` must be associative. The order of the values is preserved."""
        return functools.reduce(merge, handles)

    def reduce_results(
        self, function: Function, merge: Function, calls: Calls, *shared: Any
    ) -> Any:
        """Return the calls' results, merged as by `combine_results`."""
        return functools.reduce(merge, self.iterate_results(function, calls, *shared))


class _SpillFile:
    """It has no name, so its space is freed with its last handle, or if the process is killed."""

    def __init__(self, directory: Path) -> None:
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile(buffering=0, dir=directory)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append_value(self, value: Any) -> _SpilledValue:
        with self._lock, open(self._file.fileno(), "r+b", closefd=False) as file:
            offset = file.seek(0, os.SEEK_END)
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        return _SpilledValue(self, offset)

    def read_value(self, offset: int) -> Any:
        with self._lock, open(self._file.fileno(), "rb", closefd=False) as file:
            file.seek(offset)
            return pickle.load(file)


@dataclass(frozen=True)
class _SpilledValue:
    file: _SpillFile
    offset: int


class DiskEngine(Engine):
    """Holds only the running tasks' arguments in memory."""

    def __init__(self, memory_limit: float, directory: Path) -> None:
        self.memory_limit, self._directory = memory_limit, directory

    def submit_task(self, function: Function, *arguments: Any, worker: int | None = None) -> Handle:
        return function(*self.gather_results(arguments))

    def gather_results(self, handles: Sequence[Handle]) -> list[Any]:
        return [h.file.read_value(h.offset) if isinstance(h, _SpilledValue) else h for h in handles]

    def store_results(self, function: Function, calls: Calls, *shared: Any) -> list[Handle]:
        (handles,) = self.map_parts(lambda *arguments: [function(*arguments)], 1, calls, *shared)
        return list(handles)

    def map_parts(
        self, function: Function, n_parts: int, calls: Calls, *shared: Any
    ) -> list[Sequence[Handle]]:
        file = _SpillFile(self._directory)

        def spill_parts(*arguments: Any) -> list[list[Handle]]:
            return [list(map(file.append_value, function(*arguments)))]

        try:
            return list(zip(*self.reduce_results(spill_parts, iadd, calls, *shared), strict=True))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                error.filename = f"a temporary file in {self._directory}"
            raise

    def reduce_results(
        self, function: Function, merge: Function, calls: Calls, *shared: Any
    ) -> Any:
        """Several tasks run at once, since most of their steps use only one core."""
        calls, total, merged_count = list(calls), None, 0

        def run_call(call: Sequence[Any]) -> Any:
            return self.submit_task(function, *call, *shared)

        def merge_result(result: Any) -> None:
            nonlocal total, merged_count
            total = merge(total, result) if merged_count else result
            report_steps(merged_count := merged_count + 1, len(calls))

        max_tasks = min(
            self.memory_limit / self.block_bytes / BLOCKS_PER_TASK, MAX_CONCURRENT_TASKS
        )
        consume_in_order(run_call, calls, merge_result, int(max_tasks))
        return total
