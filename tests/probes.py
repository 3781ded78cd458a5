"""Tiny environments whose answers are known."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete


class Probe(gymnasium.Env):
    observation_space = Box(-np.inf, np.inf, (2,), np.float32)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.cue = 0, int(self.np_random.integers(2))
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        reward, ended = self.judge(action)
        return self.observe(), reward, ended, False, {}

    def observe(self):
        return np.array([self.time, 2 * self.cue - 1], np.float32)


class Constant(Probe):
    def judge(self, action):
        return 1.0, True


class Delayed(Probe):
    """The first action decides a reward that comes two steps later."""

    def judge(self, action):
        if self.time == 1:
            self.first = action
        return float(self.time == 3 and self.first == 1), self.time == 3


class Cued(Probe):
    def judge(self, action):
        return float(action == self.cue), True


class Aim(Probe):
    action_space = Box(0, 10, (1,), np.float32)

    def judge(self, action):
        return -abs(float(action[0]) - (2.5, 7.5)[self.cue]), True


class Counting(Probe):
    """Pays its clock, and never ends by itself."""

    def judge(self, action):
        return float(self.time), False


class Shifted(Cued):
    action_space = Discrete(2, start=5)

    def judge(self, action):
        assert action in (5, 6)
        return super().judge(action - 5)


class NotANumber(Probe):
    def judge(self, action):
        return np.nan, True


class ManyButtons(Constant):
    action_space = MultiDiscrete([2, 2])


class CuedPixels(Cued):
    """A ball near the top or near the bottom of one of Pong's screens."""

    observation_space = Box(0, 255, (2, 80, 80), np.uint8)

    def observe(self):
        screens = np.zeros((2, 80, 80), np.uint8)
        screens[:, 36:44, 8:10], screens[:, 36:44, 70:72] = 85, 170
        screens[:, 10 + 58 * self.cue :, 40][:, :2] = 255
        return screens


for probe in (Constant, Delayed, Cued, Aim, Shifted, NotANumber, ManyButtons):
    gymnasium.register(f"{probe.__name__}-v0", probe)
gymnasium.register("Counting-v0", Counting, max_episode_steps=3)
