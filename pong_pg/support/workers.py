"""An object that lives in another process.

`multiprocessing` would import the caller's script again on macOS and Windows, which breaks
scripts without a main guard. These workers start from this module instead, and end when their
parent does, because their input closes.

Functions called in long-lived workers, where a worker's death costs only the call it was in.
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
from pong_pg.support.heartbeat import beat

PATIENCE, MAX_WORKERS = 60.0, 256
_CLOSED, _TICK = object(), 0.25


class WorkerError(RunError):
    """A worker raised an error, died or stopped making progress."""


class WorkerKilled(WorkerError, MachineError):
    """From outside, as when memory runs out."""


def died(status: int | None) -> WorkerError:
    from_outside = status in (-9, -15, -1)  # SIGKILL, SIGTERM and SIGHUP
    return (WorkerKilled if from_outside else WorkerError)(f"a worker died (exit status {status})")


def portable(error: BaseException) -> Exception:
    """An error that any process can unpickle."""
    ours = isinstance(error, InputError | RunError)
    kind = type(error) if ours else WorkerError
    copy: Any = kind(str(error) if ours else f"a worker failed with {first_line(error)}")
    copy.add_note("".join(traceback.format_exception(error)))
    return copy


def available_cores() -> int:
    """Fewer than the machine has, under an affinity mask or a container's quota."""
    return loky.cpu_count()


def split_evenly(count: int, parts: int) -> list[slice]:
    """At most `parts` consecutive, non-empty slices that cover range(count)."""
    parts = max(1, min(parts, count))
    return [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]


class Worker:
    """Builds `factory(*arguments)` in a new process; `send` calls a method, `receive` waits.

    `factory` must be importable. `patience` is the seconds to wait for an answer or a `beat`.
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
        self._write((0, factory, arguments))

    def send(self, method: str, *arguments: Any) -> None:
        self._calls += 1
        self._write((self._calls, method, arguments))

    def receive(self) -> Any:
        """The answer to the last `send`. Any left over from an interrupted call are dropped."""
        while True:
            call, value, error = self._next_answer()
            if call in (0, self._calls):  # 0 answers only if the object could not be built
                if error:
                    raise error
                return value

    def _next_answer(self) -> Any:
        # In short waits, so that the time for which this process was suspended does not count.
        for _ in range(math.ceil(self.patience / _TICK)):
            with contextlib.suppress(queue.Empty):
                if (answer := self._answers.get(timeout=_TICK)) is not _CLOSED:
                    return answer
                self._answers.put(_CLOSED)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(1)  # for its own exit status
                self.close()
                raise died(self.process.returncode)
        self.close()
        raise WorkerError(f"a worker made no progress for {self.patience:g} seconds")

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
    """Objects that each look after a share of some envs. The first lives in this process."""

    def __init__(self, factory: Any, common: Any, envs: Sequence[Any], processes: int) -> None:
        self._parts = split_evenly(len(envs), processes)
        self.workers = [Worker(factory, common, envs[part]) for part in self._parts[1:]]
        self.own = factory(common, envs[self._parts[0]])

    def call(self, method: str, *tables: Any) -> list[Any]:
        """Each of `tables`, and the answer, has an item for each env."""
        for worker, part in zip(self.workers, self._parts[1:], strict=True):
            worker.send(method, *(table[part] for table in tables))
        own = getattr(self.own, method)(*(table[self._parts[0]] for table in tables))
        return [item for items in (own, *map(Worker.receive, self.workers)) for item in items or ()]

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
    """A worker, with every process that it started."""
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
    for number in (signal.SIGINT, signal.SIGTERM):  # the parent decides, even if all are signalled
        signal.signal(number, signal.SIG_IGN)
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

    heartbeat.listeners.append(partial(answer, pickle.dumps((-1, None, None))))
    served = None
    while (request := requests.get()) is not _CLOSED:
        call = 0
        try:
            # Not on the listening thread: unpickling imports, and imports on two threads can clash.
            call, target, arguments = pickle.loads(request)
            if callable(target):
                served = target(*arguments)
            else:
                answer(pickle.dumps((call, getattr(served, target)(*arguments), None)))
        except Exception as error:
            answer(pickle.dumps((call, None, portable(error))))
    threading.Event().wait()  # `listen` ends the process


class _Caller:
    def __init__(self, *modules: str) -> None:
        # Importing torch makes many lasting objects, which every collection would walk again.
        gc.disable()
        for module in modules:
            import_module(module)
            beat()
        gc.freeze()
        gc.enable()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def can_fork(self) -> bool:
        """On Linux, unless a library has started threads beside this one and the listening one."""
        return len(list(Path("/proc/self/task").glob("*"))) == 2

    def call_in_child(self, function: Callable[..., Any], *arguments: Any) -> Any:
        inlet, outlet = multiprocessing.Pipe(duplex=False)

        def work() -> None:
            try:
                outlet.send((function(*arguments), None))
            except Exception as error:
                outlet.send((None, portable(error)))
            os._exit(0)  # without waiting for any thread that the function left

        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        outlet.close()
        try:
            answer, error = inlet.recv()
        except EOFError:
            child.join()
            raise died(child.exitcode) from None
        child.join()
        if error:
            raise error
        return answer


class WorkerPool:
    """`size` workers, which start at once and import `modules` while this process works on."""

    def __init__(self, size: int, *modules: str, patience: float = PATIENCE) -> None:
        self.size, self._new = size, partial(Worker, _Caller, *modules, patience=patience)
        self.workers = [self._new() for _ in range(size)]
        self._free: queue.SimpleQueue[int] = queue.SimpleQueue()
        for seat in range(size):
            self._free.put(seat)
        self._threads, self._lock, self._closed = ThreadPoolExecutor(size or 1), Lock(), False

    def submit(self, function: Any, *arguments: Any, apart: bool = False) -> Future[Any]:
        """A call that is made `apart` gets a process that no later call will use."""
        return self._threads.submit(self._call, apart, function, *arguments)

    def close(self) -> None:
        """At once, whatever they are doing."""
        with self._lock:
            self._closed = True
        for worker in self.workers:
            worker.close()
        self._threads.shutdown(cancel_futures=True)

    def _call(self, apart: bool, *call: Any) -> Any:
        seat, used_up = self._free.get(), False
        try:
            worker = self._living(seat)
            if apart and worker.call("can_fork"):  # which saves seconds of imports
                return worker.call("call_in_child", *call)
            used_up = apart
            return worker.call("call", *call)
        finally:
            if used_up:
                worker.close()
                self._living(seat)
            self._free.put(seat)

    def _living(self, seat: int) -> Worker:
        with self._lock:
            if self.workers[seat].process.poll() is not None and not self._closed:
                self.workers[seat].close()
                self.workers[seat] = self._new()
            return self.workers[seat]
