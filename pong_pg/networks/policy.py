"""The policy, which is a network with output layers, and the Actor that plays envs with it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pong_pg.maths.distributions import Categorical, Distribution, Gaussian
from pong_pg.networks.correlation import CorrelationNetwork, WideCorrelationNetwork
from pong_pg.networks.network import NO_ACTION, RECENT_ACTIONS, Network, Spaces, holds_spans
from pong_pg.networks.own import UserNetwork
from pong_pg.networks.pong import BinaryCourseNetwork, CourseNetwork, PongNetwork, TinyPongNetwork
from pong_pg.networks.standard import MlpNetwork, NatureNetwork, SmallCnn, TinyMlpNetwork
from pong_pg.support.errors import unknown
from pong_pg.support.heartbeat import beat
from pong_pg.usercode.references import is_reference

Forward = Callable[[Tensor], tuple[Tensor, Tensor | None]]
"""A function from a batch of inputs to logits and perhaps values. A Policy is one."""
Stream = np.random.Generator | None
"""The random numbers that actions are sampled with. None always takes the likeliest action."""

SCREENS_AT_ONCE = 512  # in a batch of painted screens, which take much memory as floats

# Each of these also needs a family, in recipes.py.
NETWORKS: dict[str, type[Network]] = {
    "cnn": SmallCnn,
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
    """A network, called the trunk, and the linear layers on top of it, called heads.

    The action head gives logits, from which `distribution` makes the actions' probabilities. The
    value head is the critic. It reads the same trunk if `critic` is "shared", has a trunk of its
    own if that is "separate", and is left out if that is "none". `network` is a name or
    FILE.py:CLASS.
    """

    def __init__(self, spaces: Spaces, network: str, critic: str) -> None:
        super().__init__()
        self.spaces = spaces
        self.network = network
        self.critic = critic
        self.trunk = build_network(network, spaces)
        self.action_head = self.trunk.make_head(spaces.actions)
        self.log_std = nn.Parameter(torch.zeros(spaces.actions)) if spaces.continuous else None
        self.distribution: type[Distribution] = Gaussian if spaces.continuous else Categorical
        self.critic_trunk = build_network(network, spaces) if critic == "separate" else None
        self.value_head = None
        if critic != "none":
            self.value_head = self.trunk.make_value_head(is_shared=critic == "shared")
        # A twin is compiled code that stands in for a trunk and its heads. See fast/twins.py.
        self.twin: Any = None
        self.pool: Any = None  # the threads of a run's compiled code, unless it has none
        # It stays in eval mode, or dropout and batch statistics would make the policy that learns
        # differ from the one that acts.
        self.eval()

    def forward(self, inputs: Tensor, first_order: bool = False) -> tuple[Tensor, Tensor | None]:
        """Logits (B, k), and values (B,) if the critic shares the trunk.

        With `first_order`, a twin may leave out the network's own second derivatives.
        """
        logits, *values = _outputs(self.trunk, self.heads(), self.twin, inputs, first_order)
        if self.log_std is not None:
            logits = torch.cat([logits, self.log_std.expand_as(logits)], -1)
        return logits, values[0].squeeze(-1) if values else None

    def heads(self) -> list[nn.Module]:
        """The layers that read `trunk`."""
        if self.value_head is None or self.critic_trunk is not None:
            return [self.action_head]
        return [self.action_head, self.value_head]

    def value(self, inputs: Tensor) -> Tensor:
        """Values (B,). Only `critic_parameters` are to follow their gradient."""
        assert self.value_head is not None
        if self.critic_trunk is not None:
            (values,) = _outputs(self.critic_trunk, [self.value_head], self.twin, inputs)
        elif self.trunk.has_heads or not torch.is_grad_enabled():
            _, values = _outputs(self.trunk, self.heads(), self.twin, inputs)
        else:
            with torch.no_grad():
                (features,) = _outputs(self.trunk, [], self.twin, inputs)
            values = self.value_head(features)
        return values.squeeze(-1)

    def observe(self, inputs: Tensor) -> None:
        self.trunk.observe(inputs)
        if self.critic_trunk is not None:
            self.critic_trunk.observe(inputs)

    def critic_parameters(self) -> list[nn.Parameter]:
        parts = (part for part in (self.critic_trunk, self.value_head) if part is not None)
        own = self.trunk.value_parameters() if self.critic == "shared" else []
        return own + [p for part in parts for p in part.parameters() if p.requires_grad]

    def actor_parameters(self) -> list[nn.Parameter]:
        critics = {*self.critic_parameters(), *self.trunk.value_parameters()}
        return [p for p in self.parameters() if p.requires_grad and p not in critics]

    def hidden_matrices(self) -> list[Tensor]:
        """The weights that Muon moves: the trunks' matrices and kernels."""
        trunks = (trunk for trunk in (self.trunk, self.critic_trunk) if trunk is not None)
        return [matrix for trunk in trunks for matrix in trunk.hidden_matrices()]

    def blank_input(self) -> Tensor:
        """One encoded observation, for its shape and type."""
        observation = np.zeros((1, *self.spaces.observation_shape), self.spaces.observation_dtype)
        no_actions = np.full((1, RECENT_ACTIONS), NO_ACTION, np.int16)
        return torch.from_numpy(self.trunk.encode(observation, no_actions)).to(self.device)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


