"""Threads that share out the parts of a job inside compiled code.

A kernel takes `job` first, and loops from `first_part(job)` through `next_part(job)` while the part
is not negative. Whoever is free takes the next part, so a thread that wakes late holds nobody up.
A part must give the same result on any thread: then the number of threads changes nothing.

Waking a sleeping core takes as long as a small job, so between jobs a helper spins for a while.
A spinning thread offers its core to others all the while, in case it has to share that core.
They are plain threads, because numba's `prange` can crash beside torch's pool on macOS.
"""

import ctypes
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba import types

from pong_pg.fast.compiler import declare, helper, instruction

DONE, NUMBER, TAKEN = range(3)  # places in a job's counts. From TAKEN on, each part has one
SPINS = 10_000  # some milliseconds, on a core that nobody else wants

if sys.platform == "win32":
    _system_yield = ctypes.windll.kernel32.SwitchToThread
else:
    _system_yield = ctypes.CDLL(None).sched_yield
# Compiled code calls it by name, since an address would not hold in the cache on disk.
binding.add_symbol("pong_pg_yield", ctypes.cast(_system_yield, ctypes.c_void_p).value)


class Job(NamedTuple):
    counts: np.ndarray
    newest: np.ndarray
    """The number of the pool's last job to have begun."""
    seat: int
    """0 for the caller. No two threads have the same seat in one job."""
    favourite: int
    """Where this thread starts: far from the others, and on the data that it had last time."""


class ThreadPool:
    """The calling thread and `size - 1` helpers."""

    def __init__(self, size: int) -> None:
        self.size, self._newest = size, np.zeros(1, np.int64)
        self._helpers = ThreadPoolExecutor(max(size - 1, 1))

    def run(self, work: Callable[..., None], parts: int, *arguments: Any) -> None:
        counts, seats = np.zeros(TAKEN + parts, np.int64), min(self.size, parts)
        counts[NUMBER] = self._newest[0] + 1
        own, *others = (Job(counts, self._newest, i, i * parts // seats) for i in range(seats))
        helping = [self._helpers.submit(work, job, *arguments) for job in others]
        work(own, *arguments)
        if counts[DONE] < parts:
            self._newest += 1  # so that the helpers return
            for one in helping:
                one.result()

    def __reduce__(self) -> tuple[Any, ...]:
        return ThreadPool, (self.size,)

    def __deepcopy__(self, memo: Any) -> "ThreadPool":
        return self  # a copy of a policy needs no threads of its own

    def close(self) -> None:
        self._newest += 1
        self._helpers.shutdown()


@instruction(types.int64(types.int64[::1], types.int64))
def _count_up(builder: Any, counts: Any, which: Any) -> Any:
    """Add 1, atomically, and return the number before."""
    return builder.atomic_rmw("add", builder.gep(counts.data, [which]), which.type(1), "seq_cst")


@instruction(types.int64(types.int64[::1], types.int64))
def _read_afresh(builder: Any, counts: Any, which: Any) -> Any:
    return builder.load_atomic(builder.gep(counts.data, [which]), "acquire", 8)


@instruction(types.void())
def _give_way(builder: Any) -> None:
    """Let any other thread that is waiting for this core have it."""
    kind = ir.FunctionType(ir.IntType(32), [])
    builder.call(declare(builder, "pong_pg_yield", kind), [])


@helper
def first_part(job: Job) -> int:
    if job.seat == 0:  # the caller has let go of the GIL, which a helper needs to join in
        job.newest[0] = job.counts[NUMBER]
    return _take_part(job)


@helper
def next_part(job: Job) -> int:
    _count_up(job.counts, DONE)
    return _take_part(job)


@helper
def _take_part(job: Job) -> int:
    """When none is left, the caller waits for the job's end, and a helper for the next job."""
    counts, parts = job.counts, len(job.counts) - TAKEN
    for offset in range(parts):
        part = (job.favourite + offset) % parts
        if counts[TAKEN + part] == 0 and _count_up(counts, TAKEN + part) == 0:
            return part
    for _ in range(SPINS):
        if job.seat == 0 and _read_afresh(counts, DONE) == parts:
            break
        if job.seat > 0 and _read_afresh(job.newest, 0) > counts[NUMBER]:
            break
        _give_way()
    return -1
