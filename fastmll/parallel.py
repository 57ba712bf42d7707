"""Thread limits and parallel execution. No thread outlives the call that starts it."""

import contextlib
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral
from queue import SimpleQueue
from typing import Any

CANCEL_POLL_SECONDS = 0.1


@dataclass
class ThreadScope:
    """A job's core limit and cancellation flag."""

    cores: int
    parent: ThreadScope | None = None
    cancelled: bool = False


_current_scope: ContextVar[ThreadScope | None] = ContextVar("thread_scope", default=None)


class Cancelled(Exception):
    """Stops a job on a worker thread after Ctrl-C or an error in another job."""


@contextlib.contextmanager
def limit_threads(cores: int) -> Iterator[ThreadScope]:
    """Limit the `with` block to `cores`. On exit, cancel the jobs still running in the scope."""
    scope = ThreadScope(max(1, cores), _current_scope.get())
    token = _current_scope.set(scope)
    try:
        yield scope
    finally:
        scope.cancelled = True
        _current_scope.reset(token)


def run_in_scope[Result](scope: ThreadScope, job: Callable[..., Result], *args: Any) -> Result:
    token = _current_scope.set(scope)
    try:
        return job(*args)
    finally:
        _current_scope.reset(token)


def is_inside_thread_scope() -> bool:
    return _current_scope.get() is not None


def check_cancelled() -> None:
    """Long jobs call this between kernels, since Ctrl-C reaches only the main thread."""
    scope = _current_scope.get()
    while scope:
        if scope.cancelled:
            raise Cancelled
        scope = scope.parent


@functools.cache
def _count_cores(affinity_size: int | None) -> int:
    """`affinity_size` is the cache key, since joblib's count depends on the affinity mask."""
    from joblib import cpu_count  # respects container quotas; slow to import

    return cpu_count()


def count_usable_cores() -> int:
    """Return the number of cores that this process may use."""
    get_affinity = getattr(os, "sched_getaffinity", None)
    return _count_cores(get_affinity and len(get_affinity(0)))


def _get_process_thread_quota(fallback: str = "") -> str:
    """Return OMP_NUM_THREADS, through which joblib and Dask set a worker's thread quota.

    Dask sets it permanently in the parent process too, where `fallback` is returned instead.
    """
    if "distributed" in sys.modules and not sys.modules["multiprocessing"].parent_process():
        environ = sys.modules["dask"].config.get("distributed.nanny.pre-spawn-environ", {})
        if environ and all(os.environ.get(name) == str(value) for name, value in environ.items()):
            return fallback
    return os.environ.get("OMP_NUM_THREADS", "")


_INITIAL_THREAD_QUOTA = _get_process_thread_quota()


def is_valid_n_jobs(n_jobs: Any) -> bool:
    return n_jobs is None or (isinstance(n_jobs, Integral) and n_jobs != 0)


def resolve_n_jobs(n_jobs: int | None = None) -> int:
    """Return a thread count: None is the job's thread quota, -1 all cores, and -2 all but one."""
    if not is_valid_n_jobs(n_jobs):
        raise ValueError(f"n_jobs must be None or a nonzero integer, got {n_jobs!r}.")
    scope = _current_scope.get()
    cores = scope.cores if scope else count_usable_cores()
    if n_jobs is None:
        quota = "" if scope else _get_process_thread_quota(_INITIAL_THREAD_QUOTA)
        quota = quota.partition(",")[0].strip()  # OpenMP lists a count for each nesting level
        n_jobs = int(quota) if quota.isdecimal() and int(quota) else cores
    return max(1, min(int(n_jobs) if n_jobs > 0 else cores + 1 + int(n_jobs), cores))


class ThreadPool(contextlib.AbstractContextManager["ThreadPool"]):
    """The calling thread plus workers. Unlike standard pools, it works after main thread exit."""

    def __init__(self, size: int) -> None:
        self._errors: SimpleQueue[BaseException | None] = SimpleQueue()
        self._job_queues: list[SimpleQueue[Any]] = [SimpleQueue() for _ in range(size - 1)]
        self._workers: list[threading.Thread] = []

    def _run_worker(self, job_queue: SimpleQueue[Any]) -> None:
        while job := job_queue.get():
            try:
                job()
                self._errors.put(None)
            except BaseException as error:
                self._errors.put(error)

    def run[Result](self, job: Callable[[int], Result]) -> Result:
        """Call job(thread_index) on every thread, and return the result of job(0)."""
        for job_queue in self._job_queues[len(self._workers) :]:
            worker = threading.Thread(target=self._run_worker, args=[job_queue])
            worker.start()
            self._workers.append(worker)
        for thread_index, job_queue in enumerate(self._job_queues, 1):
            job_queue.put(functools.partial(job, thread_index))
        result = job(0)
        for _ in self._job_queues:
            if error := self._errors.get():
                raise error
        return result

    def __exit__(self, *error: object) -> None:
        for job_queue in self._job_queues:
            job_queue.put(None)
        for worker in self._workers:
            worker.join()


def run_round_robin(jobs: Iterable[Callable[[], bool]], cores: int | None = None) -> None:
    """Call each job repeatedly until it returns False, on up to `cores` threads.

    Jobs are scheduled from a FIFO queue, so any number of jobs keeps all the cores busy.
    """
    pending = deque(jobs)
    cores = cores or resolve_n_jobs()
    thread_count = max(1, min(cores, len(pending)))

    def run_pending_jobs() -> None:
        try:
            while True:
                check_cancelled()
                try:
                    job = pending.popleft()
                except IndexError:
                    return
                if job():
                    pending.append(job)
        except Cancelled:
            pass
        except BaseException:
            scope.cancelled = True
            raise

    with ThreadPool(thread_count) as pool, limit_threads(cores // thread_count) as scope:
        pool.run(lambda _: run_in_scope(scope, run_pending_jobs))
    check_cancelled()


def parallel_map[Item, Result](
    job: Callable[[Item], Result], items: Iterable[Item], cores: int | None = None
) -> list[Result]:
    """Compute [job(item) for item in items] on up to `cores` threads."""
    results: list[Any] = list(items)
    if len(results) == 1 and cores is None:
        return [job(results[0])]

    def run_item(index: int) -> bool:
        results[index] = job(results[index])
        return False

    run_round_robin([functools.partial(run_item, index) for index in range(len(results))], cores)
    return results


def consume_in_order[Item, Result](
    job: Callable[[Item], Result],
    items: Sequence[Item],
    consume: Callable[[Result], None],
    max_threads: int,
) -> None:
    """Call consume(job(item)) for each item in order, while each thread holds only one result."""
    indices, consumed_count = iter(range(len(items))), 0
    condition = threading.Condition()

    def run_next_item() -> bool:
        nonlocal consumed_count
        with condition:
            if (index := next(indices, None)) is None:
                return False
        result = job(items[index])
        with condition:
            while not condition.wait_for(lambda: consumed_count == index, CANCEL_POLL_SECONDS):
                check_cancelled()
        consume(result)
        with condition:
            consumed_count += 1
            condition.notify_all()
        return True

    run_round_robin([run_next_item] * min(max_threads, len(items)))
