"""Functions called in long-lived workers, where a worker's death costs only the call it was in."""

import contextlib
import gc
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from typing import Any, TypeVar

from pong_pg.support.workers import Worker, WorkerError

Answer = TypeVar("Answer")


class _Caller:
    def __init__(self, *modules: str) -> None:
        # Importing torch makes many lasting objects, which every collection would walk again.
        gc.disable()
        for module in modules:
            import_module(module)
        gc.freeze()
        gc.enable()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


def call_in_new_worker(function: Callable[..., Any], *arguments: Any) -> Any:
    """Without a pool's threads, which this process would have to wait for before it could exit."""
    with contextlib.closing(Worker(_Caller, patience=None)) as worker:
        return worker.call("call", function, *arguments)


class WorkerPool:
    """Up to `size` workers, each of which first imports `modules`."""

    def __init__(self, size: int, modules: tuple[str, ...] = ()) -> None:
        self.size, self._modules = size, modules
        self._threads = ThreadPoolExecutor(size)
        self._closers = contextlib.ExitStack()
        self._idle: list[Worker] = []
        self._lock, self._closed = threading.Lock(), False

    def start_early(self, count: int) -> None:
        """Before the first call, so that they load their modules while this process works."""
        self._idle += [self._new_worker() for _ in range(min(count, self.size))]

    def stop_growing(self) -> None:
        """Between calls. For work that is too short to be worth starting a worker."""
        self._threads.shutdown()
        self.size = max(1, len(self._idle))
        self._threads = ThreadPoolExecutor(self.size)

    def submit(self, function: Callable[..., Answer], *arguments: Any) -> Future[Answer]:
        return self._threads.submit(self._call, function, *arguments)

    def close(self) -> None:
        """At once, whatever they are doing."""
        with self._lock:
            self._closed = True
        self._closers.close()  # goes on to the rest after a second Ctrl-C
        self._threads.shutdown(cancel_futures=True)

    def _new_worker(self) -> Worker:
        worker = Worker(_Caller, *self._modules, patience=None)
        self._closers.callback(worker.close)
        return worker

    def _free_worker(self) -> Worker:
        with self._lock:
            if self._closed:
                raise WorkerError("the workers were stopped")
            while self._idle:
                if (worker := self._idle.pop()).process.poll() is None:
                    return worker
            return self._new_worker()

    def _call(self, *call: Any) -> Any:
        worker = self._free_worker()
        try:
            answer = worker.call("call", *call)
        except Exception:
            worker.close()
            raise
        self._idle.append(worker)
        return answer
