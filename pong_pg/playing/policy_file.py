"""Reads and writes policy files, such as a run's policy.pt.

A policy file holds the weights, the name of the network, and the task that it was trained on. It
holds no code, and nothing in it is trusted: it may be damaged, or come from a stranger.
"""

import contextlib
import zipfile
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pong_pg.algorithms.eppo import with_context
from pong_pg.extensions import extension
from pong_pg.fast.twins import attach_twin
from pong_pg.games.choose import game_for
from pong_pg.games.game import Game
from pong_pg.games.pong import Pong
from pong_pg.networks.network import Spaces
from pong_pg.networks.own import as_trained
from pong_pg.networks.policy import NETWORKS, Actor, Forward, Policy, Stream
from pong_pg.settings.declared import GAME_FIELDS
from pong_pg.settings.values import read_values
from pong_pg.support.errors import InputError, quoted
from pong_pg.support.tensorfiles import damaged, load_tensors, require_torch_file, save_tensors
from pong_pg.support.torchstate import plain_torch
from pong_pg.usercode.objects import reference_to
from pong_pg.usercode.references import (
    absolute_reference,
    is_reference,
    parse_reference,
    without_folder,
)

POLICY_FORMAT = 3  # it goes with SETTINGS_FORMAT, since a policy lists the rules of its game
MAX_POLICY_BYTES = 512 * 2**20
SHIPPED_POLICY = Path(__file__).with_name("pretrained.pt")
SHIPPED = {"shipped": SHIPPED_POLICY, "shipped-self-play": SHIPPED_POLICY.with_stem("self-play")}
_MAX_SIZE = 100_000  # No axis of an observation, and no action, has more numbers than this.


@dataclass(frozen=True)
class SavedPolicy:
    """A policy, with what is needed to play it. `steps` says for how long it was trained."""

    policy: Policy
    game: Game
    steps: int = 0
    greedy: bool = False
    """Whether it was trained to always take its best action, as episodic PPO's policies are."""
    context: Tensor | None = None
    """With --context, the matrix that turns an episode's first input into a change of weights."""

    def actor(self, streams: list[Stream]) -> Actor:
        """Prepares to play a new episode in several envs, each with its own random numbers."""
        if self.greedy:
            streams = [None] * len(streams)
        if self.context is None:
            attach_twin(self.policy)
        return Actor(self.policy, self.forward(), len(streams), streams)

    def forward(self) -> Forward:
        """What gives the logits in one new episode of each env."""
        if self.context is None:
            return self.policy
        return with_context(self.policy, self.context)

    def require_trust(self, named_env: str | None) -> None:
        """Refuses an env whose id would import a module, unless the user has named it too."""
        if self.game.imports_module and not named_env:
            raise InputError(
                "this policy's env would import a module, and a policy file never runs code. "
                f"If you trust it, add --env {quoted(self.game.env)}"
            )

    def require_own_env(self) -> None:
        """Refuses an env that does not fit the policy, as when it was edited after training."""
        with contextlib.closing(self.game.make_envs(1, 1, copy=False)) as envs:
            theirs = Spaces.of(envs.single_observation_space, envs.single_action_space)
        if replace(theirs, dtype=self.policy.spaces.dtype) != self.policy.spaces:
            raise InputError(
                f"this policy does not fit the observations and actions of {self.game.env}."
            )


@plain_torch()
def open_policy(
    source: str | Path | None,
    network: str | Callable[..., nn.Module] | None = None,
    screens: str | Callable[..., Any] | None = None,
) -> SavedPolicy:
    """Opens any policy that a user may name. `network` and `screens` are their own code, if any."""
    path = policy_file(source)
    require_torch_file(path)
    if isinstance(network, nn.Module):
        raise InputError(f"network must be the class {type(network).__name__}, not an instance.")
    if callable(network):
        network = reference_to(network)
    if callable(screens):
        screens = reference_to(screens)
    if not is_our_file(path):
        return extension("foreign policy")(path, network, screens)
    return load_policy(path, network, screens)


def open_game(source: str | Path | None, network: str | None, screens: str | None) -> Game:
    """The game that a policy plays. If the file is ours, this needs no network's code."""
    path = policy_file(source)
    if not is_our_file(path):
        return open_policy(path, network, screens).game
    return _read_game(path, load_tensors(path, "policy", POLICY_FORMAT, MAX_POLICY_BYTES), screens)


