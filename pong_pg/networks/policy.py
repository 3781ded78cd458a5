"""The policy, which is a network with output layers, and the Actor that plays envs with it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pong_pg.maths.distributions import Categorical, Distribution, Gaussian
from pong_pg.networks.correlation import CorrelationNetwork, WideCorrelationNetwork
from pong_pg.networks.course import BinaryCourseNetwork, CourseNetwork
from pong_pg.networks.network import NO_ACTION, RECENT_ACTIONS, Network, Spaces, orthogonal
from pong_pg.networks.pong import PongNetwork, TinyPongNetwork
from pong_pg.networks.standard import MlpNetwork, NatureNetwork, TinyMlpNetwork, UserNetwork
from pong_pg.support.errors import unknown
from pong_pg.support.heartbeat import beat
from pong_pg.usercode.references import is_reference

# Each of these also needs a family, in recipes.py.
NETWORKS: dict[str, type[Network]] = {
    "correlation": CorrelationNetwork,
    "correlation-wide": WideCorrelationNetwork,
    "course": CourseNetwork,
    "course-binary": BinaryCourseNetwork,
    "mlp": MlpNetwork,
    "mlp-tiny": TinyMlpNetwork,
    "nature": NatureNetwork,
    "pong": PongNetwork,
    "pong-tiny": TinyPongNetwork,
}


def network_class(choice: str) -> type[Network]:
    """The class that a value of --network stands for."""
    if is_reference(choice):
        return UserNetwork
    if choice not in NETWORKS:
        raise unknown("--network", choice, NETWORKS)
    return NETWORKS[choice]


def build_network(choice: str, spaces: Spaces) -> Network:
    return UserNetwork(spaces, choice) if is_reference(choice) else network_class(choice)(spaces)


class Policy(nn.Module):
    """`network` is a name or FILE.py:CLASS; `critic` is none, shared or separate."""

    def __init__(self, spaces: Spaces, network: str, critic: str) -> None:
        super().__init__()
        self.spaces, self.network, self.critic = spaces, network, critic
        self.trunk = build_network(network, spaces)
        self.action_head = self.trunk.make_head(spaces.actions)
        self.log_std = nn.Parameter(torch.zeros(spaces.actions)) if spaces.continuous else None
        self.distribution: type[Distribution] = Gaussian if spaces.continuous else Categorical
        self.critic_trunk = build_network(network, spaces) if critic == "separate" else None
        self.value_head = None
        if critic != "none":
            self.value_head = orthogonal(nn.Linear(self.trunk.features, 1), gain=1.0)
        # Compiled stand-ins for a trunk with its heads, that give each head's output.
        self.twin: Any = None
        self.critic_twin: Any = None
        # Always: with dropout or batch statistics, the policy that learns is not the one that acts.
        self.eval()

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """Logits (B, k), and values (B,) if the critic shares the trunk."""
        if self.twin:
            logits, *values = self.twin(inputs)
            return logits, values[0].view(-1) if values else None
        features = self.trunk(inputs)
        logits = self.action_head(features)
        if self.log_std is not None:
            logits = torch.cat([logits, self.log_std.expand_as(logits)], -1)
        if self.value_head is None or self.critic_trunk is not None:
            return logits, None
        return logits, self.value_head(features)[:, 0]

    def value(self, inputs: Tensor) -> Tensor:
        """Values (B,). Their gradient reaches `critic_parameters` only."""
        assert self.value_head is not None
        if self.critic_twin:
            return self.critic_twin(inputs)[0].view(-1)
        if self.twin and not torch.is_grad_enabled():
            return self.twin(inputs)[1].view(-1)
        if self.critic_trunk is not None:
            features = self.critic_trunk(inputs)
        else:
            with torch.no_grad():
                features = self.trunk(inputs)
        return self.value_head(features)[:, 0]

    def observe(self, inputs: Tensor) -> None:
        self.trunk.observe(inputs)
        if self.critic_trunk is not None:
            self.critic_trunk.observe(inputs)

    def critic_parameters(self) -> list[nn.Parameter]:
        parts = (part for part in (self.critic_trunk, self.value_head) if part is not None)
        return [p for part in parts for p in part.parameters() if p.requires_grad]

    def actor_parameters(self) -> list[nn.Parameter]:
        critics = set(self.critic_parameters())
        return [p for p in self.parameters() if p.requires_grad and p not in critics]

    def hidden_matrices(self) -> list[Tensor]:
        trunks = (trunk for trunk in (self.trunk, self.critic_trunk) if trunk is not None)
        return [p for trunk in trunks for p in trunk.parameters() if p.ndim > 1]

    def blank_input(self) -> Tensor:
        """One encoded observation, for its shape and type."""
        spaces = self.spaces
        observation = np.zeros((1, *spaces.observation_shape), np.uint8 if spaces.pixels else "f")
        no_actions = np.full((1, RECENT_ACTIONS), NO_ACTION, np.int16)
        return torch.from_numpy(self.trunk.encode(observation, no_actions)).to(self.device)

    @property
    def device(self) -> torch.device:
        return next(self.action_head.parameters()).device


Forward = Callable[[Tensor], tuple[Tensor, Tensor | None]]
"""From a batch of inputs to logits and perhaps values: a Policy, for one."""
Stream = np.random.Generator | None
"""What actions are sampled with. None always takes the likeliest."""


class Behaviour(NamedTuple):
    """What chooses the actions in a rollout. If it is `greedy`, it takes the likeliest ones."""

    forward: Forward
    greedy: bool = False


class Decisions(NamedTuple):
    inputs: np.ndarray
    logits: np.ndarray
    values: np.ndarray | None
    actions: np.ndarray


class Actor:
    """`rng` is one stream for all envs, or a list with one for each."""

    def __init__(
        self, policy: Policy, forward: Forward, num_envs: int, rng: Stream | list[Stream]
    ) -> None:
        self.policy, self.forward, self.rng, self._device = policy, forward, rng, policy.device
        self.recent_actions = np.full((num_envs, RECENT_ACTIONS), NO_ACTION, np.int16)

    def encode(self, observations: np.ndarray) -> np.ndarray:
        return self.policy.trunk.encode(observations, self.recent_actions)

    def act(self, observations: np.ndarray) -> Decisions:
        inputs, choose = self.encode(observations), self.policy.distribution.choose
        with torch.no_grad():
            output, values = self.forward(torch.from_numpy(inputs).to(self._device))
        beat()
        logits = output.cpu().numpy()
        if isinstance(self.rng, list):
            actions = np.array(list(map(choose, logits, self.rng)))
        else:
            actions = choose(logits, self.rng)
        if not self.policy.spaces.continuous:
            self.recent_actions[:, :-1] = self.recent_actions[:, 1:]
            self.recent_actions[:, -1] = actions
        return Decisions(inputs, logits, None if values is None else values.cpu().numpy(), actions)

    def forget(self, which: np.ndarray | slice = slice(None)) -> None:
        """These envs have started anew."""
        self.recent_actions[which] = NO_ACTION
