"""Carries out a study's runs: here, on a worker for each core, unless a subclass says where."""

import logging
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pong_pg.studies.job import Failure, carry_out, outcome_of, record_failure
from pong_pg.studies.study import PlannedRun
from pong_pg.support.errors import MachineError
from pong_pg.support.workers import WorkerPool
from pong_pg.training.code import uses_own_code
from pong_pg.training.config import Config
from pong_pg.training.run import start

log = logging.getLogger(__name__)
ATTEMPTS = 2
OnProgress = Callable[[list[PlannedRun], int], None]
"""Called now and then, with the runs that are under way and the number that have ended."""


class Venue:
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
