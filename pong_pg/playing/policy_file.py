"""policy.pt: weights, and everything else that replay needs, as tensors and plain values."""

import contextlib
import zipfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pong_pg.algorithms.eppo import with_context
from pong_pg.course import readers
from pong_pg.fast.twins import accelerate
from pong_pg.games.choose import game_for
from pong_pg.games.game import Game
from pong_pg.networks.network import Spaces
from pong_pg.networks.policy import NETWORKS, Actor, Policy, Stream
from pong_pg.settings.declared import GAME_FIELDS
from pong_pg.settings.values import read_values
from pong_pg.support.errors import InputError
from pong_pg.support.shell import quoted
from pong_pg.support.tensorfiles import damaged, load_tensors, save_tensors
from pong_pg.support.torchstate import plain_torch

POLICY_FORMAT = 1
MAX_POLICY_BYTES = 512 * 2**20
SHIPPED_POLICY = Path(__file__).with_name("pretrained.pt")
SHIPPED = {"shipped": SHIPPED_POLICY, "shipped-self-play": SHIPPED_POLICY.with_stem("self-play")}
_MAX_SIZE = 100_000  # numbers in an observation or an action


@dataclass(frozen=True)
class SavedPolicy:
    policy: Policy
    game: Game
    steps: int = 0
    greedy: bool = False
    """It was trained without action noise, and plays without."""
    context: Tensor | None = None
    """(actor weights, inputs): how an episode's first input shifts the weights."""

    def actor(self, streams: list[Stream]) -> Actor:
        """For one new episode in each of several envs."""
        policy, streams = self.policy, [None if self.greedy else stream for stream in streams]
        if (context := self.context) is None:
            accelerate(policy)
            return Actor(policy, policy, len(streams), streams)
        return Actor(policy, with_context(policy, context), len(streams), streams)

    def require_trust(self, named_env: str | None) -> None:
        if self.game.imports_module and not named_env:
            raise InputError(
                "this policy's env would import a module, and a policy file never runs code. "
                f"If you trust it, add --env {quoted(self.game.env)}"
            )

    def require_own_env(self) -> None:
        """A file can name any env, and a user's env may have changed since training."""
        with contextlib.closing(self.game.make_envs(1, 1, copy=False)) as envs:
            theirs = Spaces.of(envs.single_observation_space, envs.single_action_space)
        if replace(theirs, dtype=self.policy.spaces.dtype) != self.policy.spaces:
            raise InputError(f"this policy does not fit the spaces of {self.game.env}.")


@plain_torch()
def open_policy(source: str | Path | None, network: str | None = None) -> SavedPolicy:
    path = policy_file(source)
    if not is_our_file(path) and readers.may_be_course_file(path):
        policy = readers.read_course_policy(path, network, MAX_POLICY_BYTES)
        return SavedPolicy(policy, readers.GAME)
    return load_policy(path, network)


def is_our_file(path: Path) -> bool:
    """Ours are torch's archives, with a format_version at the start of their content."""
    try:
        with zipfile.ZipFile(path) as archive:
            name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(name) as content:
                return b"format_version" in content.read(256)
    except Exception:  # a damaged archive can fail in any way
        return False


def policy_file(source: str | Path | None) -> Path:
    """From a run folder, a policy file of any kind, or a shipped one's name. None is "shipped"."""
    path = SHIPPED_POLICY if source is None else Path(source).expanduser()
    if str(path) in SHIPPED and not path.exists():
        return SHIPPED[str(path)]
    if not path.exists():
        raise InputError(f"there is no {path}. Name a run folder or a policy file.")
    if path.is_dir() and not (path / "policy.pt").exists():
        raise InputError(f"{path} has no policy.pt. Name a run folder that has trained.")
    return path / "policy.pt" if path.is_dir() else path


def pack_policy(saved: SavedPolicy) -> dict[str, Any]:
    """A snapshot that later training does not change."""
    policy = saved.policy
    return {
        "task": asdict(saved.game),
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
        game = game_for(read_values(GAME_FIELDS, content["task"]))
        spaces = _read_spaces(content["spaces"], game)
    except Exception:
        raise damaged(path, "policy") from None
    try:
        with torch.random.fork_rng(devices=[]):
            policy = Policy(spaces, network or name, content["critic"])
        policy.load_state_dict(content["weights"])
        context = content["context"]
        saved = SavedPolicy(policy, game, int(content["steps"]), bool(content["greedy"]), context)
        _check_context(saved)
        numbers = [*policy.state_dict().values(), *([] if context is None else [context])]
        finite = all(tensor.isfinite().all() for tensor in numbers)
    except InputError:
        raise
    except Exception:
        if network:
            raise InputError(f"{path} does not fit {network}. Was that edited?") from None
        raise damaged(path, "policy") from None
    if not finite:
        raise InputError(f"{path} holds weights that are not numbers. Train it again.")
    return saved


def _check_context(saved: SavedPolicy) -> None:
    if saved.context is not None:
        weights = sum(parameter.numel() for parameter in saved.policy.actor_parameters())
        if saved.context.shape != (weights, saved.policy.blank_input().numel()):
            raise ValueError(saved.context.shape)


def _read_spaces(saved: dict[str, Any], game: Game) -> Spaces:
    values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in saved.items()}
    spaces = Spaces(**values)
    shape = spaces.observation_shape
    in_range = all(0 < size <= _MAX_SIZE for size in (*shape, spaces.actions))
    actions = None if spaces.continuous else spaces.choices
    bounds = {len(spaces.low), len(spaces.high)} == {spaces.actions * spaces.continuous}
    sound = bounds and np.dtype(spaces.dtype).kind in "fiu" and spaces.pixels == (len(shape) == 3)
    if not (in_range and sound and game.fits(shape, actions)):
        raise ValueError(spaces)
    return spaces
