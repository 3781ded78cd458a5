"""The Udacity course's `pong_utils`, on today's libraries. See docs/course.md."""

from pong_pg.course.animation import animate_frames, play
from pong_pg.course.envs import make, parallelEnv
from pong_pg.course.rollouts import (
    LEFT,
    RIGHT,
    Policy,
    collect_trajectories,
    device,
    preprocess_batch,
    preprocess_single,
    states_to_prob,
)
from pong_pg.course.surrogates import clipped_surrogate, surrogate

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
