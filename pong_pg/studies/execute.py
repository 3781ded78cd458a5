"""Carries out a study's runs, on this machine or on a Dask cluster, and records why any failed."""

import contextlib
import gc
import logging
import os
import tempfile
import time
import uuid
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

import gymnasium

from pong_pg.settings.values import Settings
from pong_pg.studies.results import Failure, read_failure, record_failure
from pong_pg.studies.study import PlannedRun, label_of
from pong_pg.support.errors import (
    Diverged,
    InputError,
    MachineError,
    RunError,
    first_line,
    require_extra,
)
from pong_pg.support.files import files_under, write_tree
from pong_pg.support.workers import WorkerError, WorkerPool
from pong_pg.training.code import kept_env, uses_own_code
from pong_pg.training.config import Config
from pong_pg.training.memory import refuse_large_steps
from pong_pg.training.run import resume, start
from pong_pg.training.trainer import open_trainer

ATTEMPTS = 2
CONNECT_SECONDS, STOP_SECONDS = 10, 30
# A worker imports these once, and the processes that it forks then have them already.
SLOW_IMPORTS = ("torch", __name__, "pong_pg.training.finish")

log = logging.getLogger(__name__)
Files = dict[str, bytes]
OnProgress = Callable[[list[PlannedRun], int], None]
"""This is called now and then, with the runs that are under way and the number that have ended."""


def still_to_do(runs: list[PlannedRun]) -> list[PlannedRun]:
    """A run that failed is tried again, but one that diverged would only diverge again."""
    waiting = []
    for run in runs:
        failure = read_failure(run.folder)
        if not run.folder.finished and not (failure and failure.status == "diverged"):
            waiting.append(run)
    return waiting


class Executor(ABC):
    """Trains a list of runs. A subclass says where."""

    @abstractmethod
    def capacity(self) -> int:
        """How many runs to have under way at once."""

    @abstractmethod
    def submit(self, run: PlannedRun) -> Any:
        """Start a run, and return a future for it."""

    @abstractmethod
    def collect(self, job: Any, run: PlannedRun) -> Failure | None:
        """Make sure that a run which has ended is in its folder, and say whether it failed."""

    @abstractmethod
    def stop(self, jobs: dict[Any, PlannedRun]) -> None:
        """End the runs that are under way, and keep their checkpoints."""

    def run_all(self, runs: list[PlannedRun], out: Path, on_progress: OnProgress) -> None:
        waiting = deque((run, 1) for run in runs)  # each with the number of its next attempt
        busy: dict[Any, tuple[PlannedRun, int]] = {}
        last_shown = 0.0
        try:
            while waiting or busy:
                while waiting and len(busy) < self.capacity():
                    run, attempt = waiting.popleft()
                    try:
                        if not run.folder.holds_run:
                            start(Config.restored(run.settings, run.given), run.folder, out)
                        busy[self.submit(run)] = run, attempt
                    except MachineError as error:
                        record_failure(run.folder, Failure("lost", str(error)))
                time.sleep(0.05)
                for job in [job for job in busy if job.done()]:
                    run, attempt = busy.pop(job)
                    failure = self.collect(job, run)
                    if failure and failure.worth_retrying and attempt < ATTEMPTS:
                        which = f"seed {run.settings['seed']} of {label_of(run.variant, run.task)}"
                        log.warning("Trying %s again: %s", which, failure.reason)
                        waiting.appendleft((run, attempt + 1))
                    else:
                        record_failure(run.folder, failure)
                if not busy or time.monotonic() > last_shown + 0.5:
                    last_shown = time.monotonic()
                    ended = len(runs) - len(waiting) - len(busy)
                    on_progress([run for run, _ in busy.values()], ended)
        except KeyboardInterrupt:
            self.stop({job: run for job, (run, _) in busy.items()})
            raise


class LocalExecutor(Executor):
    """Trains in worker processes on this machine."""

    def __init__(self, pool: WorkerPool) -> None:
        self.pool = pool

    def capacity(self) -> int:
        return 2 * self.pool.size  # so that a worker never waits for its next run

    def submit(self, run: PlannedRun) -> Any:
        path = run.folder.path.resolve()
        return self.pool.submit(train_run, path, apart=uses_own_code(run.settings))

    def collect(self, job: Any, run: PlannedRun) -> Failure | None:
        return _failure_of(job, uses_own_code(run.settings))

    def stop(self, jobs: dict[Any, PlannedRun]) -> None:
        self.pool.close()


