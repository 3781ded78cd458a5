"""`train` and `resume`: a whole run, from claiming its folder to its summary.

`Loop` calls the Trainer until its budget is spent, logs each update, and saves as it goes.
"""

import contextlib
import logging
import math
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pong_pg.playing.live import LiveView
from pong_pg.playing.policy_file import pack_policy, save_policy
from pong_pg.playing.stages import KEPT_AT
from pong_pg.settings.values import flag
from pong_pg.support.errors import Diverged, InputError, command, first_line, require_extra
from pong_pg.support.files import LOCK_NAME, locked, visible_files, writing
from pong_pg.support.interrupts import Interrupted, stop_requests
from pong_pg.support.torchstate import plain_torch
from pong_pg.support.workers import WorkerError
from pong_pg.training.code import anchored, identified, keep_code, kept_env, read_settings
from pong_pg.training.config import Config, describe_recipe
from pong_pg.training.folder import (
    History,
    RunFolder,
    TensorBoardLog,
    load_checkpoint,
    new_folder,
    save_checkpoint,
)
from pong_pg.training.init import describe_start
from pong_pg.training.memory import refuse_large_steps
from pong_pg.training.trainer import Row, Trainer, open_trainer
from pong_pg.usercode.references import is_reference

log = logging.getLogger(__name__)
OnUpdate = Callable[[dict[str, Any], int], None]
# A run that is killed loses at most this share of its planned steps, or this many seconds.
SAVE_EVERY_SHARE = 0.1
SAVE_EVERY_SECONDS = 45.0
# Besides the budget, only what cannot change the weights may change on resuming.
ADJUSTABLE = (
    *("steps", "workers", "device", "tensorboard", "measure"),
    *("evaluate", "eval_games", "eval_on", "curve", "video", "video_seconds", "progress_video"),
)
# All threads share torch's random numbers and its number of threads, so their runs take turns.
_one_run_at_a_time = threading.RLock()


@dataclass(frozen=True)
class Result:
    """A finished run.

    The scores are None if it was not evaluated. Only Atari games have a `score_sticky`.
    """

    out: Path
    steps: int
    train_seconds: float
    score: float | None
    score_sticky: float | None
    summary: dict[str, Any]


def train(
    config: Config | Mapping[str, Any] | None = None,
    *,
    on_update: OnUpdate | None = None,
    started: float | None = None,
    live: bool = False,
) -> Result:
    """Train into `config.out`. `on_update(row, last_step)` sees each row of metrics.csv.

    `started` is the `time.perf_counter()` that `train_seconds` counts from; by default, now.
    With `live`, the policy plays as it learns: in a notebook's cell, or else in a window.
    """
    with _one_run_at_a_time:
        if not isinstance(config, Config):
            config = Config(**(config or {}))
        with _new_run_folder(config) as folder:
            # The settings are saved first, so that a run that is killed early can be resumed.
            return _run(start(config, folder), folder, on_update, started, live)


@contextlib.contextmanager
def _new_run_folder(config: Config) -> Iterator[RunFolder]:
    """Claim an empty folder. If the run is refused before any work, leave nothing in it."""
    if config.out:
        folder = RunFolder(Path(config.out).expanduser())
    else:
        name = f"{_short(config.algo)}-{config.env}-seed{config.seed}"
        folder = RunFolder(new_folder("runs", name))
    folder.require_empty()
    was_there = bool(config.out) and folder.path.exists()
    with contextlib.ExitStack() as lock:
        lock.enter_context(locked(folder.path))
        folder.require_empty()  # another command may have got here first
        try:
            yield folder
        except InputError:
            if {path.name for path in visible_files(folder.path)} <= {"config.toml", "code"}:
                (folder / "config.toml").unlink(missing_ok=True)
                shutil.rmtree(folder / "code", ignore_errors=True)
                lock.close()
                with contextlib.suppress(OSError):
                    (folder / LOCK_NAME).unlink(missing_ok=True)
                    if not was_there:
                        folder.path.rmdir()
            raise


def start(config: Config, folder: RunFolder, study: Path | None = None) -> Config:
    """Give a folder all that defines its run: the settings, and a copy of the user's code."""
    config = Config.restored(keep_code(config.as_dict(), folder.path, study), config.given)
    folder.write_config(config)
    return config


def resume(
    out: str | Path,
    /,
    *,
    on_update: OnUpdate | None = None,
    started: float | None = None,
    live: bool = False,
    **changes: Any,
) -> Result:
    """Continue the run in `out`. `steps=N` extends it to N in all."""
    folder = RunFolder(Path(out).expanduser())
    changes = anchored(read_settings(changes))
    saved = folder.read_settings()
    if "out" in changes and Path(changes["out"]).expanduser().resolve() == folder.path.resolve():
        del changes["out"]
    _refuse_changes(changes, saved, folder)
    allowed = {k: v for k, v in changes.items() if k in (*ADJUSTABLE, "stop_at_points")}
    if "steps" in changes:  # someone who asks for more steps wants all of them
        allowed.setdefault("stop_at_points", 0.0)
    newly_given = [name for name in allowed if allowed[name] != saved[name]]
    config = Config.restored(saved | allowed, [*folder.read_given(), *newly_given])
    with locked(folder.path), _one_run_at_a_time:
        if not newly_given and folder.has_finished(config):
            log.info("This run is finished. To train it further, add --steps with a larger total.")
            return _result(folder)
        return _run(config, folder, on_update, started, live, new_budget="steps" in changes)


