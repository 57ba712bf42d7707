"""Timers and subprocesses."""

import os
import subprocess
import sys
import time

import numpy as np

ELAPSED, CPU = range(2)


def measure_call(function, *arguments):
    """Return the result, and the elapsed and CPU seconds."""
    start = np.array([time.perf_counter(), time.process_time()])
    result = function(*arguments)
    return result, [time.perf_counter(), time.process_time()] - start


def measure_jobs(*jobs, rounds=5, clock=ELAPSED):
    """Return each job's result and minimum time. They alternate, so noise affects them equally."""
    times = []
    for _ in range(rounds):
        results, seconds = zip(*map(measure_call, jobs), strict=True)
        times.append(seconds)
    return results, np.min(times, axis=0)[:, clock].tolist()


def measure_job(job, rounds=1, clock=ELAPSED):
    (result,), (seconds,) = measure_jobs(job, rounds=rounds, clock=clock)
    return result, seconds


def run_python(*arguments, **environment):
    """Return the process's output."""
    command, variables = [sys.executable, *map(str, arguments)], os.environ | environment
    return subprocess.run(command, check=True, capture_output=True, text=True, env=variables).stdout
