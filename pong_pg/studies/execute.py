"""Carries out a study's runs, on this machine or on a Dask cluster."""

import contextlib
import gc
import logging
import tempfile
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, NamedTuple

from pong_pg.settings.files import RUN_FORMAT
from pong_pg.settings.values import Settings
from pong_pg.studies.study import PlannedRun
from pong_pg.support.errors import (
    Diverged,
    InputError,
    MachineError,
    RunError,
    first_line,
    require_extra,
)
from pong_pg.support.files import files_under, read_json, write_json, write_tree
from pong_pg.support.workers import WorkerError, WorkerPool
from pong_pg.training.code import kept_env, uses_own_code
from pong_pg.training.config import Config
from pong_pg.training.folder import RunFolder
from pong_pg.training.run import resume, start
from pong_pg.training.setup import open_trainer

FAILURE = "failure.json"
# A worker imports these once, and a forked one has them already.
SLOW_IMPORTS = ("torch", "pong_pg.studies.execute", "pong_pg.training.finish")


class Failure(NamedTuple):
    status: str
    """diverged and failed are the variant's own doing. lost is the machine's."""
    reason: str
    worth_retrying: bool = False


def try_out(settings: Settings, owner: Path) -> None:
    """Build a variant once, so that a mistake shows now and not in every run."""
    few = settings | {"num_envs": min(2, settings["num_envs"])}
    with kept_env(settings, owner), open_trainer(Config(**few)):
        pass


def carry_out(path: Path) -> Failure | None:
    try:
        resume(path)
    except Diverged as error:
        return Failure("diverged", str(error).partition(". ")[0])
    except (InputError, MachineError, WorkerError) as error:  # its settings were tried out
        return Failure("lost", str(error), worth_retrying=True)
    except (MemoryError, KeyboardInterrupt) as error:
        return Failure("lost", first_line(error), worth_retrying=True)
    except (Exception, SystemExit) as error:
        return Failure("failed", str(error) if isinstance(error, RunError) else first_line(error))
    finally:
        gc.collect()  # figures and emulators hold cycles, and much memory
    return None


def outcome_of(job: Future[Any], uses_own_code: bool) -> Failure | None:
    """A user's code is blamed for a hang or a crash, but not for being killed from outside."""
    try:
        return job.result()
    except RunError as error:
        own = uses_own_code and not isinstance(error, MachineError)
        return Failure("failed" if own else "lost", str(error), worth_retrying=True)


def read_failure(folder: RunFolder) -> Failure | None:
    if folder.finished or not (folder / FAILURE).exists():
        return None
    saved = read_json(folder / FAILURE, RUN_FORMAT)
    return Failure(str(saved.get("status")), str(saved.get("reason")))


def record_failure(folder: RunFolder, failure: Failure | None) -> None:
    with contextlib.suppress(MachineError, OSError):  # it then shows as unfinished
        if failure is None:
            return (folder / FAILURE).unlink(missing_ok=True)
        facts = {"format_version": RUN_FORMAT, "status": failure.status, "reason": failure.reason}
        write_json(folder / FAILURE, facts)


def still_to_do(runs: list[PlannedRun]) -> list[PlannedRun]:
    """Runs that failed are tried again. One that diverged would only diverge again."""
    return [
        run
        for run in runs
        if not run.folder.finished and (read_failure(run.folder) or [""])[0] != "diverged"
    ]


log = logging.getLogger(__name__)
ATTEMPTS = 2
OnProgress = Callable[[list[PlannedRun], int], None]
"""Called now and then, with the runs that are under way and the number that have ended."""


