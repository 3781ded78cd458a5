"""Functions called in long-lived workers, where a worker's death costs only the call it was in."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from importlib import import_module
from typing import Any, TypeVar

from pong_pg.support.workers import Worker, WorkerError

Answer = TypeVar("Answer")


class _Caller:
    def __init__(self, modules: tuple[str, ...]) -> None:
        for module in modules:
            import_module(module)

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...], named: Any) -> Any:
        return function(*arguments, **named)


class WorkerPool(Executor):
    """Up to `size` workers, each of which first imports `modules`. Leaving it ends them at once."""

    def __init__(self, size: int, modules: tuple[str, ...] = ()) -> None:
        self.size, self._modules = size, modules
        self._threads = ThreadPoolExecutor(size)
        self._workers: list[Worker] = []
        self._idle: list[Worker] = []
        self._lock, self._ended = threading.Lock(), False

    def start_early(self, count: int) -> None:
        """Before the first call, so that they load their modules while this process works."""
        self._idle += [self._new_worker() for _ in range(min(count, self.size))]

    def submit(
        self, function: Callable[..., Answer], /, *arguments: Any, **named: Any
    ) -> Future[Answer]:
        return self._threads.submit(self._call, function, arguments, named)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        with self._lock:
            self._ended = True
        for worker in self._workers:
            worker.close()
        self._threads.shutdown(wait, cancel_futures=True)

    def _new_worker(self) -> Worker:
        self._workers.append(Worker(_Caller, self._modules, patience=None))
        return self._workers[-1]

    def _call(self, *call: Any) -> Any:
        with self._lock:
            if self._ended:
                raise WorkerError("the workers were stopped")
            worker = self._idle.pop() if self._idle else self._new_worker()
        try:
            answer = worker.call("call", *call)
        except Exception:
            worker.close()
            raise
        self._idle.append(worker)
        return answer
