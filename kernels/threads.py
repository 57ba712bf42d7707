"""How the threads that train one network divide the work and wait for each other."""

from .jit import internal_kernel
from .layout import ThreadContext
from .simd import atomic_increment, atomic_read, atomic_write, yield_core
from .workspace import ABANDONED, ARRIVALS, COUNTER_SPACING

MAX_SPINS = 2000  # a microsecond or two; a longer wait may mean that a thread has no core


@internal_kernel
def wait_for_counter(context: ThreadContext, counter: int, minimum: int) -> None:
    """Return when a counter reaches `minimum`, or when Python has abandoned the call."""
    spins = 0
    while atomic_read(context.counters, counter) < minimum:
        spins += 1
        if spins > MAX_SPINS:
            if atomic_read(context.counters, ABANDONED):
                return
            yield_core()


@internal_kernel
def wait_at_barrier(context: ThreadContext) -> None:
    """Return when all the threads have arrived here."""
    if context.size > 1:
        arrivals = atomic_increment(context.counters, ARRIVALS)
        wait_for_counter(context, ARRIVALS, (arrivals // context.size + 1) * context.size)


@internal_kernel
def get_block_count(context: ThreadContext) -> int:
    """Return the blocks that this thread has published. Each passes through all the threads."""
    return context.counters[COUNTER_SPACING * (context.thread + 1)]


@internal_kernel
def wait_for_block(context: ThreadContext, block: int) -> None:
    if context.thread:
        wait_for_counter(context, COUNTER_SPACING * context.thread, block)


@internal_kernel
def publish_block(context: ThreadContext, block: int) -> None:
    atomic_write(context.counters, COUNTER_SPACING * (context.thread + 1), block)


@internal_kernel
def get_thread_range(context: ThreadContext, count: int, granularity: int) -> tuple[int, int]:
    """This thread's range of `count` items, with bounds at multiples of `granularity`."""
    n_chunks = (count + granularity - 1) // granularity
    start = n_chunks * context.thread // context.size
    stop = n_chunks * (context.thread + 1) // context.size
    return min(start * granularity, count), min(stop * granularity, count)
