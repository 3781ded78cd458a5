"""Compare the fast engine with ALE on every frame: screen, game RAM, reward and game end.

python -m benchmarks.exactness [--frames 150000] [--play random scripted trained sweep]
                               [--modes 0 1] [--difficulties 0 1 2 3]
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from benchmarks.sweep import placings, sweep
from pong_pg.fast.engine import console, display
from pong_pg.fast.engine.consoles import BALL_X, GAME_RAM, FastConsoles
from pong_pg.games.consoles import IDLE, open_ale
from pong_pg.games.envs import AtariEnvs
from pong_pg.games.pong import DIFFICULTIES, MODES, Pong
from pong_pg.games.screens import pong_screen_from_palette
from pong_pg.preprocessing.pipeline import push_screen

GAMES = 4  # With more at once, a round would be over before any of its games.
FRAMES_PER_ROUND = 18_750
PLAYERS = ("random", "scripted", "trained")
Player = Callable[[np.ndarray], np.ndarray]


class EnginesDiffer(AssertionError):
    pass


class CheckedConsoles(FastConsoles):
    """Fast consoles that take ALE along, frame by frame, and raise at the first difference."""

    def __init__(self, game: Pong, count: int) -> None:
        self.real = [open_ale(game) for _ in range(count)]
        super().__init__(self.real[0].getRAM(), count, threads=1)
        self._going = np.zeros(count)  # the ball's direction, to count the agent's returns
        self.frames = self.games = self.won = self.lost = self.returns = 0

    def restart(self, which: np.ndarray) -> None:
        super().restart(which)
        for game in np.flatnonzero(which):
            self.real[game].reset_game()

    def play(self, plans: np.ndarray, stacks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        total, ended = np.zeros(len(plans)), np.zeros(len(plans), bool)
        screens = np.zeros((len(plans), 1, *stacks.shape[2:]), np.uint8)
        for actions in plans.T:
            frame = np.where(ended, np.int8(IDLE), actions)
            x_before = self.states[:, BALL_X].astype(int)
            rewards, over = super().play(frame[:, None], screens)
            outcomes = zip(frame.tolist(), rewards.tolist(), over.tolist(), strict=True)
            for game, (action, reward, is_over) in enumerate(outcomes):
                if action == IDLE:
                    continue
                ale = self.real[game]
                same = ale.act(action) == reward and ale.game_over() == is_over
                real_screen = pong_screen_from_palette(ale.getScreen())
                if not same or real_screen.tobytes() != screens[game].tobytes():
                    raise EnginesDiffer(f"screen, reward or end, after {self.frames:,} frames")
                self.frames += 1
            real_ram = np.array([ale.getRAM() for ale in self.real])
            if not np.array_equal(self.states[:, GAME_RAM], real_ram[:, GAME_RAM - console.RAM]):
                raise EnginesDiffer(f"RAM, after {self.frames:,} frames")
            self.won, self.lost = self.won + (rewards > 0).sum(), self.lost + (rewards < 0).sum()
            going = np.sign(self.states[:, BALL_X] - x_before)
            self.returns += ((going < 0) & (self._going > 0) & (x_before < 195)).sum()
            self._going = np.where(going, going, self._going)
            total, ended = total + rewards, ended | over
        for game in np.flatnonzero(plans[:, 0] != IDLE):
            push_screen(stacks[game], screens[game, 0])
        self.games += int(ended.sum())
        return total, ended


def scripted(consoles: CheckedConsoles, actions: list[int], rng: np.random.Generator) -> Player:
    """Chases the ball with a wandering aim, for long rallies and hits on every edge."""
    aim = np.zeros(len(consoles.states))
    ups, downs = ([i for i, a in enumerate(actions) if a in way] for way in ((3, 11), (4, 12)))
    height = 256 - int(consoles.start[display.AGENT_SHAPE])

    def act(_: np.ndarray) -> np.ndarray:
        aim[:] = np.where(rng.random(len(aim)) < 0.03, rng.integers(-4, height + 2, len(aim)), aim)
        gap = consoles.states[:, display.AGENT_Y] + aim - consoles.states[:, display.BALL_Y]
        chase = np.where(gap > 0, rng.choice(ups, len(aim)), rng.choice(downs, len(aim)))
        return np.where(abs(gap) < 6, 0, chase)

    return act


def trained(envs: AtariEnvs, seed: int) -> Player:
    import torch

    from pong_pg.playing.policy_file import SHIPPED_POLICY, load_policy

    torch.set_num_threads(1)
    actor = load_policy(SHIPPED_POLICY).actor(np.random.default_rng(seed).spawn(envs.num_envs))
    return lambda observations: actor.act(observations).actions


def check_play(player: str, game: Pong, frames: int, seed: int, games: int = GAMES) -> Any:
    """Play at least `frames` frames on both engines, and return the consoles with their counts."""
    consoles, rng = CheckedConsoles(game, games), np.random.default_rng(seed)
    envs = game.envs_on(consoles, games, copy=False)
    actions = envs.ale_actions.tolist()
    act: Player = {
        "random": lambda: lambda _: rng.integers(len(actions), size=games),
        "scripted": lambda: scripted(consoles, actions, rng),
        "trained": lambda: trained(envs, seed),
    }[player]()
    observations, _ = envs.reset(seed=seed)
    while consoles.frames < frames:
        observations = envs.step(act(observations))[0]
    return consoles


def games_for(player: str) -> list[Pong]:
    if player == "trained":
        from pong_pg.playing.policy_file import SHIPPED_POLICY, load_policy

        return [replace(load_policy(SHIPPED_POLICY).game, sticky=sticky) for sticky in (0.25, 0.0)]
    options = product((0.0, 0.25), ("all", "three", "two"))
    rules = [Pong(sticky=sticky, actions=actions, frame_stack=1) for sticky, actions in options]
    return [*rules, Pong("Pong-v4", actions="all"), Pong(actions="two", course_timing=True)]


def check_player(player: str, mode: int, difficulty: int, frames: int, first_seed: int) -> str:
    """Plays one task under each of the player's rules in turn, and says how much happened."""
    rules = games_for(player)
    frames_played = games = points = returns = 0
    seed = first_seed
    while frames_played < frames:
        game = replace(rules[seed % len(rules)], mode=mode, difficulty=difficulty)
        played = check_play(player, game, min(FRAMES_PER_ROUND, frames), seed)
        frames_played += played.frames
        games += played.games
        points += played.won + played.lost
        returns += played.returns
        seed += 1
    return f"{frames_played:,} frames, {games} whole games, {points} points, {returns} returns"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=150_000, help="for each player on each task")
    kinds = [*PLAYERS, "sweep"]
    parser.add_argument("--play", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--modes", nargs="+", type=int, choices=MODES, default=MODES)
    parser.add_argument(
        "--difficulties", nargs="+", type=int, choices=DIFFICULTIES, default=DIFFICULTIES
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for mode, difficulty, kind in product(options.modes, options.difficulties, options.play):
        title = f"mode {mode}, difficulty {difficulty}, {kind}"
        if kind == "sweep":
            cases = list(placings())
            wrong = list(sweep(open_ale(Pong(mode=mode, difficulty=difficulty)), cases))
            print(f"{title}: {len(cases):,} placings, {len(wrong)} differ", *wrong[:5], flush=True)
            if wrong:
                sys.exit(1)
        else:
            extent = check_player(kind, mode, difficulty, options.frames, options.seed)
            print(f"{title}: {extent}, no difference", flush=True)


if __name__ == "__main__":
    main()
