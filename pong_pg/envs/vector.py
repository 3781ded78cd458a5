"""Builds the vector env for a task, on the fast engine where that is exact."""

import logging
from typing import Any, Literal, get_args

from ale_py import ALEInterface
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
    if task.family == "vector":
        if engine != "auto":
            raise InputError(f"--engine {engine} is for Atari games, not {task.env}. Leave it out.")
        return make_gym_vec(task.env, num_envs)
    ale = open_ale(task)
    chosen = _choose_engine(task, engine, ale)
    workers = workers or available_cores()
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


def _choose_engine(task: Task, wanted: Engine, ale: ALEInterface) -> Literal["fast", "ale"]:
    obstacle = None if wanted == "ale" else _obstacle_to_fast(task, ale)
    if obstacle and wanted == "fast":
        raise InputError(f"the fast engine cannot be used: {obstacle}. Use --engine auto.")
    if obstacle:
        log.info("Using ALE rather than the fast engine: %s.", obstacle)
    return "ale" if obstacle or wanted == "ale" else "fast"


def _obstacle_to_fast(task: Task, ale: ALEInterface) -> str | None:
    if task.family != "pong":
        return "it runs Pong only"
    if task.mode or task.difficulty:
        return "it covers mode 0 and difficulty 0 only"
    try:
        from pong_pg.envs.engine import check, console
    except ImportError as error:
        return f"numba is missing or does not load ({first_line(error)})"
    if not console.is_known_rom(check.pong_rom()):
        return "this is another Pong ROM than the one it was made for"
    difference = check.quick_check(ale)
    return difference and f"it differs from this version of ALE in {difference}"
