"""How fast a user's own network, preprocessing and script run. The ones here stand for theirs.

python -m benchmarks.own_code [--parts course karpathy actor-critic preprocessing script]
"""

import argparse
import sys
from pathlib import Path

import cv2
import numpy as np
from torch import nn

from benchmarks.common import (
    PEER_STEPS_TO_18,
    QUIET,
    header,
    measure,
    pace,
    peer_seconds,
    row,
    score,
    train,
    workspace,
)
from pong_pg.training.folder import RunFolder

HERE = "benchmarks/own_code.py"
NETWORKS = {
    "course": ("CoursePolicy", ()),
    "karpathy": ("DensePolicy", ("--screens=karpathy", "--frame-difference")),
    "actor-critic": ("ActorCritic", ("--screens=standard",)),
}
PARTS = (*NETWORKS, "preprocessing", "script")
GOAL = 15
SCRIPT_STEPS = 10_240  # enough for the first games to end, so that their returns are logged


class CoursePolicy(nn.Sequential):
    """The layers of the Udacity course's Policy, which gives the probability of up."""

    def __init__(self):
        first, second = nn.Conv2d(2, 4, 6, 2, bias=False), nn.Conv2d(4, 16, 6, 4)
        dense, last = nn.Linear(16 * 9 * 9, 256), nn.Linear(256, 1)
        maps = first, nn.ReLU(), second, nn.ReLU(), nn.Flatten()
        super().__init__(*maps, dense, nn.ReLU(), last, nn.Sigmoid())


class DensePolicy(nn.Sequential):
    """The layers of Karpathy's network, with a probability for each of two actions."""

    def __init__(self):
        super().__init__(nn.Linear(80 * 80, 200), nn.ReLU(), nn.Linear(200, 2), nn.Softmax(dim=1))


class ActorCritic(nn.Module):
    """The layers of the A3C paper's network (arXiv 1602.01783). It takes bytes."""

    def __init__(self, actions):
        super().__init__()
        maps = nn.Conv2d(4, 16, 8, 4), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU()
        self.trunk = nn.Sequential(*maps, nn.Flatten(), nn.Linear(32 * 9 * 9, 256), nn.ReLU())
        self.actor, self.critic = nn.Linear(256, actions), nn.Linear(256, 1)

    def forward(self, screens):
        features = self.trunk(screens / 255)
        return self.actor(features), self.critic(features)


def binarised(frame):
    reds = frame[34:194:2, ::2, 0]
    return ((reds != 144) & (reds != 109)).astype(np.float32)


def resized(frame):
    greys = cv2.cvtColor(frame[34:194], cv2.COLOR_RGB2GRAY)
    return cv2.resize(greys, (80, 80), interpolation=cv2.INTER_AREA)


def time_to_the_goal(run: Path, part: str, seed: int, peer: float) -> None:
    name, flags = NETWORKS[part]
    network = f"--network={HERE}:{name}"
    summary, _ = train(run, network, *flags, "--preset=quick", f"--seed={seed}", *QUIET)
    metrics = {name: np.array(one, float) for name, one in RunFolder(run).read_metrics().items()}
    passed = metrics["seconds"][metrics["expected_score"] >= GOAL]
    when = f"{passed[0]:.0f} s, 1/{peer / passed[0]:.0f} of the peer's" if len(passed) else "never"
    header("network", f"the curve passes {GOAL}", "the whole run", "score on stock ALE")
    row(
        [
            name,
            when,
            f"{summary['train_seconds']:.0f} s",
            f"{score(run, network, '--games=20'):.2f}",
        ]
    )


def preprocessing(folder: Path, peer: float) -> None:
    header("--screens", "steps/s", "times the peer's pace")
    for name in ("binarised", "resized"):
        train(folder / name, f"--screens={HERE}:{name}", "--preset=quick", "--steps=120k", *QUIET)
        rate = pace(folder / name)
        row([name, f"{rate:,.0f}", f"{rate * peer / PEER_STEPS_TO_18:.0f}"])


def stable_baselines3(is_fast: bool, steps: int) -> None:
    """The usual script for Atari, with the settings of the RL Zoo."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    import pong_pg

    name = "pong_pg:FastPongNoFrameskip-v4" if is_fast else "ale_py:PongNoFrameskip-v4"
    env = VecFrameStack(make_atari_env(name, n_envs=8, seed=0), 4)
    settings = dict(n_steps=128, batch_size=256, n_epochs=4, clip_range=0.1, ent_coef=0.01)
    model = PPO("CnnPolicy", env, learning_rate=2.5e-4, seed=0, verbose=1, **settings)
    if is_fast:
        model.policy = pong_pg.accelerate(model.policy)
    model.learn(steps)


def script() -> None:
    def whole_command(is_fast: bool, steps: int):
        call = f"stable_baselines3({is_fast}, {steps})"
        return measure("-c", f"from benchmarks.own_code import stable_baselines3; {call}")

    whole_command(True, 1)  # This compiles.
    original, fast = (whole_command(is_fast, SCRIPT_STEPS) for is_fast in (False, True))
    if "ep_rew_mean" not in fast.output:
        sys.exit("The script no longer logs its returns.")
    ratio = original.seconds / fast.seconds
    print(f"\nStable-Baselines3: {fast.seconds:.1f} s against {original.seconds:.1f}: {ratio:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=970)
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    options = parser.parse_args()
    with workspace(options.keep) as folder:
        peer = peer_seconds() if set(options.parts) != {"script"} else 0.0
        for part in options.parts:
            if part == "preprocessing":
                preprocessing(folder, peer)
            elif part == "script":
                script()
            else:
                time_to_the_goal(folder / part, part, options.seed, peer)


if __name__ == "__main__":
    main()
