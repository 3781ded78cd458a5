"""A run's folder: its settings, its summary, its metrics and its checkpoints.

docs/formats.md lists the files. The checkpoint before the latest is kept, to fall back on.
history.json is the run's own record of its metrics. metrics.csv and the TensorBoard log are only
output, so nothing is lost if a spreadsheet locks or rewrites the CSV.
"""

import csv
import io
import logging
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pong_pg.playing.policy_file import SavedPolicy, load_policy
from pong_pg.settings.files import RUN_FORMAT, format_config
from pong_pg.support.errors import InputError, RunError, command, optional
from pong_pg.support.files import (
    NewerFormat,
    read_json,
    visible_files,
    write_json,
    write_tree,
    write_whole,
    writing,
)
from pong_pg.support.tensorfiles import load_tensors, save_tensors
from pong_pg.training.code import code_references
from pong_pg.training.config import Config
from pong_pg.training.resolving import unread
from pong_pg.training.saved import SAVED, as_it_runs, read_config, record_of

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
            # TensorBoard sorts its plots by name, so this copy of the score comes first.
            for name, value in ({"0/expected_score": row.get("expected_score")} | row).items():
                if writer and value is not None:
                    writer.add_scalar(name, value, row["steps"])
            self._writer = writer

    def close(self) -> None:
        with optional("further TensorBoard log"):
            if self._writer:
                self._writer.close()


CHECKPOINT_FORMAT = 1
LATEST = "checkpoint.pt"
PREVIOUS = "checkpoint-previous.pt"
INCOMING = ".checkpoint-next.pt"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def holds_run(self) -> bool:
        return (self / "config.toml").is_file()

    @property
    def finished(self) -> bool:
        return (self / "summary.json").is_file()

    def has_finished(self, config: Config) -> bool:
        """Whether the run has taken all the steps that `config` asks for.

        A summary alone does not show that, because it stays while a run is being extended.
        """
        if not (self.finished and (self / "policy.pt").exists()):
            return False
        return bool(config.stop_at_points or self.read_summary()["steps"] >= config.steps)

    def require_empty(self) -> None:
        if self.holds_run:
            raise InputError(
                f"{self.path} holds another run. Choose another --out, or continue it with: "
                + command("train", "--resume", self.path)
            )
        if self.path.exists() and (not self.path.is_dir() or visible_files(self.path)):
            raise InputError(f"{self.path} is not an empty folder. Choose another --out.")

    def read_settings(self) -> dict[str, Any]:
        """Every setting of the run. None of its code is run to read them."""
        return as_it_runs(self._read_config())

    def read_given(self) -> dict[str, Any]:
        """The settings that a person chose."""
        return {name: value for name, value in self._read_config().items() if name != SAVED}

    def _read_config(self) -> dict[str, Any]:
        if self.path.is_file():
            again = command("train", "--resume", self.path.parent)
            raise InputError(f"{self.path} is a file. Name its run folder, as in: {again}")
        if not self.holds_run:
            raise InputError(f"{self.path} holds no run: it has no config.toml. Check the path.")
        entries = read_config(self / "config.toml")
        if SAVED not in entries:
            raise InputError(f"{self / 'config.toml'} lacks settings that a run saves. Restore it.")
        return entries

    def write_config(self, config: Config) -> None:
        not_read = unread(config.as_dict())
        record = record_of(config.as_dict(), config.given.keys() - not_read.keys())
        supplied = record["supplied"].items()
        sections = {
            "These were given.": record["given"],
            "These were supplied for you. One that you edit counts as given.": {
                name: value for name, value in supplied if name not in not_read
            },
            "No part of this run reads these.": {
                name: value for name, value in supplied if name in not_read
            },
            "This is how pong_pg tells what you have edited. Leave it as it is.": {SAVED: record},
        }
        text = format_config(sections)
        write_tree(self.path, {"config.toml": text.encode()})

    def read_summary(self) -> dict[str, Any]:
        summary = read_json(self / "summary.json", RUN_FORMAT)
        for name in ("steps", "frames", "train_seconds", "score", "score_sticky"):
            value = summary.get(name, "")
            is_number = type(value) in (int, float) and abs(value) < 1e300
            if not is_number and not (value is None and name.startswith("score")):
                cause = f"{self / 'summary.json'} is damaged: its {name} is not a number"
                raise InputError(f"{cause}. Delete it, and resume the run.")
        return summary

    def load_policy(self, name: str, settings: dict[str, Any]) -> SavedPolicy:
        """One of the run's policies. This runs whatever code of a user's `settings` name for it."""
        code = code_references(settings)
        return load_policy(self / name, code.get("network"), code.get("screens"))

    def steps_so_far(self) -> int:
        """The steps in the last whole row of metrics.csv, which may be growing; or else 0."""
        try:
            with (self / "metrics.csv").open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - 2048))
                return int(file.read().split(b"\n")[-2].split(b",")[1])
        except (OSError, ValueError, IndexError):
            return 0

    def read_metrics(self) -> dict[str, list[float]]:
        """The run's metrics, by name, with NaN for an empty cell."""
        columns = _read(self.path).items()
        return {name: [math.nan if x is None else x for x in cells] for name, cells in columns}


def new_folder(parent: str, name: str) -> Path:
    """Create parent/name, or parent/name-2 and so on if that is taken."""
    name = re.sub(r"[^a-z0-9]+", "-", name.lower())
    try:
        Path(parent).mkdir(exist_ok=True)
        number = 1
        while True:
            path = Path(parent, name if number == 1 else f"{name}-{number}")
            try:
                path.mkdir()
                return path
            except FileExistsError:
                number += 1
    except OSError as error:
        raise InputError(f"cannot write in {parent}: {error.strerror}. Choose an --out.") from None


def save_checkpoint(folder: RunFolder, state: dict[str, Any]) -> None:
    """Nothing is moved until the new one is whole, so a full disk costs neither old one."""
    save_tensors(folder / INCOMING, "checkpoint", CHECKPOINT_FORMAT, state)
    with writing(folder / LATEST):
        if (folder / LATEST).exists():
            (folder / LATEST).replace(folder / PREVIOUS)
        (folder / INCOMING).replace(folder / LATEST)


def load_checkpoint(folder: RunFolder) -> dict[str, Any] | None:
    """Load the newest checkpoint that can be read. It is None if the run has not saved one."""
    unreadable = []
    for path in (folder / name for name in (INCOMING, LATEST, PREVIOUS)):
        if not path.exists():
            continue
        try:
            state = load_tensors(path, "checkpoint", CHECKPOINT_FORMAT, math.inf)
        except NewerFormat:
            raise
        except InputError:
            unreadable.append(path)
            continue
        for bad in unreadable:
            log.warning("%s is damaged. Going on from %s.", bad, path.name)
            bad.replace(bad.with_suffix(".damaged"))  # or it would push the good one out
        return state
    if unreadable or folder.finished or (folder / "policy.pt").exists():
        raise InputError(
            f"no checkpoint in {folder.path} can be read, and its policy is left as it is. "
            f"Restore one, or train anew with --config {folder / 'config.toml'}."
        )
    return None
