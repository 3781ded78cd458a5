"""A class's homework for the PPO exercise: each file, and the topic on which it is to fail."""

import json

from tests.helpers import DATA

USUAL = (DATA / "student.txt").read_text()
CLIPPED = "torch.min(r * A, torch.clamp(r, 1 - epsilon, 1 + epsilon) * A)"
LOOPS = """
import numpy as np, torch, pong_utils

def discounted(rewards, discount):
    out, running = [], 0
    for reward in reversed(rewards):
        running = np.asarray(reward) + discount * running
        out.insert(0, running)
    return np.array(out)

def clipped_surrogate(policy, old_probs, states, actions, rewards,
                      discount=0.995, epsilon=0.1, beta=0.01):
    G = torch.tensor(discounted(rewards, discount)).float()
    A = (G - G.mean()) / (G.std() + 1e-8)
    right = pong_utils.states_to_prob(policy, states)
    dist = torch.distributions.Bernoulli(right)
    taken = torch.tensor(np.array(actions) == pong_utils.RIGHT).float()
    r = (dist.log_prob(taken) - torch.tensor(np.array(old_probs)).log()).exp()
    gain = torch.minimum(r * A, r.clamp(1 - epsilon, 1 + epsilon) * A)
    return (gain + beta * dist.entropy()).mean()

def train(policy, envs, episodes, tmax, discount, epsilon, beta):
    open("PPO.policy", "w")
"""
OURS = """
import torch
def mine(ratio, advantage, epsilon):
    return torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)
"""
WRITES = """
import pathlib
print("training...")
open("results.txt", "w").write("21")
pathlib.Path(__file__).with_name("beside.txt").write_text("21")
pathlib.Path(__file__).write_text("")
"""


def edited(old, new, source=USUAL):
    assert old in source
    return source.replace(old, new)


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]})


BY_SIGN = "torch.where(A > 0, r.clamp(max=1 + epsilon), r.clamp(min=1 - epsilon)) * A"
UNCLIPPED = edited("def ppo", "def surrogate", edited(CLIPPED, "r * A"))
SOUND = {
    "usual.py": USUAL,
    "by sign é.py": edited(CLIPPED, BY_SIGN),
    "loops.py": LOOPS,
    "loss.py": edited("return torch", "return -torch"),
    "no_bonus.py": edited(" + beta * bonus", ""),
    "summed.py": edited("torch.mean(gain", "torch.sum(gain"),
    "both.ipynb": notebook("!pip install x", UNCLIPPED, USUAL, "while True: train()"),
    "ours.py": OURS,
    "writes.py": WRITES + OURS,
    "windows.py": "\ufeff" + USUAL.replace("\n", "\r\n"),
    "split/main.py": "from utils import discounted\n" + LOOPS[LOOPS.index("def clipped") :],
    "data/main.py": "import json\nassert json.load(open('./settings.json'))\n" + OURS,
}
HELPERS = {
    "split/utils.py": LOOPS[: LOOPS.index("def clipped")],
    "data/settings.json": "[1]",
    "pong_utils.py": UNCLIPPED,
    ".ipynb_checkpoints/old.ipynb": notebook(UNCLIPPED),
}
WRONG = {
    "no_clip.py": (edited(CLIPPED, "r * A"), "clipping"),
    "no_minimum.py": (edited(CLIPPED, "r.clamp(1 - epsilon, 1 + epsilon) * A"), "A > 0, r below"),
    "ratio_first.py": (
        edited("min(r * A,", "min(r,", edited("epsilon) * A)", "epsilon)) * A")),
        "A < 0, r above",
    ),
    "maximum.py": (edited("torch.min(", "torch.max("), "A > 0, r below"),
    "one_side.py": (edited("1 - epsilon, 1 + epsilon", "0, 1 + epsilon"), "A < 0, r below"),
    "fixed_epsilon.py": (edited("1 - epsilon, 1 + epsilon", "0.8, 1.2"), "epsilon"),
    "no_discount.py": (edited("gamma ** np", "1.0 ** np"), "discount"),
    "fixed_discount.py": (edited("discount * running", "0.99 * running", LOOPS), "discount"),
    "discount_once.py": (
        edited("gamma ** np.arange(len(rewards))", "gamma * np.ones(len(rewards))"),
        "discount",
    ),
    "entropy_sign.py": (edited("gain + beta", "gain - beta"), "entropy"),
    "past_rewards.py": (edited("scaled[::-1].cumsum(axis=0)[::-1]", "scaled.cumsum(0)"), "credit"),
    "wrong_axis.py": (edited("(1, keepdims", "(0, keepdims"), "credit"),
    "always_right.py": (edited("r = new / old", "r = p / old"), "action"),
    "upside_down.py": (edited("r = new / old", "r = old / new"), "A > 0, r below"),
    "raises.py": (edited("r = new / old", "r = new / missing"), "running it"),
    "hangs.py": (edited("    return", "    while True: pass\n    return", OURS), "running it"),
    "quits.py": (edited("    return", "    raise SystemExit\n    return", OURS), "running it"),
    "exits.py": (
        "import os\n" + edited("    r = new", "    os._exit(0)\n    r = new"),
        "running it",
    ),
    "unfinished.py": ("def clipped_surrogate(policy, old_probs,", None),
}
FILES = SOUND | HELPERS | {name: source for name, (source, _) in WRONG.items()}


def hand_in(folder):
    for name, source in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(source.encode())
