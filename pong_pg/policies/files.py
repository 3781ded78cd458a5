"""policy.pt: weights, and everything else that replay needs, as tensors and plain values."""

from dataclasses import asdict, dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import torch
from torch import Tensor

from pong_pg.envs.task import Task
from pong_pg.policies.network import Spaces
from pong_pg.policies.policy import NETWORKS, Policy
from pong_pg.settings.config import read_settings
from pong_pg.support.errors import InputError
from pong_pg.support.tensorfiles import damaged, load_tensors, save_tensors

POLICY_FORMAT = 1
MAX_POLICY_BYTES = 512 * 2**20
SHIPPED_POLICY = Path(__file__).with_name("pretrained.pt")
_MAX_SIZE = 100_000  # numbers in an observation or an action


@dataclass(frozen=True)
class SavedPolicy:
    policy: Policy
    task: Task
    steps: int = 0
    greedy: bool = False
    """It was trained without action noise, and plays without."""
    context: Tensor | None = None
    """(actor weights, inputs): how an episode's first input shifts the weights."""


def pack_policy(saved: SavedPolicy) -> dict[str, Any]:
    """A snapshot that later training does not change."""
    policy = saved.policy
    return {
        "task": asdict(saved.task),
        "spaces": asdict(policy.spaces),
        # Of a user's network only the file's name and the class: enough for a hint.
        "network": PureWindowsPath(policy.network).name,
        "critic": policy.critic,
        "weights": {name: weight.clone() for name, weight in policy.state_dict().items()},
        "steps": saved.steps,
        "greedy": saved.greedy,
        "context": None if saved.context is None else saved.context.detach().clone(),
    }


def save_policy(path: Path, packed: dict[str, Any]) -> None:
    save_tensors(path, "policy", POLICY_FORMAT, packed)


def load_policy(path: Path, network: str | None = None) -> SavedPolicy:
    """A user's own network is code, so it is loaded only if the caller names it as `network`."""
    content = load_tensors(path, "policy", POLICY_FORMAT, MAX_POLICY_BYTES)
    name = content.get("network")
    if not isinstance(name, str):
        raise damaged(path, "policy")
    if name not in NETWORKS and network is None:
        raise InputError(
            f"{path} was trained with a network of your own, {name[:80]!r}, and a policy file "
            "never runs code. Name that class with --network FILE.py:CLASS."
        )
    if name in NETWORKS and network is not None:
        raise InputError(f"{path} uses the built-in network {name}. Leave out --network.")
    try:
        task = Task(**read_settings(content["task"]))
        spaces = _read_spaces(content["spaces"], task)
        critic = read_settings({"critic": content["critic"]})["critic"]
    except Exception:
        raise damaged(path, "policy") from None
    try:
        with torch.random.fork_rng(devices=[]):
            policy = Policy(spaces, network or name, critic)
        policy.load_state_dict(content["weights"])
        context = content["context"]
        saved = SavedPolicy(policy, task, int(content["steps"]), bool(content["greedy"]), context)
        _check_context(saved)
        numbers = [*policy.state_dict().values(), *([] if context is None else [context])]
        finite = all(tensor.isfinite().all() for tensor in numbers)
    except InputError:
        raise
    except Exception:
        if network:
            raise InputError(
                f"the weights in {path} do not fit {network}. Was it edited?"
            ) from None
        raise damaged(path, "policy") from None
    if not finite:
        raise InputError(f"{path} holds weights that are not numbers. Train it again.")
    return saved


def _check_context(saved: SavedPolicy) -> None:
    if saved.context is not None:
        weights = sum(parameter.numel() for parameter in saved.policy.actor_parameters())
        if saved.context.shape != (weights, saved.policy.blank_input().numel()):
            raise ValueError(saved.context.shape)


def _read_spaces(saved: dict[str, Any], task: Task) -> Spaces:
    values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in saved.items()}
    spaces = Spaces(**values)
    shape = spaces.observation_shape
    in_range = all(0 < size <= _MAX_SIZE for size in (*shape, spaces.actions))
    if not in_range or len(shape) != (1 if task.family == "vector" else 3):
        raise ValueError(shape)
    if task.family != "vector" and shape != task.screen_stack_shape:
        raise ValueError(shape)
    if task.family == "pong" and (spaces.actions, spaces.first_action, spaces.continuous) != (
        len(task.stock_actions(6)),
        0,
        False,
    ):
        raise ValueError(spaces)
    return spaces
