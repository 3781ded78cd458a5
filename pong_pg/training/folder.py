"""A run's folder: its settings, its summary, its metrics and its checkpoints.

docs/formats.md lists the files. The checkpoint before the latest is kept, to fall back on.
"""

import logging
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pong_pg.settings.files import RUN_FORMAT, format_config
from pong_pg.settings.merging import SPELLED_OUT, completed
from pong_pg.support.errors import InputError
from pong_pg.support.files import NewerFormat, read_json, visible_files, write_tree, writing
from pong_pg.support.shell import command
from pong_pg.support.tensorfiles import load_tensors, save_tensors
from pong_pg.training import history
from pong_pg.training.config import Config, read_config

log = logging.getLogger(__name__)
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
        if self.path.is_file():
            again = command("train", "--resume", self.path.parent)
            raise InputError(f"{self.path} is a file. Name its run folder, as in: {again}")
        if not self.holds_run:
            raise InputError(f"{self.path} holds no run: it has no config.toml. Check the path.")
        return completed(read_config(self / "config.toml"))

    def write_config(self, config: Config) -> None:
        text = format_config(config.as_dict() | {SPELLED_OUT: config.spelled_out})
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

    def steps_so_far(self) -> int:
        return history.last_steps(self / "metrics.csv")

    def read_metrics(self) -> dict[str, list[float]]:
        return history.read_columns(self.path)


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
