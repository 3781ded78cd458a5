"""Runs work in other processes, so that it can use more cores, and may crash or hang safely.

- A `Worker` keeps one object in another process, and calls its methods.
- `Shares` divides the parallel envs between this process and several workers.
- A `WorkerPool` calls functions in workers, and replaces any worker that dies.

`multiprocessing` would import the caller's script again on macOS and Windows, which breaks
scripts without a main guard. These workers start from this module instead. They end when their
parent does, because their input closes.
"""

import contextlib
import gc
import math
import multiprocessing
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from threading import Lock
from typing import IO, Any

import loky

from pong_pg.support import heartbeat
from pong_pg.support.errors import InputError, MachineError, RunError, first_line
from pong_pg.support.interrupts import ignore_stop_requests

MAX_WORKERS = 256
PATIENCE = 60.0  # seconds without a sign of progress, after which a worker counts as hung
IMPORT_PATIENCE = 600.0  # importing torch from a cold or network disk can take minutes

# Calls are numbered from 1, and an answer carries its call's number. Two numbers are special.
_BUILDING = 0
_HEARTBEAT = -1
_CLOSED = object()  # follows the last message from a pipe
_POLL_SECONDS = 0.25


class WorkerError(RunError):
    """A worker raised an error, died or stopped making progress."""


class WorkerHung(WorkerError):
    """A worker showed no progress for too long, so it was ended."""


class WorkerDied(WorkerError):
    """A worker's process ended in the middle of a call."""


class WorkerKilled(WorkerDied, MachineError):
    """Something outside ended a worker, as the system does when memory runs out."""


def _death_error(status: int | None) -> WorkerError:
    message = f"a worker died (exit status {status})"
    if status in (-9, -15, -1):  # SIGKILL, SIGTERM and SIGHUP
        return WorkerKilled(message)
    return WorkerDied(message)


def _picklable(error: BaseException) -> Exception:
    """A copy of the error that any process can unpickle, with its traceback as a note."""
    if isinstance(error, InputError | RunError):
        copy: Exception = type(error)(str(error))
    else:
        copy = WorkerError(f"a worker failed with {first_line(error)}")
    copy.add_note("".join(traceback.format_exception(error)))
    return copy


def available_cores() -> int:
    """How many cores this process may use. In a container, that can be fewer than it sees."""
    return loky.cpu_count()


def split_evenly(count: int, parts: int) -> list[slice]:
    """At most `parts` consecutive, non-empty slices that cover range(count)."""
    parts = max(1, min(parts, count))
    return [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]


