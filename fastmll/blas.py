"""Limits on BLAS's threads."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

MIN_THREADED_BLAS_FLOPS = 1e5  # below this, BLAS starts no threads
MAX_SERIAL_BLAS_FLOPS = 2e9


@functools.cache
def _get_blas_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _BlasLimit:
    """The process-wide limit of one BLAS thread, which lasts while any caller holds it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: set[object] = set()
        self._limiter = contextlib.ExitStack()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._lock.acquire,
                after_in_parent=self._lock.release,
                after_in_child=self._reset_after_fork,
            )

    def _reset_after_fork(self) -> None:
        """The child process has none of the threads that hold the limit."""
        self._holders.clear()
        self._limiter.close()
        self._lock.release()

    @contextlib.contextmanager
    def hold_limit(self) -> Iterator[None]:
        holder = object()
        try:
            with self._lock:
                if not self._holders:
                    self._limiter.enter_context(_get_blas_controller().limit(limits=1))
                self._holders.add(holder)
            yield
        finally:
            with self._lock:
                self._holders.discard(holder)
                if not self._holders:
                    self._limiter.close()


limit_blas_threads = _BlasLimit().hold_limit


def limit_blas_for_flops(flops: float) -> contextlib.AbstractContextManager[None]:
    """Limit BLAS to one thread if a job of `flops` multiply-adds is short.

    BLAS threads busy-wait for 0.1 s after each job, on the cores that training needs.
    """
    is_short = MIN_THREADED_BLAS_FLOPS < flops < MAX_SERIAL_BLAS_FLOPS
    return limit_blas_threads() if is_short else contextlib.nullcontext()
