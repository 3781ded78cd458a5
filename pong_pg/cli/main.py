"""`pong-pg train|play|compare`: runs a command, and turns errors into messages and exit statuses.

Its output cannot fail, since a closed pipe or a lost terminal is no reason to lose a run.
"""

import contextlib
import gc
import json
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import Any

from pong_pg.support.errors import InputError, RunError, unknown
from pong_pg.support.interrupts import stop_requests


class Forgiving:
    """Wraps a text stream. Once that cannot be written to, the text is thrown away."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        if hasattr(stream, "reconfigure"):  # letters that the console cannot show are escaped
            stream.reconfigure(errors="backslashreplace", line_buffering=True)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._try(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def _try(self, method: Any, *arguments: Any) -> None:
        try:
            method(*arguments)
        except OSError:
            with contextlib.suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


@contextlib.contextmanager
def only_json(wanted: bool) -> Iterator[Callable[[Any], None]]:
    """Give a function that prints a result as JSON, if that is `wanted`, and else does nothing.

    If it is wanted, whatever else is printed, even by a user's code, goes to stderr.
    """
    if not wanted:
        yield lambda result: None
        return
    stdout = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        yield lambda result: print(json.dumps(result, allow_nan=False), file=stdout)


# The CPU time used so far is, near enough, how long ago this process started.
STARTED = time.perf_counter() - time.process_time()
COMMANDS = {
    "train": "train an agent, score it, and write a run folder",
    "play": "play whole games with a policy; record or watch them",
    "compare": "compare surrogates, algorithms or settings over several seeds",
    "course": "write pong_utils.py and parallelEnv.py beside a course notebook",
}


class _Notices(logging.Handler):
    """Prints log messages. It looks stderr up each time, because a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    stdout: Any = Forgiving(sys.stdout)
    stderr: Any = Forgiving(sys.stderr)
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        return _run(arguments)


def _run(arguments: Sequence[str] | None) -> int:
    verb, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if verb in ("-h", "--help"):
        lines = (f"  {name:<9}{purpose}" for name, purpose in COMMANDS.items())
        print("usage: pong-pg COMMAND [--help]\n", *lines, sep="\n")
        return 0
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    # NumPy's BLAS is not used for anything large, and its idle threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing torch makes so many objects that the usual garbage collections cost a second.
    gc.set_threshold(100_000)
    log = logging.getLogger("pong_pg")
    notices = _Notices()
    log.setLevel(logging.INFO)
    log.addHandler(notices)
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    try:
        if verb not in COMMANDS:
            raise unknown("command", verb, COMMANDS)
        # We handle the signals first, or SDL would take them and exit with a status of 0.
        with stop_requests(defer=False):
            return int(import_module(f"pong_pg.cli.{verb}").run(rest))
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        return 128 + int(getattr(stop, "signal_number", 2))
    except OSError as error:
        print(f"error: {error.filename or verb}: {error.strerror or error}.", file=sys.stderr)
        return 2
    finally:
        log.removeHandler(notices)
