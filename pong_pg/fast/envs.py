"""Makes a game's envs, on the fast engine wherever that plays exactly as ALE does."""

import logging
from functools import cache
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from pong_pg.games.choose import game_class, game_for
from pong_pg.games.consoles import open_ale
from pong_pg.games.game import Envs, Game
from pong_pg.games.pong import Pong
from pong_pg.games.rules import Rules
from pong_pg.settings.declared import GAME_FIELDS, MAX_ENVS, EngineOptions
from pong_pg.settings.values import canonical, fields_of, read_number, read_values
from pong_pg.support.errors import InputError, unknown
from pong_pg.support.internals import numba_obstacle
from pong_pg.support.workers import available_cores
from pong_pg.usercode.objects import reference_to

log = logging.getLogger(__name__)


class Engine(EngineOptions):
    def make_envs(self, game: Game, num_envs: int, copy: bool) -> Envs:
        workers = self.workers or available_cores()
        if self.engine != "auto" and not game.emulated:
            raise InputError(f"--engine is for Atari games, not {game.env}. Leave it out.")
        if game.against_itself and (self.engine == "ale" or num_envs % 2):
            raise InputError("--self-play needs the fast engine, and an even --num-envs.")
        if self.engine == "ale" or not game.emulated:
            return game.make_envs(num_envs, workers, copy)
        assert isinstance(game, Rules)
        start = game.obstacle_to_fast_engine or checked_start(game.mode, game.difficulty)
        if isinstance(start, str):
            if game.against_itself:
                raise InputError(f"--self-play needs the fast engine, but {start}.")
            if self.engine == "fast":
                raise InputError(f"the fast engine cannot be used: {start}. Use --engine auto.")
            log.info("Using ALE rather than the fast engine: %s.", start)
            return game.make_envs(num_envs, workers, copy)
        from pong_pg.fast.engine.consoles import FastConsoles, PairedConsoles

        assert isinstance(game, Pong)
        if game.screens != "pong":
            from pong_pg.fast.engine.painted import PaintedConsoles

            return game.envs_on(PaintedConsoles(start, num_envs, workers, game), num_envs, copy)
        consoles = PairedConsoles if game.against_itself else FastConsoles
        return game.envs_on(consoles(start, num_envs, workers), num_envs, copy)


def make_vec(
    num_envs: int = 64,
    *,
    env: str = "Pong",
    engine: str = "auto",
    workers: int = 0,
    autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
    **rules: Any,
) -> Envs:
    """Make a Gymnasium vector env. By default, an episode restarts in the step that ends it.

    `rules` are the game's settings, such as sticky and frame_skip. Pong has sticky actions only if
    they or its id ask for them, and then stacks three screens instead of two.
    """
    modes = [mode.value for mode in AutoresetMode]
    if not isinstance(autoreset_mode, AutoresetMode) and autoreset_mode not in modes:
        raise unknown("autoreset_mode", autoreset_mode, modes)
    for name in rules:
        if canonical(name) not in GAME_FIELDS:
            raise InputError(_no_such_rule(name))
    if callable(rules.get("screens")):
        rules["screens"] = reference_to(rules["screens"])
    given = read_values(GAME_FIELDS, rules | {"env": env})
    if given.get("frame_difference") and "frame_stack" in given:
        raise InputError("frame_difference takes the place of frame_stack. Leave out one of them.")
    defaults = game_class(given["env"]).stock_rules(given["env"], given)
    game = game_for(defaults | given)
    chosen = Engine(**read_values(fields_of(Engine), {"engine": engine, "workers": workers}))
    envs = chosen.make_envs(game, read_number("num_envs", num_envs, True, 1, MAX_ENVS), copy=True)
    envs.set_autoreset_mode(AutoresetMode(autoreset_mode))
    return envs


def _no_such_rule(name: str) -> str:
    if name == "render_mode":
        return (
            "make_vec's envs draw no pictures, so it has no render_mode. "
            "Use gymnasium.make('pong_pg:FastPong-v5')."
        )
    return f"make_vec has no {name!r}. The rules that it takes are: {', '.join(GAME_FIELDS)}."


@cache
def checked_start(mode: int = 0, difficulty: int = 0) -> np.ndarray | str:
    """The console's RAM after a reset to this task, which the fast engine starts from.

    It first checks that the two engines agree. If the fast one cannot be used, it returns why not.
    """
    obstacle = numba_obstacle()
    if obstacle:
        return obstacle
    from pong_pg.fast.engine import console, consoles

    if not console.is_known_rom(console.pong_rom()):
        return "this is another Pong ROM than the one it was made for"
    ale = open_ale(Pong(mode=mode, difficulty=difficulty))
    start = ale.getRAM()
    difference = consoles.quick_check(ale)
    return f"it differs from this version of ALE in {difference}" if difference else start