def is_our_file(path: Path) -> bool:
    """Whether pong_pg saved this file. Ours are torch's archives, and begin with their version."""
    try:
        with zipfile.ZipFile(path) as archive:
            name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(name) as content:
                return b"format_version" in content.read(256)
    except Exception:  # A damaged archive can fail in almost any way.
        return False


def policy_file(source: str | Path | None) -> Path:
    """Finds the file that `source` means: a run folder, a file, or a shipped policy's name."""
    path = SHIPPED_POLICY if source is None else Path(source).expanduser()
    if str(path) in SHIPPED and not path.exists():
        return SHIPPED[str(path)]
    if not path.exists():
        raise InputError(f"there is no {path}. Name a run folder or a policy file.")
    if path.is_dir() and not (path / "policy.pt").exists():
        raise InputError(f"{path} has no policy.pt. Name a run folder that has trained.")
    return path / "policy.pt" if path.is_dir() else path


def pack_policy(saved: SavedPolicy) -> dict[str, Any]:
    """Returns the content of a policy file. It is a copy, which later training does not change."""
    policy = saved.policy
    task, fingerprint = asdict(saved.game), None
    if isinstance(saved.game, Pong):
        task["screens"], fingerprint = saved.game.screens_name, saved.game.pipeline.fingerprint
    return {
        "task": task,
        "screens_fingerprint": fingerprint,
        "spaces": asdict(policy.spaces),
        # A user's network is kept as FILE.py:CLASS without its folder, which may be private.
        "network": without_folder(policy.network),
        "critic": policy.critic,
        "weights": deepcopy(dict(policy.state_dict())),
        "steps": saved.steps,
        "greedy": saved.greedy,
        "context": None if saved.context is None else saved.context.detach().clone(),
    }


def save_policy(path: Path, packed: dict[str, Any]) -> None:
    save_tensors(path, "policy", POLICY_FORMAT, packed)


def load_policy(path: Path, network: str | None = None, screens: str | None = None) -> SavedPolicy:
    """Reads a file that `save_policy` wrote.

    A user's own network or preprocessing is code, so it is only run if the caller names it.
    """
    content = load_tensors(path, "policy", POLICY_FORMAT, MAX_POLICY_BYTES)
    name = content.get("network")
    if not isinstance(name, str):
        raise damaged(path, "policy")
    if name not in NETWORKS and network is None:
        raise _needs_its_code(path, "network", name)
    if name in NETWORKS and network is not None:
        raise InputError(f"{path} uses the built-in network {name}. Leave out --network.")
    game = _read_game(path, content, screens)
    try:
        spaces = _read_spaces(content["spaces"], game)
        critic = content["critic"]
        weights = content["weights"]
        steps = int(content["steps"])
        greedy = bool(content["greedy"])
        context = content["context"]
        if critic not in ("none", "shared", "separate"):
            raise ValueError(critic)
    except Exception:  # A value of the wrong type can fail in almost any way.
        raise damaged(path, "policy") from None

    try:
        choice = as_trained(_with_details(network, name), spaces, weights) if network else name
        policy = _untrained(spaces, choice, critic)
    except InputError:
        raise
    except Exception:  # One of our networks does not suit the spaces that the file gives.
        raise damaged(path, "policy") from None
    on_purpose = _not_finite(policy)  # An attention mask, for one, holds infinities from the start.
    try:
        policy.load_state_dict(weights)
    except Exception as error:
        if network is None:
            raise damaged(path, "policy") from None
        difference = str(error).strip().splitlines()[-1].strip()[:200]
        raise InputError(
            f"the weights in {path} do not fit the network {parse_reference(network).name}. "
            f"Has it changed since training? torch says: {difference}"
        ) from None
    if context is not None and not _context_fits(context, policy):
        raise damaged(path, "policy")
    if _not_finite(policy) - on_purpose or (context is not None and not context.isfinite().all()):
        raise InputError(f"{path} holds weights that are not numbers. Train it again.")
    return SavedPolicy(policy, game, steps, greedy, context)


def _with_details(named: str, saved: str) -> str:
    """The class that the user named, with the arguments that it trained with unless they gave any.

    Its path is made absolute, so that `plain_copy` still finds it from another folder.
    """
    theirs = parse_reference(absolute_reference(named))
    if theirs.details or not is_reference(saved) or parse_reference(saved).name != theirs.name:
        return str(theirs)
    return str(theirs._replace(details=parse_reference(saved).details))