class DaskExecutor(Executor):
    """Trains on a Dask cluster, which itself gives a lost worker's runs to another.

    A run's files travel there and back, so the machines need not share a file system.
    """

    def __init__(self, client: Any, patience: float) -> None:
        self.client = client
        self.patience = patience
        self._said_waiting = False
        self._stop_event = f"pong-pg-stop-{uuid.uuid4()}"

    def capacity(self) -> int:
        try:
            slots = sum(self.client.nthreads().values())
        except Exception as error:
            raise MachineError("the scheduler is gone. Run the same command to go on.") from error
        if not slots and not self._said_waiting:
            log.info("Waiting for a worker. Start one with `dask worker ADDRESS`.")
        self._said_waiting = not slots
        return 2 * slots  # sending every run at once would fill the scheduler's memory

    def submit(self, run: PlannedRun) -> Any:
        files = _read_files(run.folder.path)
        arguments = (files, uses_own_code(run.settings), self.patience, self._stop_event)
        return self.client.submit(train_on_dask_worker, *arguments, pure=False)

    def collect(self, job: Any, run: PlannedRun) -> Failure | None:
        try:
            failure, files = job.result()
            del files["config.toml"]  # it names paths on the other machine
            # A checkpoint needs the history to be there, and the summary needs everything else.
            order = sorted(files, key=lambda n: (n == "summary.json", n.startswith("checkpoint")))
            write_tree(run.folder.path, {name: files[name] for name in order})
            return failure
        except Exception as error:
            return Failure("lost", first_line(error), worth_retrying=True)

    def stop(self, jobs: dict[Any, PlannedRun]) -> None:
        from distributed import Event

        log.info("Stopping the cluster's runs, and fetching what they have done.")
        Event(self._stop_event, self.client).set()
        deadline = time.monotonic() + STOP_SECONDS
        while jobs and time.monotonic() < deadline:
            time.sleep(0.1)
            for job in [job for job in jobs if job.done()]:
                self.collect(job, jobs.pop(job))


@contextlib.contextmanager
def connect(address: str, patience: float) -> Iterator[DaskExecutor]:
    require_extra("distributed", "cluster", "--cluster")
    from distributed import Client

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(record=True) as warned:
            client: Any = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address} ({first_line(error)}). "
            "Start one with `dask scheduler`."
        ) from None
    for warning in warned:  # Dask warns of library versions that differ, which can change results
        log.warning("Dask: %s", warning.message)
    with client:
        yield DaskExecutor(client, patience)


# The next functions are called in worker processes.


def registrations(env: str) -> list[str]:
    """What Gymnasium's registry holds under this id, in the process that calls."""
    return [repr(spec) for spec in gymnasium.registry.values() if env in (spec.id, spec.name)]


def try_out(settings: Settings, owner: Path, limit_memory: bool) -> None:
    """Do what a run does before its first update, so that a mistake shows now and not in each."""
    config = Config.restored(settings, given=())
    if config.tensorboard:
        require_extra("tensorboard", "tensorboard", "--tensorboard")
    with kept_env(settings, owner), open_trainer(config) as trainer:
        trainer.policy.trunk.try_out()
        if limit_memory:
            refuse_large_steps(config, trainer)


def train_run(path: Path) -> Failure | None:
    """Train the run in this folder to its end. If that fails, say whose fault it was."""
    try:
        resume(path)
    except Diverged as error:
        return Failure("diverged", str(error).partition(". ")[0])
    except (InputError, MachineError, WorkerError) as error:
        # The settings passed `try_out`, so even an InputError is now the machine's doing.
        return Failure("lost", str(error), worth_retrying=True)
    except (MemoryError, KeyboardInterrupt) as error:
        return Failure("lost", first_line(error), worth_retrying=True)
    except (Exception, SystemExit) as error:
        return Failure("failed", str(error) if isinstance(error, RunError) else first_line(error))
    finally:
        gc.collect()  # figures and emulators hold reference cycles, and much memory
    return None


def train_on_dask_worker(
    files: Files, own_code: bool, patience: float, stop_event: str
) -> tuple[Failure | None, Files]:
    """Train in a new process, because torch's seed and thread count are global to a process."""
    from distributed import Event

    stopping = Event(stop_event)
    if stopping.is_set():
        return Failure("lost", "it was told to stop"), files
    # Dask sets this for its workers. In a process that inherits it, glibc gives freed memory back
    # to the system at once, and every minibatch must fault its arrays in again.
    os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_tree(folder, files)
        with contextlib.closing(WorkerPool(1, patience=patience)) as pool:
            job = pool.submit(train_run, folder)
            while not wait([job], timeout=0.5).done:
                if stopping.is_set():
                    pool.workers[0].process.terminate()  # a run that is training saves first
                    wait([job], timeout=STOP_SECONDS / 3)
                    break
        return _failure_of(job, own_code), _read_files(folder)


def _failure_of(job: Future[Any], own_code: bool) -> Failure | None:
    """A user's code is blamed for a hang or a crash, but not for being killed from outside."""
    try:
        return job.result()
    except RunError as error:
        is_users_fault = own_code and not isinstance(error, MachineError)
        return Failure("failed" if is_users_fault else "lost", str(error), worth_retrying=True)


def _read_files(folder: Path) -> Files:
    return {name: file.read_bytes() for name, file in files_under(folder).items()}
