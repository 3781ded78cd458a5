"""`--preset course`: the set-up of the course's notebooks."""

from collections.abc import Iterator, Mapping
from typing import Any

from pong_pg.games.pong import PongPreset
from pong_pg.settings.values import Settings

# Its notebooks set a discount of 0.99, but never pass it on.
COEFFICIENTS = {"discount": 0.995, "clip": 0.1, "entropy": 0.01}


class Course(PongPreset, name="course"):
    @classmethod
    def tuned(cls, parts: Mapping[str, Any], settings: Settings) -> Iterator[Settings]:
        yield {"network": "course", "actions": "two", "frame_stack": 2, "course_timing": True}
        yield {"sticky": 0.0, "fresh_rollouts": True, "cut_at_points": False}
        yield {"num_envs": 8, "rollout_steps": 320, "steps": 500 * 8 * 320, "minibatch_size": 0}
        yield {"optimiser": "adam", "lr": 1e-4, "lr_schedule": "constant", "max_grad_norm": 0.0}
        yield COEFFICIENTS | {"clip_schedule": "exponential", "entropy_schedule": "exponential"}
        yield {"surrogate": "course-ratio"}
        if parts["algorithm"].reuses_samples:
            yield {"surrogate": "course-clip", "epochs": 4}
