"""The course's `play` and `animate_frames`: inline in Jupyter, and to a file anywhere else."""

import sys
import tempfile
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from pong_pg.course.notebook import preprocess_batch, sample, warm_up
from pong_pg.games.consoles import NOOP
from pong_pg.support.video import write_video

FRAMES_PER_SECOND = 1000 / 30


class _OneEnv:
    """An env of either generation, in the shape of a `parallelEnv` of one."""

    ps = (None,)

    def __init__(self, env: Any) -> None:
        self.env, self.reset = env, env.reset

    def step(self, actions: Sequence[int]) -> tuple[np.ndarray, float, bool]:
        frame, reward, *ends, _ = self.env.step(int(actions[0]))
        return frame, reward, any(ends)


def play(
    env: Any,
    policy: nn.Module,
    time: int = 2000,
    preprocess: Callable[[np.ndarray], np.ndarray] | None = None,
    nrand: int = 5,
) -> None:
    """Play up to `time` decisions, say the score, and show the game. `env` stays open."""
    game, rewards, over = _OneEnv(env), [], False
    shown: list[np.ndarray] = []
    frames = warm_up(game, nrand)
    while len(shown) < time and not over:
        action, _ = sample(policy, preprocess_batch(frames))
        before, reward, over = game.step(action.tolist())
        after, later_reward, over = (before, 0.0, True) if over else game.step([NOOP])
        frames = before, after
        rewards += [reward, later_reward]
        shown.append(preprocess(before) if preprocess else before)
    won, lost = sum(reward > 0 for reward in rewards), sum(reward < 0 for reward in rewards)
    state = "game over" if over else "game unfinished"
    print(f"Score {won - lost:+d}: won {won}, lost {lost} in {len(shown)} decisions ({state}).")
    if shown:
        animate_frames(shown)


def animate_frames(frames: Sequence[np.ndarray]) -> None:
    """Show RGB frames, or 2-D ones in grey, at 30 ms each."""
    if len(frames) == 0:
        raise ValueError("there are no frames to animate")
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if getattr(shell, "kernel", None) is None:
        names = (Path(f"animation-{number}.mp4") for number in count(1))
        path = next(name for name in names if not name.exists())
        _write(frames, path)
        print(f"Wrote {path}")
        return
    display = sys.modules["IPython.display"]
    with tempfile.TemporaryDirectory() as folder:
        _write(frames, path := Path(folder, "animation.mp4"))
        options = {
            "embed": True,
            "mimetype": "video/mp4",
            "html_attributes": "controls autoplay muted",
        }
        display.display(display.Video(data=path.read_bytes(), **options))


def _write(frames: Sequence[np.ndarray], path: Path) -> None:
    pictures = np.asarray(frames)
    if pictures.dtype != np.uint8:
        low, high = pictures.min(), pictures.max()
        pictures = ((pictures - low) * (255 / ((high - low) or 1))).astype(np.uint8)
    zoom = max(1, 420 // pictures.shape[1])
    coloured = (np.dstack([one] * 3) if one.ndim == 2 else one for one in pictures)
    write_video(path, coloured, FRAMES_PER_SECOND, zoom)
