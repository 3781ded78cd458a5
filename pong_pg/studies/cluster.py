"""A study's runs on a Dask cluster. Files travel with each task, so no file system is shared."""

import contextlib
import logging
import tempfile
import time
import uuid
import warnings
from collections.abc import Iterator
from concurrent.futures import wait
from pathlib import Path
from typing import Any

from pong_pg.studies.job import Failure, carry_out, outcome_of
from pong_pg.studies.study import PlannedRun
from pong_pg.studies.venue import Venue
from pong_pg.support.errors import InputError, MachineError, first_line, require_extra
from pong_pg.support.files import files_under, write_tree
from pong_pg.support.workers import WorkerPool
from pong_pg.training.code import uses_own_code

log = logging.getLogger(__name__)
Files = dict[str, bytes]
CONNECT_SECONDS, STOP_SECONDS = 10, 30


class Cluster(Venue):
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
