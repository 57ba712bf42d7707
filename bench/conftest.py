import time
from importlib import import_module

import pytest

SECONDS = 0.4  # that each contender is given to show its best time


@pytest.fixture
def timed(benchmark):
    """Verify a job's result, then time it for one cell of a table."""

    def run(table, row, column, job, verify, per=1):
        start = time.perf_counter()
        result = job()
        first = time.perf_counter() - start
        verify(result)
        del result
        benchmark.group = f"{table}: {row}"
        benchmark.extra_info.update(table=table, row=row, column=column, per=per, first=first)
        benchmark.pedantic(job, rounds=max(2 if first < 2 else 1, min(2000, int(SECONDS / first))))

    return run


@pytest.fixture(params=["fastmll", "peer"])
def compare_timings(request, timed):
    """Time fastmll's way of doing a job, or else its best peer's. One check verifies both."""

    def run(table, job, peer_name, ours, theirs, verify):
        side = ("fastmll", ours) if request.param == "fastmll" else (peer_name, theirs)
        timed(table, job, *side, verify)

    return run


def import_peer(name):
    try:
        return import_module(f"bench.peers.{name}")
    except ImportError as error:
        pytest.skip(str(error))