def plain_copy(policy: Policy) -> Policy:
    """Returns a policy with the same weights, which shares nothing and has no compiled twin.

    It builds the network anew, as loading does, because not every module can be deep-copied.
    """
    copy = _untrained(policy.spaces, policy.network, policy.critic)
    copy.load_state_dict(policy.state_dict())
    return copy


@plain_torch()
def _untrained(spaces: Spaces, network: str, critic: str) -> Policy:
    # Making layers draws random numbers, which must not disturb the caller's sequence.
    with torch.random.fork_rng(devices=[]):
        return Policy(spaces, network, critic)


def _not_finite(policy: Policy) -> set[str]:
    """Returns the names of the weights and buffers that hold an infinity or a NaN."""
    tensors = [*policy.named_parameters(), *policy.named_buffers()]
    return {name for name, tensor in tensors if not tensor.isfinite().all()}


def kept_copies(path: Path, file_name: str) -> list[Path]:
    """Returns the files of that name among the code that the policy's run has kept."""
    return [copy for copy in path.parent.glob("code/*/*") if copy.name == file_name]


def _read_game(path: Path, content: dict[str, Any], screens: str | None) -> Game:
    """The file only names a user's --screens function. We run the one that the caller names."""
    try:
        game = game_for(read_values(GAME_FIELDS, content["task"]))
        shape = tuple(content["spaces"]["observation_shape"])
        fingerprint = np.array(content.get("screens_fingerprint") or (0, 0), float).reshape(2)
    except Exception:  # A value of the wrong type can fail in almost any way.
        raise damaged(path, "policy") from None
    if not isinstance(game, Pong) or not is_reference(game.screens):
        if screens not in (None, getattr(game, "screens_name", None)):
            raise InputError(f"{path} was not trained on those screens. Leave out --screens.")
        return game
    if screens is None or not is_reference(screens):
        raise _needs_its_code(path, "screens", game.screens)
    game = replace(game, screens=absolute_reference(screens))
    if game.observation_shape != shape:
        raise InputError(
            f"{game.screens_name} makes observations of shape {game.observation_shape}, but {path} "
            f"was trained on {shape}. Has the function changed since training?"
        )
    if not np.allclose(game.pipeline.fingerprint or (), fingerprint, rtol=1e-4):
        raise InputError(
            f"{game.screens_name} gives other screens than {path} was trained on. Has the function "
            "changed since training? A run keeps a copy of it in its folder code/."
        )
    return game


def _needs_its_code(path: Path, setting: str, name: str) -> InputError:
    what = "a network" if setting == "network" else "preprocessing"
    form = "FILE.py:CLASS" if setting == "network" else "FILE.py:NAME"
    message = (
        f"{path} was trained with {what} of your own, {name[:80]!r}, and a policy file holds "
        f"no code. Name it with --{setting} {form}, or with {setting}= in Python."
    )
    with contextlib.suppress(InputError):
        saved = parse_reference(name)
        copies = kept_copies(path, saved.file)
        if len(copies) == 1:
            message += f" The run kept a copy: --{setting} {quoted(f'{copies[0]}:{saved.name}')}"
    return InputError(message)


def _context_fits(context: object, policy: Policy) -> bool:
    weights = sum(parameter.numel() for parameter in policy.actor_parameters())
    return isinstance(context, Tensor) and context.shape == (weights, policy.blank_input().numel())


def _read_spaces(saved: dict[str, Any], game: Game) -> Spaces:
    """Returns the spaces that a file describes, or raises an error if they make no sense."""
    values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in saved.items()}
    spaces = Spaces(**values)
    shape = spaces.observation_shape
    bounds = spaces.actions if spaces.continuous else 0
    makes_sense = (
        all(0 < size <= _MAX_SIZE for size in (*shape, spaces.actions))
        and len(spaces.low) == len(spaces.high) == bounds
        and np.dtype(spaces.dtype).kind in "fiu"
        and spaces.pixels == (len(shape) == 3)
        and game.fits(shape, None if spaces.continuous else spaces.choices)
    )
    if not makes_sense:
        raise ValueError(spaces)
    return spaces
