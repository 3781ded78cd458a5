"""What a course notebook calls to train: preprocessing, the network, trajectories, surrogates."""

import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pong_pg.classroom.course.envs import make
from pong_pg.fast.accelerate import Accelerator
from pong_pg.games.consoles import FIRE, NOOP
from pong_pg.games.screens import FIELD
from pong_pg.maths import advantages, objectives
from pong_pg.support.torchstate import one_thread

RIGHT, LEFT = 4, 5
_ACCELERATOR = Accelerator(is_quiet=True)  # A student who asked for no twin need not hear of it.
BACKGROUND = np.array([144, 72, 17])
device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


def in_use(name: str, ours: Any) -> Any:
    """What the user has put in the place of `pong_utils.NAME`, or else `ours`.

    The course's functions lay in one file, so a student could replace one, and the others then
    called the new one. Ours are imported into the module that the student sees, under either name.
    """
    for module in map(sys.modules.get, ("pong_utils", "pong_pg.pong_utils")):
        if getattr(module, "make", None) is make and getattr(module, name, ours) is not ours:
            return getattr(module, name)
    return ours


def preprocess_single(image: np.ndarray, bkg_color: np.ndarray = BACKGROUND) -> np.ndarray:
    """(..., 210, 160, 3) to (..., 80, 80): cropped, halved, less the background, in grey."""
    return _screens(image, bkg_color, np.float64)


def preprocess_batch(images: Sequence[np.ndarray], bkg_color: np.ndarray = BACKGROUND) -> Tensor:
    """F frames, each (n, 210, 160, 3) or (210, 160, 3), to a tensor (n, F, 80, 80)."""
    screens = [_screens(image, bkg_color, np.float32).reshape(-1, 80, 80) for image in images]
    return torch.from_numpy(np.stack(screens, axis=1)).to(in_use("device", device))


def _screens(images: np.ndarray, background: np.ndarray, dtype: type) -> np.ndarray:
    field = np.asarray(images)[(..., *FIELD, slice(None))]
    screens: np.ndarray = field[..., 0].astype(dtype)
    screens += field[..., 1]
    screens += field[..., 2]
    screens -= float(np.broadcast_to(background, 3).sum())
    screens /= 3 * 255
    return screens


class Policy(nn.Module):
    """Two screens (B, 2, 80, 80) to the probability of RIGHT (B, 1)."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(2, 4, kernel_size=6, stride=2, bias=False)
        self.conv2 = nn.Conv2d(4, 16, kernel_size=6, stride=4)
        self.size = 16 * 9 * 9
        self.fc1 = nn.Linear(self.size, 256)
        self.fc2 = nn.Linear(256, 1)
        self.sig = nn.Sigmoid()

    def forward(self, x: Tensor) -> Tensor:
        return _ACCELERATOR.call(Policy._layers, lambda: self._layers(x), self, x)

    def _layers(self, x: Tensor) -> Tensor:
        seen = self.conv2(self.conv1(x).relu()).relu().reshape(-1, self.size)
        return self.sig(self.fc2(self.fc1(seen).relu()))


def _probabilities(policy: nn.Module, screens: Tensor) -> Tensor:
    """`policy(screens)`, through the compiled twin if it is a student's own network."""
    if not isinstance(policy, nn.Module) or isinstance(policy, Policy):
        return policy(screens)
    return _ACCELERATOR.wrap_unless_hooked(policy)(screens)


def states_to_prob(policy: nn.Module, states: Sequence[Tensor], actions: Any = None) -> Tensor:
    """T states (n, 2, 80, 80) to P(RIGHT), (T, n). Some solutions pass `actions`; it is unused."""
    stacked = torch.stack(list(states))
    return _probabilities(policy, stacked.flatten(0, -4)).reshape(stacked.shape[:-3])


def moves() -> list[int]:
    return [in_use("RIGHT", RIGHT), in_use("LEFT", LEFT)]


