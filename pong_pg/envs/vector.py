"""Builds the vector env for a task, on the fast engine where that is exact."""

import logging
from functools import cache
from importlib.util import find_spec
from typing import Any, Literal, get_args

from gymnasium.vector import VectorEnv

from pong_pg.envs.ale import ParallelAleConsoles, open_ale
from pong_pg.envs.atari import AtariVectorEnv
from pong_pg.envs.gym import make_gym_vec
from pong_pg.envs.plans import Consoles
from pong_pg.envs.task import Engine, Task
from pong_pg.support.errors import InputError, first_line, unknown
from pong_pg.support.workers import available_cores

log = logging.getLogger(__name__)
AnyVectorEnv = VectorEnv[Any, Any, Any]


def build_envs(
    task: Task, num_envs: int, engine: Engine = "auto", workers: int = 0, copy: bool = True
) -> AnyVectorEnv:
    """`num_envs` games on `workers` processes or threads; 0 is one for each core."""
    if engine not in get_args(Engine):
        raise unknown("engine", engine, get_args(Engine))
    chosen = choose_engine(task, engine)
    if task.family == "vector":
        return make_gym_vec(task.env, num_envs)
    workers = workers or available_cores()
    ale = open_ale(task) if chosen == "ale" else _plain_pong()
    offered = [action.value for action in ale.getMinimalActionSet()]
    actions = [offered[action] for action in task.stock_actions(len(offered))]
    consoles: Consoles
    if chosen == "fast":
        from pong_pg.envs.engine.check import pong_rom
        from pong_pg.envs.engine.consoles import FastConsoles

        ale.reset_game()
        consoles = FastConsoles(pong_rom(), ale.getRAM(), num_envs, workers)
    else:
        consoles = ParallelAleConsoles(task, num_envs, workers)
    return AtariVectorEnv(task, consoles, chosen, actions, num_envs, copy)


def choose_engine(task: Task, wanted: Engine) -> Literal["fast", "ale"]:
    obstacle = None if wanted == "ale" else _obstacle_to_fast(task)
    if obstacle and wanted == "fast":
        raise InputError(f"the fast engine cannot be used: {obstacle}. Use --engine auto.")
    if obstacle and task.family != "vector":
        log.info("Using ALE rather than the fast engine: %s.", obstacle)
    return "ale" if obstacle or wanted == "ale" else "fast"


def _obstacle_to_fast(task: Task) -> str | None:
    if task.family != "pong":
        return "it runs Pong only"
    if task.mode or task.difficulty:
        return "it covers mode 0 and difficulty 0 only"
    return _check_fast_engine()


@cache
def _check_fast_engine() -> str | None:
    if find_spec("numba") is None:
        return "numba is not installed"
    try:
        from pong_pg.envs.engine import check, console
    except ImportError as error:
        return f"numba does not load ({first_line(error)})"
    if not console.is_known_rom(check.pong_rom()):
        return "this is another Pong ROM than the one it was made for"
    ale = _plain_pong()
    ale.reset_game()
    difference = check.quick_check(ale)
    return difference and f"it differs from this version of ALE in {difference}"


@cache
def _plain_pong() -> Any:
    """One emulator for all the start-up questions, since loading a ROM is slow."""
    return open_ale(Task())
