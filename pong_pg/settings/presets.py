"""What each environment, algorithm and preset changes in the defaults of `schema.py`, and why."""

from typing import Any

from pong_pg.envs.task import Family

Layer = dict[str, Any]

# What makes each algorithm itself, on any environment. A new algorithm need not appear here.
ALGORITHM: dict[str, Layer] = {
    "reinforce": {
        "surrogate": "logprob",
        "critic": "none",
        "credit": "future",
        "normaliser": "per-step",  # the other games at the same step are its only baseline
        "epochs": 1,
    },
    "vpg": {"surrogate": "logprob", "epochs": 1},
    "trpo": {
        "surrogate": "ratio",
        "critic": "separate",  # fitting a shared trunk would move the policy out of its region
        "epochs": 1,
    },
    "eppo": {
        "critic": "none",
        "credit": "future",
        "discount": 1.0,  # an episode is judged by its plain score
        "cut_at_points": False,
        "rewards": "raw",
        "fresh_rollouts": True,
        "lr_schedule": "linear",
        "max_grad_norm": 0.0,
    },
}

FAMILY: dict[Family, Layer] = {
    "pong": {},
    # The usual Atari recipe (arXiv 1707.06347).
    "atari": {
        "network": "nature",
        "threads": 0,
        "actions": "all",
        "frame_stack": 4,
        "rewards": "sign",
        "steps": 10_000_000,
        "num_envs": 8,
        "rollout_steps": 128,
        "minibatch_size": 256,
        "epochs": 4,
        "lr": 2.5e-4,
        "critic_lr": 2.5e-4,
        "clip": 0.1,
        "entropy": 0.01,
        "entropy_schedule": "constant",
        "discount": 0.99,
        "gae_lambda": 0.95,
    },
    # One set for every such env. Scaled rewards and observations are what lets it be one.
    "vector": {
        "network": "mlp",
        "critic": "separate",
        "rewards": "scaled",
        "cut_at_points": False,
        "steps": 150_000,
        "num_envs": 16,
        "rollout_steps": 128,
        "minibatch_size": 256,
        "epochs": 10,
        "critic_epochs": 10,
        "lr": 1e-3,
        "critic_lr": 2e-3,
        "entropy": 0.0,
        "discount": 0.98,
        "gae_lambda": 0.95,
        "eval_games": 20,
    },
}

TUNED: dict[tuple[Family, str], Layer] = {
    # Steps needed vary severalfold between seeds. Winding down from 88% adds the last points.
    ("pong", "ppo"): {"stop_at_points": 0.88},
    ("pong", "reinforce"): {
        "steps": 4_000_000,
        "num_envs": 16,
        "rollout_steps": 128,
        "entropy": 0.02,
    },
    ("pong", "vpg"): {"steps": 3_000_000, "num_envs": 32, "rollout_steps": 32, "entropy": 0.04},
    ("pong", "trpo"): {"steps": 2_000_000, "num_envs": 64, "rollout_steps": 64},
    ("pong", "eppo"): {
        "network": "pong-tiny",
        "steps": 10_000_000,
        "rollout_steps": 300,
        "epochs": 4,
        "minibatch_size": 32,
        "lr": 0.01,
        "entropy": 0.0,
    },
    ("vector", "reinforce"): {"steps": 600_000, "rollout_steps": 200, "lr": 5e-3},
    ("vector", "vpg"): {"steps": 300_000, "rollout_steps": 64, "lr": 5e-3, "critic_epochs": 4},
    ("vector", "trpo"): {"steps": 200_000},
    ("vector", "eppo"): {
        "network": "mlp-tiny",
        "steps": 600_000,
        "num_envs": 32,
        "rollout_steps": 1000,
        "epochs": 4,
        "minibatch_size": 16,
        "lr": 0.02,
        "search_std": 0.3,
    },
}

# A memorised rally fails under sticky actions, so the agent needs more history and many
# more games, in larger batches, and to end up sure of its moves.
STICKY_PONG: dict[str, Layer] = {
    "ppo": {
        "steps": 5_000_000,
        "stop_at_points": 0.0,
        "frame_stack": 3,
        "num_envs": 128,
        "minibatch_size": 1024,
        "discount": 0.99,
        "entropy": 0.02,
    },
}

COURSE: Layer = {
    "surrogate": "course-clip",
    "network": "course",
    "actions": "two",
    "frame_stack": 2,
    "course_timing": True,
    "fresh_rollouts": True,
    "cut_at_points": False,
    "num_envs": 8,
    "rollout_steps": 320,
    "stop_at_points": 0.0,
    "steps": 500 * 8 * 320,
    "epochs": 4,
    "minibatch_size": 0,
    "lr": 1e-4,
    "lr_schedule": "constant",
    "max_grad_norm": 0.0,
    "discount": 0.995,  # the notebooks set 0.99, but never pass it on
    "clip": 0.1,
    "clip_schedule": "exponential",
    "clip_decay": 0.999,
    "entropy": 0.01,
    "entropy_schedule": "exponential",
    "entropy_decay": 0.995,
}
COURSE_REINFORCE: Layer = {"surrogate": "course-ratio", "epochs": 1}


def default_layers(family: Family, algo: str, sticky: float, preset: str) -> list[Layer]:
    """Weakest first."""
    layers = [FAMILY[family], ALGORITHM.get(algo, {}), TUNED.get((family, algo), {})]
    if family == "pong" and sticky:
        layers.append(STICKY_PONG.get(algo, {}))
    if preset == "course":
        layers += [COURSE, COURSE_REINFORCE if algo == "reinforce" else {}]
    return layers
