"""The usual networks for Atari and for vector observations, and the wrapper for a user's own."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from pong_pg.networks.network import Network, Spaces, as_floats, orthogonal
from pong_pg.support.errors import InputError, RunError
from pong_pg.usercode.loading import UserCode


class NatureNetwork(Network):
    """The network that Mnih et al. used for Atari games in Nature (2015)."""

    features = 512
    reads = "screens"
    searchable = False
    prefers_gpu = True

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        convolutions = nn.Sequential(
            orthogonal(nn.Conv2d(spaces.observation_shape[0], 32, 8, stride=4)),
            nn.ReLU(),
            orthogonal(nn.Conv2d(32, 64, 4, stride=2)),
            nn.ReLU(),
            orthogonal(nn.Conv2d(64, 64, 3)),
            nn.ReLU(),
            nn.Flatten(),
        )
        size = convolutions(torch.zeros(1, *spaces.observation_shape)).shape[1]
        self.layers = nn.Sequential(convolutions, orthogonal(nn.Linear(size, 512)), nn.ReLU())

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(as_floats(inputs))


class MlpNetwork(Network):
    """Dense tanh layers. Inputs are standardised by their mean and variance in training so far."""

    reads = "vectors"
    widths: tuple[int, ...] = (64, 64)
    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        sizes = (*spaces.observation_shape, *self.widths)
        self.features = sizes[-1]
        self.layers = nn.ModuleList(orthogonal(nn.Linear(*pair)) for pair in pairwise(sizes))
        self.register_buffer("mean", torch.zeros(sizes[0]))
        self.register_buffer("variance", torch.ones(sizes[0]))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def observe(self, inputs: Tensor) -> None:
        self.count += len(inputs)
        share = len(inputs) / self.count
        shift = inputs.mean(0) - self.mean
        self.mean += share * shift
        self.variance.lerp_(inputs.var(0, correction=0) + (1 - share) * shift**2, share)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = ((inputs - self.mean) * (self.variance + 1e-8).rsqrt()).clamp(-10, 10)
        for layer in self.layers:
            hidden = layer(hidden).tanh()
        return hidden


class TinyMlpNetwork(MlpNetwork):
    widths = (16,)


class UserNetwork(Network):
    """CLASS(observation_shape), a module from float observations (B, ...) to features (B, D)."""

    prefers_gpu = True

    def __init__(self, spaces: Spaces, reference: str) -> None:
        super().__init__()
        self.prefers_gpu = spaces.pixels
        self.code = UserCode(reference)
        contract = "It must be an nn.Module made from the observation's shape, from (B, *shape) to"
        try:
            with self.code.running():
                self.module = self.code.target(spaces.observation_shape)
                output = self.module.eval()(torch.zeros(2, *spaces.observation_shape))
        except RunError as error:
            raise InputError(f"{error}. {contract} (B, D).") from error
        if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != 2:
            got = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise InputError(f"{reference} gave {got} for 2 observations. {contract} (B, D).")
        self.features = output.shape[1]

    def forward(self, inputs: Tensor) -> Tensor:
        with self.code.running():
            return self.module(as_floats(inputs))
