"""The Udacity course's `pong_utils`, on today's libraries. See docs/course.md."""

from pong_pg.course.animation import animate_frames, play
from pong_pg.course.envs import make, parallelEnv
from pong_pg.course.notebook import (
    LEFT,
    RIGHT,
    Policy,
    clipped_surrogate,
    collect_trajectories,
    device,
    preprocess_batch,
    preprocess_single,
    states_to_prob,
    surrogate,
)

__all__ = ["LEFT", "RIGHT", "Policy", "collect_trajectories", "device", "make", "parallelEnv"]
__all__ += ["animate_frames", "play", "preprocess_batch", "preprocess_single", "states_to_prob"]
__all__ += ["clipped_surrogate", "surrogate"]
