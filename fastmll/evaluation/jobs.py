"""Running the folds in parallel."""

import math
from collections.abc import Callable, Sequence
from typing import Any

# scikit-learn reads these two from sys.modules, and fails if another thread is still importing one.
import pandas  # noqa: F401
import pyarrow  # noqa: F401
from joblib import Parallel, delayed
from joblib.parallel import ThreadingBackend, get_active_backend

from ..parallel import count_usable_cores, limit_threads, parallel_map, resolve_n_jobs, run_in_scope


def _count_threads(job_count: int, n_cores: int) -> int:
    """Spread a partial last round of jobs over the earlier rounds, so that no core is idle.

    That takes more threads than cores, so it requires a process that has no further cores.
    """
    if job_count <= n_cores or n_cores < count_usable_cores():
        return n_cores
    return math.ceil(job_count / (job_count // n_cores))


def run_jobs(
    jobs: Sequence[Callable[[], Any]],
    is_fastmll: bool,
    n_jobs: int | None,
    on_end: Callable[[], Any],
) -> list[Any]:
    """Our kernels release the GIL, and get threads. Other estimators may not, and get processes."""

    def report_result(result: Any) -> Any:
        on_end()
        return result

    n_cores = resolve_n_jobs(n_jobs)
    prefer = "threads" if is_fastmll else None
    if is_fastmll and isinstance(get_active_backend(prefer)[0], ThreadingBackend):
        # joblib's threads would poll for jobs.
        thread_count = _count_threads(len(jobs), n_cores)
        return parallel_map(lambda job: report_result(job()), jobs, thread_count)
    n_workers = min(n_cores, len(jobs))
    parallel = Parallel(n_workers if n_jobs != -1 else -1, return_as="generator", prefer=prefer)
    with limit_threads(n_cores // n_workers) as scope:
        return list(map(report_result, parallel(delayed(run_in_scope)(scope, job) for job in jobs)))
