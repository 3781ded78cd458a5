"""Builds a Trainer from a Config. Each part is handed only the group of settings that it uses."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch

from pong_pg.algorithms.base import Algorithm
from pong_pg.algorithms.choose import load_algorithm
from pong_pg.algorithms.metrics import MeasuredCredit, Meter
from pong_pg.algorithms.surrogate import Surrogate
from pong_pg.course.student import StudentSurrogate, has_course_signature
from pong_pg.fast.envs import Engine
from pong_pg.fast.twins import compile_for_training
from pong_pg.games.game import Envs
from pong_pg.networks.network import Spaces
from pong_pg.networks.policy import Policy, network_class
from pong_pg.rollouts.credit import Credit
from pong_pg.settings.declared import Optimisation, RolloutOptions, SurrogateOptions
from pong_pg.settings.values import fields_of, take
from pong_pg.support.errors import InputError, unknown
from pong_pg.support.torchstate import plain_torch, repeatable, torch_threads
from pong_pg.support.workers import available_cores
from pong_pg.training.config import Config
from pong_pg.training.conflicts import MAX_ROLLOUT_BYTES
from pong_pg.training.init import carry_over
from pong_pg.training.trainer import Budget, Scoreboard, Trainer
from pong_pg.usercode.loading import read_options
from pong_pg.usercode.references import is_reference


@contextlib.contextmanager
def open_trainer(config: Config) -> Iterator[Trainer]:
    """Give a trainer. Afterwards, end its workers, and put torch's global settings back."""
    device = _device(config.device, network_class(config.network).prefers_gpu)
    # glibc returns freed memory to the system, and each minibatch then has to ask for it again.
    # Freeing one large block, which is never touched, raises the amount that glibc keeps.
    np.empty(30 * 2**20, np.uint8)
    engine = take(Engine, config.as_dict())
    with (
        torch_threads(config.threads or available_cores()),
        plain_torch(),
        repeatable(config.seed, device.type == "cuda"),
        contextlib.closing(engine.make_envs(config.game, config.num_envs, copy=False)) as envs,
    ):
        yield assemble(config, envs)


def assemble(config: Config, envs: Envs) -> Trainer:
    torch.default_generator.manual_seed(config.seed)
    policy = _make_policy(config, envs)
    meter = Meter(policy) if config.measure else None
    algorithm = _make_algorithm(config, policy, meter)
    collector = algorithm.make_collector(envs, take(RolloutOptions, config.as_dict()))
    scoreboard = Scoreboard(envs.num_envs, config.game.has_rallies, config.fresh_rollouts)
    budget = Budget(config.steps, config.stop_at_points)
    return Trainer(config.game.as_scored, policy, algorithm, collector, scoreboard, budget, meter)


def make_surrogate(config: Config, policy: Policy) -> Surrogate:
    kind = StudentSurrogate if has_course_signature(config.objective) else Surrogate
    options = take(SurrogateOptions, config.as_dict())
    return kind(options, policy, (config.rollout_steps, config.num_envs), config.discount)


def _make_policy(config: Config, envs: Envs) -> Policy:
    spaces = Spaces.of(envs.single_observation_space, envs.single_action_space)
    policy = Policy(spaces, config.network, config.critic)
    if policy.blank_input().nbytes * envs.num_envs * config.rollout_steps > MAX_ROLLOUT_BYTES:
        raise InputError("a rollout is over the memory limit. Lower --num-envs or --rollout-steps.")
    if config.init:
        carry_over(config.init, policy)
    policy.to(_device(config.device, policy.trunk.prefers_gpu))
    if config.compiled:
        compile_for_training(policy, config.workers or available_cores())
    return policy


def _make_algorithm(config: Config, policy: Policy, meter: Meter | None) -> Algorithm:
    settings = config.as_dict()
    kind = load_algorithm(config.algo)
    surrogate = make_surrogate(config, policy)
    credit = take(Credit, settings)
    if meter is not None:
        credit = MeasuredCredit(credit, meter)

    own_options = read_options(config.algo_options, "--algo-options")
    for name in own_options:
        if name not in fields_of(kind.Options):
            raise unknown(f"option of {kind.name},", name, fields_of(kind.Options))
    options = take(kind.Options, settings | own_options)
    rng = np.random.default_rng(config.seed)
    algorithm = kind(policy, credit, surrogate, take(Optimisation, settings), options, rng)

    # A user's functions are tried on made-up samples, so that a mistake shows before any work.
    if credit.function:
        credit.try_out(config.rollout_steps, config.num_envs, policy.device)
    if is_reference(config.objective) or config.surrogate_options:
        surrogate.try_out()
    return algorithm


def _device(wanted: str, prefers_gpu: bool) -> torch.device:
    if wanted == "auto":
        return torch.device("cuda" if prefers_gpu and torch.cuda.is_available() else "cpu")
    if not getattr(torch, wanted).is_available():
        raise InputError(f"torch finds no {wanted} device on this machine. Use --device cpu.")
    return torch.device(wanted)
