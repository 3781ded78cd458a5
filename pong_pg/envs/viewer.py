"""Between a stock environment and a policy: the same pipeline that the vector env applies."""

from typing import Any

import numpy as np

from pong_pg.envs.preprocessing import atari_screen, pong_screen, push_screen
from pong_pg.envs.task import Task

FRAME_SHAPE = (210, 160, 3)
STOCK_NOOP = 0


class Viewer:
    """Stacks a stock env's observations, and says on which of its steps a decision is due.

    `env_frame_skip` is the number of frames in one of that env's steps.
    """

    def __init__(self, task: Task, env_frame_skip: int) -> None:
        if env_frame_skip < 1 or task.frame_skip % env_frame_skip:
            raise ValueError(
                f"the policy decides every {task.frame_skip} frames, which an env that skips "
                f"{env_frame_skip} cannot do"
            )
        self.task, self.family = task, task.family
        self._steps_per_screen = task.frame_skip // env_frame_skip
        self._steps_per_decision = self._steps_per_screen * (2 if task.course_timing else 1)
        self.reset()

    def reset(self) -> None:
        self.observation = np.zeros(0)
        self._frame_before: np.ndarray | None = None
        self._step = -1

    def see(self, observation: Any) -> bool:
        """Take in one step's observation. True if the policy should now decide."""
        seen = np.asarray(observation)
        if self.family == "vector":
            self.observation = seen
            return True
        taller_game = self.family == "atari" and seen.shape[1:] == FRAME_SHAPE[1:]
        if seen.shape != FRAME_SHAPE and not taller_game:
            raise ValueError(f"expected an RGB frame of shape {FRAME_SHAPE}, not {seen.shape}")
        self._step += 1
        if self._step % self._steps_per_screen == 0:
            screen = self._preprocess(seen)
            if self._step == 0:
                self.observation = np.stack([screen] * self.task.frame_stack)
            push_screen(self.observation, screen)
        if self.family == "atari" and self._steps_per_screen > 1:
            self._frame_before = seen.copy()
        return self._step % self._steps_per_decision == 0

    def stock_action(self, action: Any) -> Any:
        """What to send on this step, while the policy's decision is `action`."""
        if self.family == "vector":
            return action
        if self._step % self._steps_per_decision >= self._steps_per_screen:
            return STOCK_NOOP
        return self.task.stock_actions(int(action) + 1)[int(action)]

    def _preprocess(self, frame: np.ndarray) -> np.ndarray:
        if self.family == "pong":
            return pong_screen(frame)
        return atari_screen(frame, frame if self._frame_before is None else self._frame_before)
