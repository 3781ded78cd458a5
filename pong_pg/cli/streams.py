"""Output that cannot fail: a closed pipe or a lost terminal is no reason to lose a run."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any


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