def _refuse_changes(changes: dict[str, Any], saved: dict[str, Any], folder: RunFolder) -> None:
    before = identified(saved, folder.path)
    for name, value in identified(changes).items():
        ends_early_stop = name == "stop_at_points" and value == 0
        if name not in ADJUSTABLE and value != before.get(name) and not ends_early_stop:
            raise InputError(
                f"{flag(name)} cannot change in the middle of a run, and nor can its code. To "
                f"start a new one like it, use --config {folder / 'config.toml'}."
            )


def _run(
    config: Config,
    folder: RunFolder,
    on_update: OnUpdate | None,
    started: float | None,
    live: bool = False,
    new_budget: bool = False,
) -> Result:
    """Train from wherever the folder has got to, and then write the closing outputs."""
    started = time.perf_counter() if started is None else started
    go_on = command("train", "--resume", folder.path)
    if config.tensorboard:
        require_extra("tensorboard", "tensorboard", "--tensorboard")
    try:
        with (
            stop_requests(defer=False),
            plain_torch(),
            kept_env(config.as_dict(), folder.path),
            LiveView(config.game.as_scored, config.seed)
            if live
            else contextlib.nullcontext() as view,
        ):
            checkpoint = load_checkpoint(folder)
            to_train = _with_the_same_network(_on_the_same_engine(config, checkpoint), folder)
            with open_trainer(to_train) as trainer, contextlib.ExitStack() as stack:
                loop = Loop(trainer, folder, checkpoint, started)
                done = trainer.budget.steps
                engine = trainer.collector.envs.engine
                if new_budget and config.steps + config.num_envs * config.rollout_steps <= done:
                    raise InputError(f"--steps is the new total, and this run has taken {done:,}.")
                if not done:  # A run that has been training is not refused afterwards.
                    for note in trainer.policy.trunk.try_out():
                        log.warning("Note: %s", note)
                    refuse_large_steps(config, trainer)
                watchers = [on_update] if on_update else []
                if view:
                    view.begin(trainer.as_saved(), loop.history.columns, trainer.budget.end)
                    watchers.append(lambda row, end: view.update(trainer.as_saved(), row, end))
                config = start(config, folder)
                what = f"{_short(config.algo)} on {config.env} ({engine} engine)"
                log.info("Training %s in %s", what, folder.path)
                log.info("%s", describe_recipe(config))
                if config.init and not done:
                    log.info("%s", describe_start(config.init, trainer.policy, config.screens))
                if config.tensorboard:
                    board = TensorBoardLog(folder / "tensorboard", done)
                    watchers.append(board)
                    stack.callback(board.close)
                loop.run(watchers)
            from pong_pg.training.finish import finish_run  # matplotlib is slow to import

            facts: dict[str, Any] = {"engine": engine, "device": trainer.policy.device.type}
            facts["compiled"] = trainer.policy.twin is not None
            finish_run(config, folder, trainer.budget, loop.seconds, facts)
    except WorkerError as error:
        raise WorkerError(f"{error}. Go on from the last checkpoint with: {go_on}") from error
    except Interrupted as stop:
        raise Interrupted(f"{stop} Go on with: {go_on}", stop.signal_number) from None
    return _result(folder)


def _on_the_same_engine(config: Config, checkpoint: dict[str, Any] | None) -> Config:
    """Keeps a run on ALE if it began there, because only ALE can read the games that it saved."""
    if checkpoint is None or config.engine != "auto" or config.game.obstacle_to_fast_engine:
        return config
    saved_envs = checkpoint["trainer"]["collector"].get("envs", {})
    if "emulators" not in saved_envs.get("consoles", {}):
        return config
    log.info("Using ALE rather than the fast engine: this run began on ALE.")
    return Config.restored(config.as_dict() | {"engine": "ale"}, config.given)


def _with_the_same_network(config: Config, folder: RunFolder) -> Config:
    """Reads a user's network as it was read when the run began, perhaps by an earlier release."""
    if not is_reference(config.network):
        return config
    try:
        network = folder.load_policy("policy.pt", config.as_dict()).policy.network
    except InputError:  # it is a new run, or only its checkpoint is left
        return config
    return Config.restored(config.as_dict() | {"network": network}, config.given)


def _short(algo: str) -> str:
    """The algorithm's name, without the file of a user's class."""
    return algo.rpartition(":")[2]