def outputs_of(trunk: Network, inputs: Tensor, *heads: nn.Module) -> list[Tensor]:
    """Each head's output. With no heads, it is the trunk's features."""
    features = trunk(inputs)
    return [head(features) for head in heads] or [features]


def _outputs(
    trunk: Network, heads: Sequence[nn.Module], twin: Any, inputs: Tensor, first_order: bool = False
) -> Sequence[Tensor]:
    """`outputs_of`: from the twin, if there is one and it can follow this call."""
    if twin and (outputs := twin.outputs(trunk, heads, inputs, first_order)):
        return list(outputs)
    if len(inputs) <= SCREENS_AT_ONCE or not holds_spans(inputs):
        return outputs_of(trunk, inputs, *heads)
    parts = (_outputs(trunk, heads, twin, x, first_order) for x in inputs.split(SCREENS_AT_ONCE))
    return [torch.cat(output) for output in zip(*parts, strict=True)]


class Behaviour(NamedTuple):
    """What chooses the actions in a rollout. If it is `greedy`, it takes the likeliest ones."""

    forward: Forward
    greedy: bool = False


class Decisions(NamedTuple):
    """What the policy saw, said and did in one step. Each array has a row for each env."""

    inputs: np.ndarray
    logits: np.ndarray
    values: np.ndarray | None
    actions: np.ndarray


class Actor:
    """Chooses the actions of several envs at once, and remembers each one's recent actions.

    `rng` is one stream of random numbers for all envs, or a list with one for each.
    """

    def __init__(
        self, policy: Policy, forward: Forward, num_envs: int, rng: Stream | list[Stream]
    ) -> None:
        self.policy = policy
        self.forward = forward
        self.rng = rng
        self._device = policy.device
        self.recent_actions = np.full((num_envs, RECENT_ACTIONS), NO_ACTION, np.int16)

    def encode(self, observations: np.ndarray) -> np.ndarray:
        return self.policy.trunk.encode(observations, self.recent_actions)

    def act(self, observations: np.ndarray) -> Decisions:
        inputs = self.encode(observations)
        with torch.no_grad():
            output, values = self.forward(torch.from_numpy(inputs).to(self._device))
        beat()
        logits = output.cpu().numpy()
        choose = self.policy.distribution.choose
        if isinstance(self.rng, list):
            actions = np.array(list(map(choose, logits, self.rng)))
        else:
            actions = choose(logits, self.rng)
        if not self.policy.spaces.continuous:
            self.recent_actions[:, :-1] = self.recent_actions[:, 1:]
            self.recent_actions[:, -1] = actions
        return Decisions(inputs, logits, None if values is None else values.cpu().numpy(), actions)

    def forget(self, which: np.ndarray | slice = slice(None)) -> None:
        """Forget the recent actions of these envs, because they have started new episodes."""
        self.recent_actions[which] = NO_ACTION