def warm_up(envs: Any, nrand: int) -> list[np.ndarray]:
    """Start new games with `nrand` random moves, and return the last two frames."""
    count = len(envs.ps)
    envs.reset()
    before = after = envs.step([FIRE] * count)[0]
    for _ in range(nrand):
        before = envs.step(np.random.choice(moves(), count))[0]
        after = envs.step([NOOP] * count)[0]
    return [before, after]


def sample(policy: nn.Module, state: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Actions, drawn with NumPy's global generator, and the probability of each."""
    with torch.no_grad():
        right = policy(state).reshape(-1).float().cpu().numpy()
    goes_right = np.random.rand(len(right)) < right
    return np.where(goes_right, *moves()), np.where(goes_right, right, 1 - right)


@one_thread()
def collect_trajectories(
    envs: Any, policy: nn.Module, tmax: int = 200, nrand: int = 5
) -> tuple[list[np.ndarray], list[Tensor], list[np.ndarray], list[np.ndarray]]:
    """Up to `tmax` decisions of 8 frames in new games; fewer if one of them ends.

    Returns, for each step: the probabilities of the actions taken, states, actions and rewards.
    """
    frames = warm_up(envs, nrand)
    probabilities, states, actions, rewards = [], [], [], []
    for _ in range(tmax):
        state = in_use("preprocess_batch", preprocess_batch)(frames)
        action, probability = sample(policy, state)
        before, reward, ended, _ = envs.step(action)
        after, later_reward, ended_later, _ = envs.step([NOOP] * len(action))
        frames = [before, after]
        probabilities.append(probability)
        states.append(state)
        actions.append(action)
        rewards.append(reward + later_reward)
        if ended.any() or ended_later.any():
            break
    return probabilities, states, actions, rewards


Steps = Sequence[Any]


def surrogate(
    policy: nn.Module,
    old_probs: Steps,
    states: Steps,
    actions: Steps,
    rewards: Steps,
    discount: float = 0.995,
    beta: float = 0.01,
) -> Tensor:
    """REINFORCE with importance ratios: the variant `course-ratio`."""
    return _evaluate(
        objectives.ratio, policy, (old_probs, states, actions, rewards), discount, beta
    )


def clipped_surrogate(
    policy: nn.Module,
    old_probs: Steps,
    states: Steps,
    actions: Steps,
    rewards: Steps,
    discount: float = 0.995,
    epsilon: float = 0.1,
    beta: float = 0.01,
) -> Tensor:
    """PPO's clipped objective: the variant `course-clip`."""
    clip = partial(objectives.clip, epsilon=epsilon)
    return _evaluate(clip, policy, (old_probs, states, actions, rewards), discount, beta)


def _evaluate(
    objective: Callable[..., Tensor],
    policy: nn.Module,
    played: tuple[Steps, ...],
    discount: float,
    beta: float,
) -> Tensor:
    old_probs, states, actions, rewards = played
    right = in_use("states_to_prob", states_to_prob)(policy, states)
    old = _table(old_probs).to(right)
    new = torch.where(_table(actions).to(right.device) == in_use("RIGHT", RIGHT), right, 1 - right)
    advantage = _advantages(_table(rewards).double(), discount).to(right)
    cross_entropy = -(new * (old + 1e-10).log() + (1 - new) * (1 - old + 1e-10).log())
    return (objective(new / old, advantage) + beta * cross_entropy).mean()


def _advantages(rewards: Tensor, discount: float) -> Tensor:
    no_ends = torch.zeros_like(rewards, dtype=torch.bool)
    if rewards.shape[1] > 1:
        returns = advantages.returns_from_start(rewards, no_ends, discount)
        return advantages.normalise(returns, "per-step")
    warnings.warn(
        "One game has no others to be compared with, so its returns are normalised over time. "
        "n=2 or more learns better.",
        stacklevel=4,
    )
    return advantages.normalise(advantages.future_returns(rewards, no_ends, discount), "global-z")


def _table(steps: Any) -> Tensor:
    """(T, n), from a list of arrays or of tensors."""
    rows = [row.detach().cpu() if isinstance(row, Tensor) else row for row in steps]
    return torch.from_numpy(np.array([np.asarray(row) for row in rows])).reshape(len(rows), -1)
