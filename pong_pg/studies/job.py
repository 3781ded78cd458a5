"""One run of a study: what a worker does, and whose fault it is if that fails."""

import contextlib
import gc
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

from pong_pg.settings.files import RUN_FORMAT
from pong_pg.settings.values import Settings
from pong_pg.studies.study import PlannedRun
from pong_pg.support.errors import Diverged, InputError, MachineError, RunError, first_line
from pong_pg.support.files import read_json, write_json
from pong_pg.support.workers import WorkerError
from pong_pg.training.code import kept_env
from pong_pg.training.config import Config
from pong_pg.training.folder import RunFolder
from pong_pg.training.run import resume
from pong_pg.training.setup import open_trainer

FAILURE = "failure.json"
# A worker imports these once, and a forked one has them already.
SLOW_IMPORTS = ("torch", "pong_pg.studies.job", "pong_pg.training.finish")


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
