"""One run of a study, wherever it is carried out."""

import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from pong_pg.runs.folder import RunFolder
from pong_pg.runs.run import resume, train
from pong_pg.settings.files import RUN_FORMAT
from pong_pg.studies.study import PlannedRun
from pong_pg.support.errors import Diverged, InputError, RunError, first_line
from pong_pg.support.files import read_json, write_json

FAILURE = "failure.json"
OnProgress = Callable[[list[PlannedRun], int], None]
"""Called now and then, with the runs that are under way and the number that have ended."""


class Failure(NamedTuple):
    status: str
    """diverged or failed"""
    reason: str


def carry_out(settings: dict[str, Any], path: Path) -> Failure | None:
    """In a worker, which may take other runs afterwards."""
    try:
        if RunFolder(path).holds_run:
            resume(path)
        else:
            train(settings | {"out": path})
    except Diverged as error:
        return Failure("diverged", str(error).partition(". ")[0])
    except (InputError, RunError) as error:
        return Failure("failed", str(error))
    except KeyboardInterrupt:
        return Failure("failed", "it was told to stop")
    except Exception as error:
        return Failure("failed", first_line(error))
    finally:
        gc.collect()  # figures and emulators hold cycles, and much memory
    return None


def read_failure(folder: RunFolder) -> Failure | None:
    if folder.finished or not (folder / FAILURE).exists():
        return None
    saved = read_json(folder / FAILURE, RUN_FORMAT)
    return Failure(str(saved.get("status")), str(saved.get("reason")))


def record_failure(folder: RunFolder, failure: Failure | None) -> None:
    if failure:
        folder.path.mkdir(parents=True, exist_ok=True)
        write_json(folder / FAILURE, {"format_version": RUN_FORMAT} | failure._asdict())


def still_to_do(runs: list[PlannedRun]) -> list[PlannedRun]:
    """Runs that failed are tried again. One that diverged would only diverge again."""
    waiting = []
    for run in runs:
        failure = read_failure(run.folder)
        if not run.folder.finished and (failure is None or failure.status != "diverged"):
            (run.folder / FAILURE).unlink(missing_ok=True)
            waiting.append(run)
    return waiting
