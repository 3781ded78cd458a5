"""The run's metrics, with a row for each update.

history.json is the run's own record. metrics.csv and the TensorBoard log are only output, so
nothing is lost if a spreadsheet locks or rewrites the CSV.
"""

import csv
import io
import logging
import math
import os
from pathlib import Path
from typing import Any

from pong_pg.settings.files import RUN_FORMAT
from pong_pg.support.errors import InputError, RunError, optional
from pong_pg.support.files import read_json, write_json, write_whole, writing

log = logging.getLogger(__name__)
Columns = dict[str, list[Any]]


class History:
    """The run's rows, cut back to the `updates` that its checkpoint knows of."""

    def __init__(self, folder: Path, updates: int) -> None:
        self.folder = folder
        self._rewrite_csv = True  # otherwise, the newest row is just appended to it
        self._warned = False
        try:
            known = _read(folder) if updates else {}
        except InputError as error:
            known = {}
            old = folder / "metrics.csv"
            log.warning("%s Its old rows are set aside in metrics-before.csv.", error)
            if old.exists():
                write_whole(old.with_stem("metrics-before"), old.read_bytes())
        rows = sum(update <= updates for update in known.get("update", ()))
        self.columns: Columns = {name: cells[:rows] for name, cells in known.items()}

    def append(self, row: dict[str, Any]) -> None:
        rows = len(self.columns.get("update", ()))
        for name in row:
            if name not in self.columns:
                self.columns[name] = [None] * rows
                self._rewrite_csv = True
        for name, cells in self.columns.items():
            cell = row.get(name)
            if isinstance(cell, float):
                cell = float(f"{cell:.6g}") if math.isfinite(cell) else None
            cells.append(cell)
        self._write_csv()

    def save(self) -> None:
        """Rows must be on the disk before a checkpoint that counts them."""
        write_json(self.folder / "history.json", dict(format_version=RUN_FORMAT, **self.columns), 0)
        self._rewrite_csv = True  # somebody may have saved it from a spreadsheet
        self._write_csv()

    def _write_csv(self) -> None:
        path = self.folder / "metrics.csv"
        if self._rewrite_csv:
            rows = [list(self.columns), *zip(*self.columns.values(), strict=True)]
        else:
            rows = [[cells[-1] for cells in self.columns.values()]]
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        try:
            if self._rewrite_csv:
                write_whole(path, text.getvalue())
            else:
                with writing(path), path.open("ab") as file:
                    file.write(text.getvalue().encode())
        except RunError as error:
            if not self._warned:
                log.warning("%s Training goes on, and no row is lost.", error)
            self._warned = True
        self._rewrite_csv = False


def last_steps(path: Path) -> int:
    """The steps in the last whole row of a metrics.csv that may be growing; 0 if it has none."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 2048))
            return int(file.read().split(b"\n")[-2].split(b",")[1])
    except (OSError, ValueError, IndexError):
        return 0


def read_columns(folder: Path) -> dict[str, list[float]]:
    """A run's metrics, by name, with NaN for an empty cell."""
    return {k: [math.nan if x is None else x for x in cells] for k, cells in _read(folder).items()}


def _read(folder: Path) -> Columns:
    has_history = (folder / "history.json").exists()
    path = folder / ("history.json" if has_history else "metrics.csv")
    try:
        if has_history:
            columns = read_json(path, RUN_FORMAT)
            del columns["format_version"]
        else:  # the first release kept only the CSV
            columns = _read_csv(path)
        numbers = all(isinstance(x, int | float | None) for xs in columns.values() for x in xs)
        if not numbers or any(len(cells) != len(columns["steps"]) for cells in columns.values()):
            raise ValueError
        return columns
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, csv.Error):
        raise InputError(f"{path} is not as pong_pg wrote it.") from None


def _read_csv(path: Path) -> Columns:
    text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    whole_lines = text.split("\n")[:-1]  # a kill may have cut the last one short
    if not whole_lines:
        return {}
    header, *rows = csv.reader(whole_lines)
    return {name: [_number(row[i]) for row in rows] for i, name in enumerate(header)}


def _number(cell: str) -> float | None:
    if not cell:
        return None
    return int(cell) if cell.isdigit() else float(cell)


class TensorBoardLog:
    """Copies each row to TensorBoard. If that fails, it says so once, and the run goes on."""

    def __init__(self, path: Path, steps_so_far: int) -> None:
        self._writer = None
        with optional("TensorBoard log"):
            from torch.utils.tensorboard import SummaryWriter

            # `purge_step` hides what a killed run logged after its last checkpoint.
            self._writer = SummaryWriter(str(path), purge_step=steps_so_far + 1)

    def __call__(self, row: dict[str, Any], last_step: int) -> None:
        writer = self._writer
        self._writer = None  # it is put back only if all goes well
        with optional("further TensorBoard log"):
            for name, value in row.items():
                if writer and value is not None:
                    writer.add_scalar(name, value, row["steps"])
            self._writer = writer

    def close(self) -> None:
        with optional("further TensorBoard log"):
            if self._writer:
                self._writer.close()
