"""Refuses a run whose gradient steps would not fit in memory, by measuring its actual network."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate
from torch.overrides import TorchFunctionMode

from pong_pg.fast.plan.trace import leaves
from pong_pg.games.screens import LONGEST, PONG_SIZE, SPAN_FIELDS
from pong_pg.networks.network import RECENT_ACTIONS, screens_from_spans
from pong_pg.networks.policy import Policy
from pong_pg.rollouts.collector import CompiledCollector
from pong_pg.support.errors import InputError
from pong_pg.training.config import Config
from pong_pg.training.trainer import Trainer

MAX_STEP_BYTES = 3 * 2**30
TRIAL_SAMPLES = 37  # No other size in a network is likely to equal this.


def refuse_large_steps(config: Config, trainer: Trainer) -> None:
    policy, samples = trainer.policy, config.num_envs * config.rollout_steps
    to_lower = "--num-envs or --rollout-steps"
    if trainer.algorithm.reuses_samples:
        samples = min(config.minibatch_size or samples, samples)
        samples = round(samples * getattr(trainer.algorithm.options, "sample_share", 1))
        to_lower = "--minibatch-size"
    if not (config.game.emulated or policy.spaces.pixels) or samples <= TRIAL_SAMPLES:
        return
    if policy.device.type == "cuda":  # It has memory of its own, and says when that is full.
        return
    most = MAX_STEP_BYTES // bytes_to_learn(policy, _trial_inputs(trainer))
    if samples > most:
        raise InputError(
            f"one step on {samples:,} samples is over the memory limit of {most:,} for this "
            f"network. Lower {to_lower}."
        )


def bytes_to_learn(policy: Policy, inputs: Tensor) -> int:
    """For one sample: all that the forward pass makes, and two slopes of its largest tensor."""
    with torch.random.fork_rng(devices=[]):
        if policy.twin:
            policy(inputs)  # so that it has compiled the network, and knows the room that it needs
        with _Tensors() as made:
            policy(inputs)
    sizes = [tensor.untyped_storage().nbytes() // len(inputs) for tensor in made.found.values()]
    return sum(sizes) + 2 * max(sizes) + (policy.twin.bytes_a_sample if policy.twin else 0)


def _trial_inputs(trainer: Trainer) -> Tensor:
    """Things in random places for Pong, whose screens are mostly empty; and else noise."""
    rng, policy = np.random.default_rng(0), trainer.policy
    shape, dtype = policy.spaces.observation_shape, policy.spaces.observation_dtype
    actions = np.zeros((TRIAL_SAMPLES, RECENT_ACTIONS), np.int8)
    frames = shape[0] if len(shape) == 3 else 1
    starts = rng.integers(PONG_SIZE - max(LONGEST), size=(TRIAL_SAMPLES, frames, len(LONGEST)))
    spans = np.stack([starts, np.broadcast_to(LONGEST, starts.shape)], -1).astype(np.int8)
    spans = spans.reshape(TRIAL_SAMPLES, frames * SPAN_FIELDS)
    if isinstance(trainer.collector, CompiledCollector):
        return torch.from_numpy(np.concatenate([spans, actions], axis=1))
    if trainer.game.has_rallies:
        size = shape[1:] if len(shape) == 3 else (shape[0], 1)
        screens = interpolate(screens_from_spans(torch.from_numpy(spans)), size).numpy()
    else:
        screens = rng.integers(256, size=(TRIAL_SAMPLES, *shape), dtype=np.uint8)
    inputs = policy.trunk.encode(screens.reshape(-1, *shape).astype(dtype), actions)
    return torch.from_numpy(inputs).to(policy.device)


class _Tensors(TorchFunctionMode):
    """Keeps every tensor with a row for each sample that torch is given or makes."""

    def __init__(self) -> None:
        super().__init__()
        self.found: dict[int, Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for tensor in leaves((args, result), Tensor):
            if tensor.ndim and len(tensor) % TRIAL_SAMPLES == 0:
                self.found[tensor.untyped_storage().data_ptr()] = tensor
        return result
