"""A policy in the two-player game, against scripted ball-followers and an untrained policy.

python -m benchmarks.matches [--parts rivals levels] [--policies shipped-self-play ...]
"""

import argparse
from functools import partial

import numpy as np
import torch

from benchmarks.common import header, row
from pong_pg.fast.engine import display
from pong_pg.fast.engine.court import CENTRED_ROW, OHMS_IN_A_ROW
from pong_pg.games.game import EpisodeId
from pong_pg.networks.policy import Policy
from pong_pg.playing.match import LEVELS, AgentPlayer, Handicap, Match
from pong_pg.playing.policy_file import SavedPolicy, open_policy

STAY, UP, DOWN = 0, 2, 3
BALL_ROW_OFFSET, MIDDLE_ROW = -14, 114


class Follower:
    """Moves towards the ball's height, which it misjudges by about `error` rows.

    It decides `every` so many frames. It reads the game's memory, knows where its paddle will come
    to rest, and has no sticky actions.
    """

    def __init__(self, rng, every=1, error=0):
        self.rng, self.every, self.error, self.frames = rng, every, error, 0

    def move(self, court, side):
        if self.frames % 60 == 0:
            self.offset = BALL_ROW_OFFSET + self.rng.normal(0, self.error)
        ball = MIDDLE_ROW if court.serving else int(court.memory[display.BALL_Y]) + self.offset
        if self.frames % self.every == 0:
            turned = (court.resistances[side] - display.CENTRED_RESISTANCE) / OHMS_IN_A_ROW
            gap = ball - CENTRED_ROW - turned
            self.action = STAY if abs(gap) <= 3 * self.every else UP if gap < 0 else DOWN
        self.frames += 1
        court.press(side, self.action)


def untrained(rng):
    torch.manual_seed(int(rng.integers(2**31)))
    shipped = open_policy(None)
    policy = Policy(shipped.policy.spaces, shipped.policy.network, "none")
    return AgentPlayer(SavedPolicy(policy, shipped.game), rng, Handicap(0.25))


RIVALS = {
    "follower, on every frame": Follower,
    "follower, on every fourth": partial(Follower, every=4),
    "untrained policy": untrained,
}
BEGINNER = partial(Follower, every=4, error=6)


def play(saved, handicap, rival, games, seed):
    """Each game's points: the policy's, then the rival's. The policy starts on the right."""
    points = []
    for number in range(games):
        which = EpisodeId(seed, number)
        players = AgentPlayer(saved, which.rng(1), handicap), rival(which.rng(2))
        points.append(Match(*players, which, swapped=number % 2 == 1).finish())
    return np.array(points)


def figures(points):
    sides = (f"{(p[:, 0] > p[:, 1]).sum()} of {len(p)}" for p in (points[::2], points[1::2]))
    return [*sides, "{:.1f} to {:.1f}".format(*points.mean(0))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=("rivals", "levels"))
    parser.add_argument("--policies", nargs="+", default=["shipped-self-play"])
    parser.add_argument("--games", type=int, default=20, help="half from each side")
    parser.add_argument("--seed", type=int, default=900)
    options = parser.parse_args()
    torch.set_num_threads(1)
    size, columns = (options.games, options.seed), ("won on the right", "on the left", "points")
    if "rivals" in options.parts:
        header("policy", "against", *columns)
        for name in options.policies:
            for label, rival in RIVALS.items():
                row([name, label, *figures(play(open_policy(name), Handicap(0.25), rival, *size))])
    if "levels" in options.parts:
        header("level, against a clumsy follower", *columns)
        for level, handicap in LEVELS.items():
            row(
                [
                    level,
                    *figures(play(open_policy(options.policies[-1]), handicap, BEGINNER, *size)),
                ]
            )


if __name__ == "__main__":
    main()
