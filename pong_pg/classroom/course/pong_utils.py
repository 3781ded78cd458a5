"""The Udacity course's `pong_utils`, on today's libraries. docs/course.md describes it.

This module gathers the course's names, and defines the two that show a game.
"""

import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from pong_pg.classroom.course.envs import make, parallelEnv
from pong_pg.classroom.course.notebook import (
    LEFT,
    RIGHT,
    Policy,
    clipped_surrogate,
    collect_trajectories,
    device,
    in_use,
    preprocess_batch,
    preprocess_single,
    sample,
    states_to_prob,
    surrogate,
    warm_up,
)
from pong_pg.games.consoles import NOOP
from pong_pg.support.desktop import in_a_notebook
from pong_pg.support.video import write_video

__all__ = [
    "LEFT",
    "RIGHT",
    "Policy",
    "animate_frames",
    "clipped_surrogate",
    "collect_trajectories",
    "device",
    "make",
    "parallelEnv",
    "play",
    "preprocess_batch",
    "preprocess_single",
    "states_to_prob",
    "surrogate",
]

FRAMES_PER_SECOND = 1000 / 30  # The course shows each frame for 30 ms.
ANIMATION_HEIGHT = 420  # Small frames are enlarged to about this many pixels.


def play(
    env: Any,
    policy: nn.Module,
    time: int = 2000,
    preprocess: Callable[[np.ndarray], np.ndarray] | None = None,
    nrand: int = 5,
) -> None:
    """Plays for up to `time` decisions, prints the score, and shows the game. `env` stays open.

    The game starts with `nrand` random moves. If `preprocess` is given, it is applied to each
    frame before that is shown.
    """
    envs = _OneEnv(env)
    frames = warm_up(envs, nrand)
    rewards: list[float] = []
    shown: list[np.ndarray] = []
    over = False
    while len(shown) < time and not over:
        # As in training, a decision is one step with the chosen action and one step of waiting.
        action, _ = sample(policy, in_use("preprocess_batch", preprocess_batch)(frames))
        first_frame, reward, over = envs.step(action.tolist())
        rewards.append(reward)
        shown.append(first_frame if preprocess is None else preprocess(first_frame))
        if not over:
            second_frame, reward, over = envs.step([NOOP])
            rewards.append(reward)
            frames = [first_frame, second_frame]
    won = sum(reward > 0 for reward in rewards)
    lost = sum(reward < 0 for reward in rewards)
    state = "game over" if over else "game unfinished"
    print(f"Score {won - lost:+d}: won {won}, lost {lost} in {len(shown)} decisions ({state}).")
    if shown:
        in_use("animate_frames", animate_frames)(shown)


def animate_frames(frames: Sequence[np.ndarray]) -> None:
    """Shows RGB or grey frames as a video in Jupyter. Elsewhere, it writes the video to a file."""
    if len(frames) == 0:
        raise ValueError("there are no frames to animate")
    if in_a_notebook():
        display = sys.modules["IPython.display"]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "animation.mp4")
            _write_frames(frames, path)
            video = display.Video(
                data=path.read_bytes(),
                embed=True,
                mimetype="video/mp4",
                html_attributes="controls autoplay muted",
            )
        display.display(video)
    else:
        number = 1
        while Path(f"animation-{number}.mp4").exists():
            number += 1
        _write_frames(frames, Path(f"animation-{number}.mp4"))
        print(f"Wrote animation-{number}.mp4")


class _OneEnv:
    """Makes one env, from old gym or from Gymnasium, look like a `parallelEnv` with n = 1."""

    ps = (None,)

    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self) -> None:
        self.env.reset()

    def step(self, actions: Sequence[int]) -> tuple[np.ndarray, float, bool]:
        # Old gym has one flag for the end of a game, and Gymnasium has two.
        frame, reward, *ends, _ = self.env.step(int(actions[0]))
        return frame, reward, any(ends)


def _write_frames(frames: Sequence[np.ndarray], path: Path) -> None:
    pictures = np.asarray(frames)
    if pictures.dtype != np.uint8:  # Preprocessed frames are stretched to run from black to white.
        pictures = pictures - pictures.min()
        brightest = pictures.max() or 1
        pictures = (pictures * (255 / brightest)).astype(np.uint8)
    if pictures.ndim == 3:  # Grey frames get three equal colour channels.
        pictures = np.stack([pictures] * 3, axis=-1)
    zoom = max(1, ANIMATION_HEIGHT // pictures.shape[1])
    write_video(path, pictures, FRAMES_PER_SECOND, zoom)
