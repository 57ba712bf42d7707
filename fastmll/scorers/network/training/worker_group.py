"""The threads that train one network. Their number drops while other programs use the cores.

They synchronize several times in a step, so one preempted thread stalls them all.
"""

import contextlib
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from fastmll_kernels.layout import ThreadContext
from fastmll_kernels.workspace import ABANDONED, COUNTER_SPACING

from ....parallel import ThreadPool

CALL_FLOPS = 2e9  # in one kernel call: a fraction of a second, so that Ctrl-C works
PROBE_FLOPS = 5e7  # in a new group's first call, which tests whether it has its cores
STALL_THRESHOLD_SECONDS = 0.04 if sys.platform == "win32" else 0.002  # Windows's clock is coarse
MAX_PREEMPTED_FRACTION = 0.25
MIN_BACKOFF, MAX_BACKOFF = 4, 64  # before the next probe, as multiples of the stalled time


class Contention:
    """The cores that groups have recently had. It is process-wide, so short fits adapt too."""

    n_cores = 1
    retry_time = 0.0
    backoff_factor = MIN_BACKOFF

    def limit_threads(self, n_threads: int) -> int:
        return n_threads if time.perf_counter() > self.retry_time else min(n_threads, self.n_cores)

    def record_stall(self, n_cores: int, seconds: float) -> None:
        self.n_cores = n_cores
        self.retry_time = time.perf_counter() + self.backoff_factor * min(seconds, 0.1)
        self.backoff_factor = min(4 * self.backoff_factor, MAX_BACKOFF)


contention = Contention()


class WorkerGroup(contextlib.AbstractContextManager["WorkerGroup"]):
    """A fixed number of threads. Leaving the context ends them."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.call_flops = CALL_FLOPS if size == 1 else PROBE_FLOPS
        self._counters = np.zeros(COUNTER_SPACING * (size + 2), np.int64)
        self._pool = ThreadPool(size)
        self._cpu_seconds = [0.0] * size
        self._stalled_seconds = 0.0

    def __exit__(self, *error: object) -> None:
        self._counters[ABANDONED] = 1  # releases a thread that waits for one that never started
        self._pool.__exit__()

    def _run_timed(self, job: Callable[[ThreadContext], float], thread: int) -> float:
        start = time.thread_time()
        result = job(ThreadContext(thread, self.size, self._counters))
        self._cpu_seconds[thread] = time.thread_time() - start
        return result

    def run(self, job: Callable[[ThreadContext], float]) -> float:
        """Run the job on every thread, and return the result of thread 0."""
        if self.size == 1:
            return job(ThreadContext(0, 1, self._counters))
        start = time.perf_counter()
        result = self._pool.run(partial(self._run_timed, job))
        elapsed = time.perf_counter() - start
        # Spinning counts as CPU time, so a thread falls short only while it is preempted.
        shortfall = (1 - MAX_PREEMPTED_FRACTION) * elapsed - min(self._cpu_seconds)
        self._stalled_seconds = max(0, self._stalled_seconds + shortfall)
        if self._stalled_seconds > STALL_THRESHOLD_SECONDS:
            n_cores = max(1, min(self.size - 1, int(sum(self._cpu_seconds) / elapsed)))
            contention.record_stall(n_cores, self._stalled_seconds / (1 - MAX_PREEMPTED_FRACTION))
        elif not self._stalled_seconds:
            self.call_flops = min(2 * self.call_flops, CALL_FLOPS)
            if self.call_flops == CALL_FLOPS:
                contention.backoff_factor = MIN_BACKOFF
        return result