class Worker:
    """Builds `factory(*arguments)` in a new process; `send` calls a method, `receive` waits.

    `factory` must be importable. `patience` is how many seconds the worker may go without
    answering or calling `heartbeat.beat`.
    """

    def __init__(self, factory: Any, *arguments: Any, patience: float = PATIENCE) -> None:
        self.patience = patience
        start = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as w; w.serve()"
        self.process = subprocess.Popen(
            [sys.executable, "-c", start, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Workers fill the cores already; a BLAS pool in each would only fight for them.
            # Torch's usual way to ask whether there is a GPU rules out a later fork.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"},
            # Ctrl-C is for the parent, which still needs its workers to save their state.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        pipe = (self.process.stdout, self._answers)
        threading.Thread(target=_read, args=pipe, daemon=True).start()
        self._finalizer = weakref.finalize(self, _end, self.process)
        self._calls = 0
        self._write((_BUILDING, factory, arguments))

    def send(self, method: str, *arguments: Any) -> None:
        self._calls += 1
        self._write((self._calls, method, arguments))

    def receive(self, patience: float | None = None) -> Any:
        """The answer to the last `send`. Answers left over from interrupted calls are dropped."""
        while True:
            call, value, error = self._next_answer(patience or self.patience)
            if call in (_BUILDING, self._calls):  # building is answered only if it fails
                if error:
                    raise error
                return value

    def _next_answer(self, patience: float) -> Any:
        # We count short waits, so that time for which this process was suspended is left out.
        for _ in range(math.ceil(patience / _POLL_SECONDS)):
            try:
                answer = self._answers.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if answer is not _CLOSED:
                return answer
            self._answers.put(_CLOSED)  # so that later calls fail at once too
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(1)  # killing it first would hide its own exit status
            self.close()
            raise _death_error(self.process.returncode)
        self.close()
        raise WorkerHung(f"a worker made no progress for {patience:g} seconds")

    def call(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def close(self) -> None:
        self._finalizer()

    def _write(self, message: object) -> None:
        assert self.process.stdin is not None
        # A dead worker is reported by `receive`, with its own last error if it had one.
        with contextlib.suppress(OSError, ValueError):
            self.process.stdin.write(pickle.dumps(pickle.dumps(message)))
            self.process.stdin.flush()


class Shares:
    """Divides `envs` into shares, and builds `factory(common, share)` for each of them.

    The first object lives in this process, and each of the others in a worker.
    """

    def __init__(self, factory: Any, common: Any, envs: Sequence[Any], processes: int) -> None:
        self._parts = split_evenly(len(envs), processes)
        self.workers = [Worker(factory, common, envs[part]) for part in self._parts[1:]]
        self.own = factory(common, envs[self._parts[0]])

    def call(self, method: str, *tables: Any) -> list[Any]:
        """Calls `method` on all shares at once. Each table, and the result, has an item an env."""
        for worker, part in zip(self.workers, self._parts[1:], strict=True):
            worker.send(method, *(table[part] for table in tables))
        own = getattr(self.own, method)(*(table[self._parts[0]] for table in tables))
        answers = [own] + [worker.receive() for worker in self.workers]
        results = []
        for answer in answers:
            if answer is not None:
                results += answer
        return results

    def close(self) -> None:
        for share in (self.own, *self.workers):
            share.close()


def _end(process: "subprocess.Popen[bytes]") -> None:
    _kill_group(process.pid)
    process.kill()
    process.wait()
    assert process.stdin is not None
    with contextlib.suppress(OSError):
        process.stdin.close()


def _kill_group(leader: int) -> None:
    """Kills a worker, and every process that it started."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(leader, signal.SIGKILL)


def _read(stream: IO[bytes], messages: "queue.SimpleQueue[Any]") -> None:
    try:
        with stream, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                messages.put(pickle.load(stream))
    finally:
        messages.put(_CLOSED)


def serve() -> None:
    """The worker's side: build the object, then answer calls until the input closes."""
    ignore_stop_requests()
    # On Windows, loading a library can wait for ever on a stdin that another thread is reading.
    source = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # stray prints must not land among the answers
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        _read(source, requests)
        _kill_group(os.getpid())  # even in the middle of a long call: nobody is left to answer
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()

    def answer(message: bytes) -> None:
        with contextlib.suppress(OSError):
            answers.write(message)
            answers.flush()

    heartbeat.listeners.append(partial(answer, pickle.dumps((_HEARTBEAT, None, None))))
    served = None
    while (request := requests.get()) is not _CLOSED:
        call = _BUILDING
        try:
            # Unpickling imports modules, so it is done here: imports on two threads can clash.
            call, target, arguments = pickle.loads(request)
            if callable(target):
                served = target(*arguments)
            else:
                answer(pickle.dumps((call, getattr(served, target)(*arguments), None)))
        except Exception as error:
            answer(pickle.dumps((call, None, _picklable(error))))
    threading.Event().wait()  # `listen` ends the process


class _Caller:
    """The object in each of a pool's workers. It calls whatever function it is sent."""

    def __init__(self, *modules: str) -> None:
        # Importing torch makes many lasting objects, which every collection would walk again.
        gc.disable()
        for module in modules:
            import_module(module)
            heartbeat.beat()
        gc.freeze()
        gc.enable()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def can_fork(self) -> bool:
        """Forking is safe on Linux, if no library has added a thread to the worker's own two."""
        return len(list(Path("/proc/self/task").glob("*"))) == 2

    def call_in_child(self, function: Callable[..., Any], *arguments: Any) -> Any:
        inlet, outlet = multiprocessing.Pipe(duplex=False)

        def work() -> None:
            ignore_stop_requests()
            try:
                outlet.send((function(*arguments), None))
            except Exception as error:
                outlet.send((None, _picklable(error)))
            os._exit(0)  # without waiting for any thread that the function left

        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        outlet.close()
        try:
            answer, error = inlet.recv()
        except EOFError:
            child.join()
            raise _death_error(child.exitcode) from None
        child.join()
        if error:
            raise error
        return answer


class WorkerPool:
    """`size` workers, which start at once and import `modules` while this process works on.

    The time that those imports take does not count against `patience`.
    """

    def __init__(self, size: int, *modules: str, patience: float = PATIENCE) -> None:
        self.size = size
        self._new_worker = partial(Worker, _Caller, *modules, patience=patience)
        self.workers = [self._new_worker() for _ in range(size)]
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()  # indices into `workers`
        for index in range(size):
            self._idle.put(index)
        self._threads = ThreadPoolExecutor(size or 1)  # each waits for one worker's answer
        self._lock = Lock()
        self._closed = False

    def submit(self, function: Any, *arguments: Any, apart: bool = False) -> Future[Any]:
        """Calls `function(*arguments)` in the next idle worker.

        With `apart`, it runs in a process that no later call will use, so it cannot affect them.
        """
        return self._threads.submit(self._call, apart, function, *arguments)

    def close(self) -> None:
        """Ends the workers at once, whatever they are doing."""
        with self._lock:
            self._closed = True
        for worker in self.workers:
            worker.close()
        self._threads.shutdown(cancel_futures=True)

    def _call(self, apart: bool, *call: Any) -> Any:
        index = self._idle.get()
        try:
            worker = self._live_worker(index)
            worker.send("can_fork")  # a new worker answers this when its imports are done
            can_fork = worker.receive(max(worker.patience, IMPORT_PATIENCE))
            if not apart:
                return worker.call("call", *call)
            if can_fork:  # a fork saves the seconds that a new worker would spend on imports
                return worker.call("call_in_child", *call)
            try:
                return worker.call("call", *call)
            finally:
                worker.close()
                self._live_worker(index)
        finally:
            self._idle.put(index)

    def _live_worker(self, index: int) -> Worker:
        """That worker, or a new one in its place if it has ended."""
        with self._lock:
            if self.workers[index].process.poll() is not None and not self._closed:
                self.workers[index].close()
                self.workers[index] = self._new_worker()
            return self.workers[index]