class Executor:
    def __init__(self, pool: WorkerPool) -> None:
        self.pool = pool

    def run_all(self, runs: list[PlannedRun], study: Path, on_progress: OnProgress) -> None:
        waiting, ended, shown = deque((run, 1) for run in runs), 0, 0.0
        busy: dict[Any, tuple[PlannedRun, int]] = {}
        try:
            while waiting or busy:
                while waiting and len(busy) < self.room():
                    run, attempt = waiting.popleft()
                    try:
                        if not run.folder.holds_run:
                            start(Config(**run.settings), run.folder, study)
                        busy[self.begin(run)] = run, attempt
                    except MachineError as error:
                        record_failure(run.folder, Failure("lost", str(error)))
                        ended += 1
                time.sleep(0.05)
                for job in [job for job in busy if job.done()]:
                    run, attempt = busy.pop(job)
                    failure = self.finish(job, run)
                    if failure and failure.worth_retrying and attempt < ATTEMPTS:
                        which = f"seed {run.settings['seed']} of {run.variant}"
                        log.warning("Trying %s again: %s", which, failure.reason)
                        waiting.appendleft((run, attempt + 1))
                    else:
                        record_failure(run.folder, failure)
                        ended += 1
                if not busy or time.monotonic() > shown + 0.5:
                    shown = time.monotonic()
                    on_progress([run for run, _ in busy.values()], ended)
        except KeyboardInterrupt:
            self.stop({job: run for job, (run, _) in busy.items()})
            raise

    def room(self) -> int:
        """How many runs to have under way."""
        return 2 * self.pool.size  # so that a worker never waits for its next

    def begin(self, run: PlannedRun) -> Any:
        path = run.folder.path.resolve()
        return self.pool.submit(carry_out, path, apart=uses_own_code(run.settings))

    def finish(self, job: Any, run: PlannedRun) -> Failure | None:
        return outcome_of(job, uses_own_code(run.settings))

    def stop(self, jobs: dict[Any, PlannedRun]) -> None:
        """Their checkpoints stay."""
        self.pool.close()


log = logging.getLogger(__name__)
Files = dict[str, bytes]
CONNECT_SECONDS, STOP_SECONDS = 10, 30


class Cluster(Executor):
    """Dask itself gives a lost worker's tasks to another."""

    def __init__(self, client: Any, patience: float) -> None:
        self.client, self.patience, self._said_idle = client, patience, False
        self._stop = f"pong-pg-stop-{uuid.uuid4()}"

    def room(self) -> int:
        try:
            slots = sum(self.client.nthreads().values())
        except Exception as error:
            raise MachineError("the scheduler is gone. Run the same command to go on.") from error
        if not slots and not self._said_idle:
            log.info("Waiting for a worker. Start one with `dask worker ADDRESS`.")
        self._said_idle = not slots
        return 2 * slots  # a few at a time, to bound memory

    def begin(self, run: PlannedRun) -> Any:
        task = (_pack(run.folder.path), uses_own_code(run.settings), self.patience, self._stop)
        return self.client.submit(run_elsewhere, *task, pure=False)

    def finish(self, job: Any, run: PlannedRun) -> Failure | None:
        try:
            failure, files = job.result()
            files.pop("config.toml")  # it names paths on that machine
            # A checkpoint vouches for the history, and the summary for everything.
            order = sorted(files, key=lambda n: (n == "summary.json", n.startswith("checkpoint")))
            write_tree(run.folder.path, {name: files[name] for name in order})
            return failure
        except Exception as error:
            return Failure("lost", first_line(error), worth_retrying=True)

    def stop(self, jobs: dict[Any, PlannedRun]) -> None:
        """Each run saves where it is, and sends that back."""
        from distributed import Event

        log.info("Stopping the cluster's runs, and fetching what they have done.")
        Event(self._stop, self.client).set()
        deadline = time.monotonic() + STOP_SECONDS
        while jobs and time.monotonic() < deadline:
            time.sleep(0.1)
            for job in [job for job in jobs if job.done()]:
                self.finish(job, jobs.pop(job))


@contextlib.contextmanager
def connect(address: str, patience: float) -> Iterator[Cluster]:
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
    for warning in warned:  # of versions that differ, which can change a run's results
        log.warning("Dask: %s", warning.message)
    with client:
        yield Cluster(client, patience)


def run_elsewhere(
    files: Files, own_code: bool, patience: float, stop: str
) -> tuple[Failure | None, Files]:
    """On a Dask worker, in a process of its own: torch's seed and threads are global."""
    from distributed import Event

    if (stopping := Event(stop)).is_set():
        return Failure("lost", "it was told to stop"), files
    with tempfile.TemporaryDirectory() as scratch:
        write_tree(folder := Path(scratch), files)
        with contextlib.closing(WorkerPool(1, patience=patience)) as pool:
            job = pool.submit(carry_out, folder)
            while not wait([job], timeout=0.5).done:
                if stopping.is_set():
                    pool.workers[0].process.terminate()  # a run that is training saves first
                    wait([job], timeout=STOP_SECONDS / 3)
                    break
        return outcome_of(job, own_code), _pack(folder)


def _pack(folder: Path) -> Files:
    return {name: file.read_bytes() for name, file in files_under(folder).items()}
