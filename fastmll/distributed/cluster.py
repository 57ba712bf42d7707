"""Finding a cluster, and waiting for it without hanging."""

import contextlib
import os
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

import dask
from distributed import Client, KilledWorker, default_client

from ..parallel import check_cancelled, count_usable_cores

NO_WORKER_TIMEOUT_SECONDS = 30.0  # Dask waits for ever for a worker to come back
CONNECTION_TIMEOUT_SECONDS = 10.0


class ClusterError(RuntimeError):
    """The cluster cannot finish the tasks."""


@contextlib.contextmanager
def connect_client(client: Client | None) -> Iterator[Client]:
    """The given client, or else the current one, or else that of a cluster for this block alone."""
    with contextlib.suppress(ValueError):
        client = client or default_client()
    with contextlib.ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # the weights, in each round
        if client is None:
            stack.callback(_restore_environment, dict(os.environ))
            client = stack.enter_context(
                Client(
                    n_workers=count_usable_cores(),
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                    scheduler_kwargs={"dashboard": False},
                    set_as_default=False,
                )
            )
        # A client in Dask's configuration would prevent restarts, which pickle that.
        with client.as_current():
            yield client


@contextlib.contextmanager
def connect_scheduler(address: str) -> Iterator[Client]:
    try:
        client = Client(address, timeout=CONNECTION_TIMEOUT_SECONDS, set_as_default=False)
    except OSError as error:
        raise OSError(f"Cannot connect to the Dask scheduler at {address}: {error}") from None
    with client, connect_client(client):
        yield client


def _restore_environment(original: dict[str, str]) -> None:
    """Dask leaves its workers' limits in the environment of the process that starts them."""
    limits = dask.config.get("distributed.nanny.pre-spawn-environ")
    for name in *limits, "PYTHONHASHSEED", "__DASK_PARENT_PID":
        os.environ.pop(name, None)
        os.environ.update({name: original[name]} if name in original else {})


def wait_for_workers(client: Client) -> list[str]:
    while not (addresses := client.nthreads()):  # an adaptive cluster starts them only for a task
        wait_for_futures(client, [client.submit(int, pure=False)])
    return sorted(addresses)


def _reschedule_tasks(dask_scheduler: Any) -> bool:
    """Return whether there is any worker.

    While there is none, a task that prefers a dead worker becomes unrunnable. Dask then never
    gives it to a new worker, although it allows any.
    """
    if dask_scheduler.running:
        keys = [task.key for task in dask_scheduler.unrunnable if task.loose_restrictions]
        dask_scheduler.transitions(dict.fromkeys(keys, "processing"), "fastmll-reschedule")
    return bool(dask_scheduler.workers)


def wait_for_futures(client: Client, futures: Sequence[Any]) -> None:
    """Raise if there is no worker, or if Dask cannot recompute a dead worker's data."""
    last_worker_time = time.monotonic()
    try:
        while pending := [future for future in futures if not future.done()]:
            check_cancelled()
            try:
                pending[0].exception(timeout=1)
            except TimeoutError:
                if client.run_on_scheduler(_reschedule_tasks):
                    last_worker_time = time.monotonic()
                if time.monotonic() > last_worker_time + NO_WORKER_TIMEOUT_SECONDS:
                    raise ClusterError(
                        f"The cluster has had no worker for {NO_WORKER_TIMEOUT_SECONDS:g} seconds. "
                        f"Start one with: dask worker {client.scheduler.address}"
                    ) from None
        for future in futures:
            if future.status != "finished":
                future.result()
    except (CancelledError, KilledWorker) as error:
        raise ClusterError(
            "Part of the training data was lost with a worker, and Dask cannot compute it "
            f"again: {error}"
        ) from error