def _result(folder: RunFolder) -> Result:
    summary = folder.read_summary()
    figures = {name: summary[name] for name in ("steps", "train_seconds", "score", "score_sticky")}
    return Result(folder.path, summary=summary, **figures)


class Loop:
    """The training loop. It continues from `state`, the folder's checkpoint, if there is one.

    `started` is the `time.perf_counter()` that the run's seconds are counted from.
    """

    def __init__(
        self, trainer: Trainer, folder: RunFolder, state: dict[str, Any] | None, started: float
    ) -> None:
        self.trainer = trainer
        self.folder = folder
        self.started = started
        self.seconds = 0.0
        self.best: dict[str, Any] = {"merit": -math.inf, "policy": None}
        if state is not None:
            try:
                trainer.load_state_dict(state["trainer"])
            except (KeyError, ValueError, RuntimeError, TypeError) as error:
                raise InputError(
                    f"the checkpoint in {folder.path} does not fit its config.toml or this "
                    f"engine ({first_line(error)}). Undo any edit to that file."
                ) from error
            self.best = state["best"]
            self.seconds = state["seconds"]
            self.started -= self.seconds
        self.history = History(folder.path, trainer.budget.updates)
        self._saved_steps = trainer.budget.steps
        self._saved_time = time.perf_counter()

    def run(self, watchers: list[Callable[[Row, int], None]]) -> None:
        budget = self.trainer.budget
        if budget.updates == 0:
            save_policy(self.folder / "policy-untrained.pt", self._snapshot())
        with stop_requests() as signals:
            while not budget.spent:
                try:
                    row = self._timed_step()
                except Diverged as error:
                    self.history.save()
                    raise Diverged(
                        f"training diverged in update {budget.updates + 1}: {error}. Earlier "
                        "checkpoints are intact. Try a lower --lr, or check your surrogate."
                    ) from error
                self.history.append(row)
                self._keep_if_best(row)
                self._keep_stages()
                for watch in watchers:
                    watch(row, budget.end)
                if signals or (self._save_is_due() and not budget.spent):
                    self._save()
                if signals:
                    raise Interrupted(f"Saved at {budget.steps:,} steps.", signals[0])
            self._save()

    def _timed_step(self) -> Row:
        before = time.perf_counter()
        steps_before = self.trainer.budget.steps
        row = self.trainer.step()
        now = time.perf_counter()
        self.seconds = now - self.started
        rate = (row["steps"] - steps_before) / (now - before)
        return row | {"seconds": self.seconds, "steps_per_second": rate}

    def _snapshot(self) -> dict[str, Any]:
        return pack_policy(self.trainer.as_saved())

    def _keep_if_best(self, row: Row) -> None:
        merit = self.trainer.merit(row)
        if merit is not None and merit >= self.best["merit"]:
            self.best = {"merit": merit, "policy": self._snapshot()}

    def _keep_stages(self) -> None:
        for stage, share in KEPT_AT.items():
            path = self.folder / f"policy-{stage}.pt"
            if self.trainer.scoreboard.settled_points_won() >= share and not path.exists():
                save_policy(path, self._snapshot())

    def _save_is_due(self) -> bool:
        """Whether a kill during the next update would lose too much."""
        rollouts, budget = self.trainer.collector.options, self.trainer.budget
        # A run that may stop early could be as short as it is now.
        length = budget.steps if budget.stop_at_points and not budget.solved_at else budget.end
        at_risk = budget.steps - self._saved_steps + rollouts.num_envs * rollouts.rollout_steps
        waited = time.perf_counter() - self._saved_time
        most = SAVE_EVERY_SHARE * max(length, budget.end // 8)
        return at_risk > most or waited > SAVE_EVERY_SECONDS

    def _save(self) -> None:
        budget = self.trainer.budget
        snapshot = self._snapshot()
        self.history.save()
        state = {"trainer": self.trainer.state_dict(), "best": self.best, "seconds": self.seconds}
        save_checkpoint(self.folder, state)
        if self.folder.finished and self.folder.read_summary()["steps"] != budget.steps:
            summary = self.folder / "summary.json"  # it describes the policy that is being replaced
            with writing(summary):
                summary.replace(self.folder / "summary-previous.json")
        save_policy(self.folder / "policy.pt", snapshot)
        save_policy(self.folder / "policy-best.pt", self.best["policy"] or snapshot)
        self._keep_midway(snapshot)
        self._saved_steps = budget.steps
        self._saved_time = time.perf_counter()

    def _keep_midway(self, snapshot: dict[str, Any]) -> None:
        """Keep the first policy past half of the run, or about halfway to an early stop."""
        budget = self.trainer.budget
        path = self.folder / "policy-midway.pt"
        improving = 0 < budget.stop_at_points / 2.5 <= self.trainer.scoreboard.settled_points_won()
        if (improving or budget.steps >= budget.end / 2) and not path.exists():
            save_policy(path, snapshot)
