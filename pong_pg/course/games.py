"""Pong with the course's timing."""

from dataclasses import dataclass

import numpy as np

from pong_pg.games.consoles import FIRE
from pong_pg.games.envs import AtariEnvs, RandomDraws
from pong_pg.games.pong import Pong
from pong_pg.settings.values import setting

RANDOM_MOVES = 5


class _CourseEnvs(AtariEnvs):
    def _serve(self, which: np.ndarray, draws: RandomDraws | None) -> None:
        self._press(np.full(self.num_envs, FIRE, np.int8), self.rules.frame_skip * which)
        self._stack[which] = self._stack[which, -1:]
        for _ in range(RANDOM_MOVES):
            self._decide(self.np_random.choice(self.ale_actions, self.num_envs), which)


@dataclass(frozen=True)
class CoursePong(Pong, name="course"):
    course_timing: bool = setting(False, "a NOOP after each action; random starts", exclusive=True)

    title = "the course's Pong"
    skips_per_step, envs_class = 2, _CourseEnvs

    @classmethod
    def claims(cls, choice: str) -> bool:
        return False  # its setting chooses it, and no id
