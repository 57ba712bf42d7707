"""The engine that runs tasks on a Dask cluster."""

import math
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from operator import call, getitem
from typing import Any

from dask.sizeof import sizeof
from distributed import Client, Future, get_worker

from ..data.text.documents import Documents
from ..data.training_data import TrainingData
from ..engines import Calls, Engine, Function, Handle, get_value, report_steps
from ..parallel import limit_threads, run_round_robin
from ..scorers.network.state import OptimizerState
from ..scorers.network.training.loader import Loader
from .cluster import wait_for_futures, wait_for_workers

PENDING_TASKS_PER_WORKER = 2


@sizeof.register((Documents, Loader, OptimizerState, TrainingData))
def _measure_attributes(value: Any) -> int:
    """Dask moves tasks and spills results by their size, which it finds only inside containers."""
    return sizeof(vars(value))


@dataclass(frozen=True)
class _Task:
    """It hides its arguments from Dask, which would search them for keys and copy containers."""

    arguments: Sequence[Any]  # the function, and then its arguments
    future_indices: Sequence[int]  # of the arguments that Dask passes to the call

    def __call__(self, *values: Any) -> Any:
        arguments = list(self.arguments)
        for index, value in zip(self.future_indices, values, strict=True):
            arguments[index] = value
        with limit_threads(get_worker().state.nthreads):
            return call(*arguments)


class DaskEngine(Engine):
    """A handle is a future. If its worker dies, Dask repeats the tasks that led to it."""

    may_repeat_tasks = True

    def __init__(self, client: Client, memory_limit: float = math.inf) -> None:
        self.client, self.memory_limit = client, memory_limit
        self.update_workers()

    def update_workers(self) -> None:
        """Later tasks are spread over the present workers."""
        self._addresses = wait_for_workers(self.client)
        self.n_workers = len(self._addresses)
        self._n_threads = sum(self.client.nthreads().values())

    def count_threads(self) -> int:
        return self._n_threads

    def submit_task(self, function: Function, *arguments: Any, worker: int | None = None) -> Handle:
        return self._submit_call(function, [function, *arguments], worker)

    def _submit_call(
        self, function: Function, arguments: list[Any], worker: int | None, priority: int = 0
    ) -> Handle:
        """`arguments` starts with the function or its handle. `function` only names the task."""
        indices = [index for index, value in enumerate(arguments) if isinstance(value, Future)]
        values = [None if isinstance(value, Future) else value for value in arguments]
        options: dict[str, Any] = {}
        if worker is not None:
            options = {
                "workers": self._addresses[worker % self.n_workers],
                "allow_other_workers": True,
            }
        name = getattr(function, "__name__", "task").strip("_")
        return self.client.submit(
            _Task(values, indices),
            *(arguments[index] for index in indices),
            key=f"{name}-{uuid.uuid4().hex}",
            priority=priority,
            **options,
        )

    def share_value(self, value: Any) -> Handle:
        """Unlike scattered data, a task's argument outlives the worker that received it."""
        return value if isinstance(value, Future) else self.submit_task(get_value, value)

    def run_drivers(self, drivers: Sequence[Callable[[], bool]]) -> None:
        run_round_robin(drivers, len(drivers))  # the threads only wait

    def wait_for_results(self, handles: Sequence[Handle]) -> None:
        wait_for_futures(self.client, handles)

    def gather_results(self, handles: Sequence[Handle]) -> list[Any]:
        self.wait_for_results(handles)
        return self.client.gather(list(handles))

    def _submit_calls(
        self, function: Function, calls: Calls, shared: Sequence[Any]
    ) -> Iterator[Handle]:
        """They run in order, since a worker can only read a file forwards."""
        handle, *shared = map(self.share_value, [function, *shared])
        self.wait_for_results([handle, *shared])  # or else the last call may start first
        return (
            self._submit_call(function, [handle, *arguments, *shared], index, -index)
            for index, arguments in enumerate(calls)
        )

    def iterate_results(self, function: Function, calls: Calls, *shared: Any) -> Iterator[Any]:
        pending, calls = deque[Handle](), list(calls)
        for index, future in enumerate(self._submit_calls(function, calls, shared)):
            pending.append(future)
            if len(pending) > PENDING_TASKS_PER_WORKER * self.n_workers:
                yield from self.gather_results([pending.popleft()])
            report_steps(index, len(calls))
        while pending:
            yield from self.gather_results([pending.popleft()])

    def store_results(self, function: Function, calls: Calls, *shared: Any) -> list[Handle]:
        return list(self._submit_calls(function, calls, shared))

    def map_parts(
        self, function: Function, n_parts: int, calls: Calls, *shared: Any
    ) -> list[Sequence[Handle]]:
        results = self.store_results(function, calls, *shared)
        return [
            [self.submit_task(getitem, result, part, worker=i) for i, result in enumerate(results)]
            for part in range(n_parts)
        ]

    def combine_results(self, merge: Function, handles: Sequence[Handle]) -> Handle:
        while len(handles) > 1:
            pairs = batched(handles, 2, strict=False)
            handles = [self.submit_task(merge, *pair) if pair[1:] else pair[0] for pair in pairs]
        return handles[0]

    def reduce_results(
        self, function: Function, merge: Function, calls: Calls, *shared: Any
    ) -> Any:
        pending = deque(self.store_results(function, calls, *shared))
        total, n_calls = self.combine_results(merge, list(pending)), len(pending)
        while pending:  # a result stays on its worker until its future is dropped
            self.wait_for_results([pending.popleft()])
            report_steps(n_calls - len(pending), n_calls)
        return self.gather_results([total])[0]
