"""Takes a Config apart, once, and builds a Trainer from the pieces."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch

from pong_pg.algorithms.base import load_algorithm
from pong_pg.algorithms.metrics import MeasuredCredit, Meter
from pong_pg.algorithms.optimiser import Optimisation
from pong_pg.algorithms.surrogate import Surrogate, SurrogateOptions
from pong_pg.fast.envs import Engine
from pong_pg.fast.twins import accelerate
from pong_pg.games.game import Envs
from pong_pg.networks.network import Spaces
from pong_pg.networks.policy import Policy
from pong_pg.rollouts.collector import Collector, CompiledCollector, RolloutOptions
from pong_pg.rollouts.credit import Credit
from pong_pg.settings.parts import declared_in, take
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
    """A trainer, with torch's global settings put back and the workers ended afterwards."""
    on_cuda = _device(config.device, config.parts["network"].prefers_gpu).type == "cuda"
    # glibc returns freed memory to the system, and each minibatch then faults it back in.
    # Freeing one large block, which is never touched, raises the size that it keeps.
    np.empty(30 * 2**20, np.uint8)
    engine = take(Engine, config.as_dict())
    with (
        torch_threads(config.threads or available_cores()),
        plain_torch(),
        repeatable(config.seed, on_cuda),
        contextlib.closing(engine.make_envs(config.game, config.num_envs, copy=False)) as envs,
    ):
        yield assemble(config, envs)


def assemble(config: Config, envs: Envs) -> Trainer:
    settings, game, rng = config.as_dict(), config.game, np.random.default_rng(config.seed)
    torch.default_generator.manual_seed(config.seed)
    spaces = Spaces.of(envs.single_observation_space, envs.single_action_space)
    policy = Policy(spaces, config.network, config.critic)
    if policy.blank_input().nbytes * envs.num_envs * config.rollout_steps > MAX_ROLLOUT_BYTES:
        raise InputError("a rollout is over the memory limit. Lower --num-envs or --rollout-steps.")
    if config.init:
        carry_over(config.init, policy)
    policy.to(_device(config.device, policy.trunk.prefers_gpu))
    accelerate(policy, config.workers or available_cores())

    kind = load_algorithm(config.algo) if is_reference(config.algo) else config.parts["algorithm"]
    surrogate, credit = make_surrogate(config, policy), take(Credit, settings)
    meter = Meter(policy) if config.measure else None
    credit = MeasuredCredit(credit, meter) if meter else credit
    own, known = read_options(config.algo_options, "--algo-options"), declared_in([kind.Options])
    for name in own.keys() - known.keys():
        raise unknown(f"option of {kind.name},", name, known)
    options = take(kind.Options, settings | own)
    algorithm = kind(policy, credit, surrogate, take(Optimisation, settings), options, rng)
    if credit.function:
        credit.try_out(config.rollout_steps, envs.num_envs, policy.device)
    if is_reference(config.objective) or config.surrogate_options:
        surrogate.try_out()

    behaviour, rollouts = algorithm.behaviour(envs.num_envs), take(RolloutOptions, settings)
    plays = CompiledCollector if CompiledCollector.can_play(envs, policy, behaviour) else Collector
    collector = plays(envs, policy, behaviour, rollouts, credit.discount, rng)
    scoreboard = Scoreboard(envs.num_envs, game.has_rallies, rollouts.fresh_rollouts)
    budget = Budget(config.steps, config.stop_at_points)
    return Trainer(game.as_scored, policy, algorithm, collector, scoreboard, budget, meter)


def make_surrogate(config: Config, policy: Policy) -> Surrogate:
    options = take(SurrogateOptions, config.as_dict())
    shape = config.rollout_steps, config.num_envs
    return config.parts["surrogate"](options, policy, shape, config.discount)


def _device(wanted: str, prefers_gpu: bool) -> torch.device:
    if wanted == "auto":
        return torch.device("cuda" if prefers_gpu and torch.cuda.is_available() else "cpu")
    if not getattr(torch, wanted).is_available():
        raise InputError(f"torch finds no {wanted} device on this machine. Use --device cpu.")
    return torch.device(wanted)
