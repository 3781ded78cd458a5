"""A user's own network: a trunk that gives features, or a whole policy with heads of its own."""

import contextlib
import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from pong_pg.games.screens import PONG_SIZE
from pong_pg.networks.construction import Details, arguments_for, stated_actions
from pong_pg.networks.network import (
    NO_ACTION,
    RECENT_ACTIONS,
    ScreenNetwork,
    Spaces,
    as_floats,
    one_hot,
    orthogonal,
)
from pong_pg.networks.reading import (
    Reading,
    Unreadable,
    first_picture,
    last_layer,
    method_of,
    outputs,
    read_outputs,
    rescales_bytes,
    rows_of,
)
from pong_pg.support.errors import InputError, RunError
from pong_pg.support.torchstate import plain_torch
from pong_pg.usercode.copies import identity
from pong_pg.usercode.loading import UserCode
from pong_pg.usercode.references import parse_reference

log = logging.getLogger(__name__)
TRIAL_SAMPLES = 5
MOST_ACTIONS = 18  # on an Atari's joystick
# After each update, BatchNorm layers learn their statistics from this many batches of this size.
STATISTICS_BATCHES, STATISTICS_SAMPLES = 4, 64
# The observations that networks for Pong are usually written for, and how to get them.
USUAL_SCREENS = {
    (2, 80, 80): "--screens pong --frame-stack 2",
    (3, 80, 80): "--screens pong --frame-stack 3",
    (4, 80, 80): "--screens pong --frame-stack 4",
    (4, 84, 84): "--screens standard --frame-stack 4",
    (1, 80, 80): "--screens pong --frame-difference",
    (6400,): "--screens karpathy --frame-difference",
    (2, 84, 84): "--screens standard --frame-stack 2",
    (1, 84, 84): "--screens standard --frame-difference",
}
HAS_MEMORY = (
    "keeps a memory from one step to the next, and policies with memory cannot be trained yet. "
    "Take out the recurrent layer: the stacked screens already show how the ball moves."
)


class DoesNotRun(InputError):
    """The module cannot be made for these observations, or fails on them."""


class NotFlat(DoesNotRun):
    """The module runs, but gives more than a row of numbers for each observation."""


class Misfit(InputError):
    """The module was written for `spaces`, which are not the game's."""

    spaces: Spaces


def _misfit(text: str, spaces: Spaces) -> Misfit:
    error = Misfit(text)
    error.spaces = spaces
    return error


class UserNetwork(ScreenNetwork):
    """The module that FILE.py:CLASS names, adapted to a `Policy`.

    A trunk's features are passed on as they are. A whole policy's outputs become the columns
    (*logits, value), and the heads only pick those out.
    """

    reads = "anything"
    searchable = True

    def __init__(self, spaces: Spaces, reference: str) -> None:
        super().__init__(spaces)
        self.prefers_gpu = spaces.pixels
        self.reference = reference
        parts = parse_reference(reference)
        self.name = parts.name
        self.details = Details.read(parts.details)
        with torch.random.fork_rng(devices=[]):  # a file that seeds torch must not undo --seed
            self.code = UserCode(str(parts._replace(details="")))
        self.module: Any = None
        try:
            self._make()
            with torch.random.fork_rng(devices=[]), torch.enable_grad():
                torch.default_generator.manual_seed(0)
                self._read()
        except (DoesNotRun, Unreadable) as error:
            raise self._refusal(error) from error
        self.has_heads = self.reading.gives != "features"
        self.features = self.reading.width
        self.added_value: nn.Linear | None = None
        if self.has_heads:
            self._adopt_heads()

    def from_observations(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        found = self._outputs(observations, past_actions)
        if not self.has_heads:
            return found[0]
        columns = [self.reading.logits(found)]
        if self.reading.value is not None:
            columns.append(found[self.reading.value].reshape(-1, 1))
        elif self.added_value is not None:
            hidden, self._last_input[0] = self._last_input[0], None
            columns.append(self.added_value(hidden.reshape(-1, self.added_value.in_features)))
        return torch.cat(columns, dim=1)

    def _outputs(self, observations: Tensor, past_actions: Tensor) -> list[Any]:
        if self.takes_bytes and self.spaces.scaled_pixels:
            inputs = [observations * 255]
        elif observations.is_floating_point():
            inputs = [observations.clone()]  # so that a change in place cannot reach the rollout
        else:
            inputs = [observations.float() if self.takes_bytes else as_floats(observations)]
        if self.channels_last:
            inputs[0] = inputs[0].permute(0, 2, 3, 1)
        if self.uses_past_actions:
            inputs.append(one_hot(past_actions, self.spaces.actions).flatten(1))
        with self.code.running():
            return outputs(self.module, self.method, inputs, self._actions_to_ask_about)

    def make_head(self, outputs: int) -> nn.Module:
        return Columns(0, outputs) if self.has_heads else super().make_head(outputs)

    def make_value_head(self, is_shared: bool) -> nn.Module:
        if self.has_heads and self.features > self.spaces.actions:
            if not self._for_value:
                raise InputError(
                    f"{self.name}'s value has no gradient, so it cannot learn. Look for a detach, "
                    "or return no value, and a critic is added."
                )
            return Columns(self.spaces.actions, self.features)
        if self.has_heads and is_shared:
            raise InputError(
                f"{self.name} gives no value, and has no nn.Linear whose input a critic could "
                "share. Make it return a value too, or use --critic separate."
            )
        return super().make_value_head(is_shared)

    def value_parameters(self) -> list[nn.Parameter]:
        names = self._value_only if self.has_heads else ()
        return [parameter for name, parameter in self.named_parameters() if name in names]

    def hidden_matrices(self) -> list[Tensor]:
        heads = (1, self.reading.width) if self.has_heads else ()
        return [p for p in super().hidden_matrices() if p.ndim > 2 or len(p) not in heads]

    @torch.no_grad()
    def observe(self, inputs: Tensor) -> None:
        """BatchNorm learns between updates, so that in each the policy learns just as it acted."""
        layers = self._batch_norms()
        count = min(len(inputs), STATISTICS_BATCHES * STATISTICS_SAMPLES)
        if not layers or count < 2 * STATISTICS_BATCHES:
            return
        samples = inputs[torch.linspace(0, len(inputs) - 1, count).long()]
        try:
            for layer in layers:
                layer.train()
            for first in range(STATISTICS_BATCHES):
                self(samples[first::STATISTICS_BATCHES].to(next(self.parameters()).device))
        finally:
            self.eval()

    def _batch_norms(self) -> list[nn.Module]:
        return [m for m in self.module.modules() if getattr(m, "track_running_stats", False)]

    # The rest makes the module, and finds out what it is.

    def _make(self) -> None:
        """Screens have their channels first, unless the module itself moves them there."""
        shape = self.spaces.observation_shape
        if len(shape) != 3:
            self._make_for(channels_last=False)
            return
        try:
            if self._make_for(channels_last=False) == (shape[2], *shape[:2]):
                self._make_for(channels_last=True)
        except DoesNotRun:
            failed = self.module
            with contextlib.suppress(DoesNotRun):
                if self._make_for(channels_last=True) == shape:
                    return
            self.module = failed
            raise

    def _make_for(self, channels_last: bool) -> tuple[int, ...] | None:
        """Makes the module, and calls it once. Returns the shape that its first layer reads."""
        self.channels_last = channels_last
        first, *others = shape = self.spaces.observation_shape
        told = replace(self.spaces, observation_shape=(*others, first) if channels_last else shape)
        self._arguments = arguments_for(self.code.target, self.details.arguments, told)
        with self._trying("when it is made"), self.code.running():
            self.module = self.code.target(*self._arguments.args, **self._arguments.kwargs)
        if not isinstance(self.module, nn.Module):
            raise InputError(f"{self.name} must make an nn.Module. Name the network's class.")
        self.module.cpu().eval()
        self.method = method_of(self.module)
        asked_for = list(inspect.signature(getattr(self.module, self.method)).parameters)
        self.uses_past_actions = asked_for[1:2] == ["past_actions"]
        if self.uses_past_actions and self.spaces.continuous:
            raise InputError(f"{self.name} asks for past_actions, which need Discrete actions.")
        self.takes_bytes = False
        self._actions_to_ask_about = 1
        blank = torch.zeros(TRIAL_SAMPLES, *self.spaces.observation_shape)
        no_actions = torch.full((TRIAL_SAMPLES, RECENT_ACTIONS), NO_ACTION)
        with torch.enable_grad():
            return first_picture(lambda: self._try(blank, no_actions))

    def _read(self) -> None:
        observations, past_actions = self._samples()
        if self.details.takes:
            self.takes_bytes = self.details.takes == "bytes"
        elif self.spaces.pixels:
            self.takes_bytes = rescales_bytes(lambda x: self._try(x, past_actions), observations)
        if self.takes_bytes:  # It is among the weights, so that they never meet the other scale.
            self.register_buffer("brightest", torch.tensor(255.0))
        if self.method != "forward":
            self._count_actions(observations, past_actions)

        @torch.no_grad()
        def run() -> list[Any]:
            return self._try(observations, past_actions)

        gives, counts = self.details.gives, (self.spaces.actions, stated_actions(self._arguments))
        if not gives and not list(self.module.parameters()):  # so it cannot be a whole policy
            gives = "features" if [type(output) for output in run()] == [Tensor] else gives
        if self.spaces.continuous:
            width = rows_of(run()[0]).shape[1]
            if not gives and width == self.spaces.actions:
                raise Unreadable("seems to end in its actions.")
            gives = "features"
        self.reading: Reading = read_outputs(run, self.module, gives, counts)
        self._last_layer, self._hidden_size = last_layer(run, self.module) or ("", 0)

    def _count_actions(self, observations: Tensor, past_actions: Tensor) -> None:
        """Asks about ever more actions, until their probabilities add up to 1."""
        for count in range(2, MOST_ACTIONS + 1):
            self._actions_to_ask_about = count
            log_probs, *_ = self._try(observations, past_actions)
            if (log_probs.exp().sum(1) > 1 - 1e-5).all():
                return
        raise Unreadable(f"has a {self.method} whose probabilities do not add up to 1.")

    def _adopt_heads(self) -> None:
        if self.reading.actions != self.spaces.actions:
            flags = " On Pong, --actions two, three or all gives 2, 3 or 6." * self.spaces.pixels
            raise _misfit(
                f"{self.name} gives {self.reading}, but the game has {self.spaces.actions} "
                f"actions.{flags} Change its last layer, or tell its constructor, as in --network "
                f'"FILE.py:{self.name}(..., actions)". If those numbers are features, add '
                "+features after its name.",
                replace(self.spaces, actions=self.reading.actions),
            )
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            for_actions = self._reached_by(self.reading.logits(self._try(*self._samples())))
        if not for_actions:
            raise InputError(
                f"{self.name}'s output has no gradient, so it cannot learn. Look for a detach, a "
                "no_grad, or a layer that is not an attribute of the module."
            )
        if self.reading.value is None and self._hidden_size:
            self._add_critic()
        has_value = self.reading.value is not None or self.added_value is not None
        self.features = self.spaces.actions + has_value
        self._for_value: set[str] = set()
        if self.reading.value is not None:
            with torch.random.fork_rng(devices=[]), torch.enable_grad():
                self._for_value = self._reached_by(self._try(*self._samples())[self.reading.value])
        elif self.added_value is not None:
            self._for_value = {"added_value.weight", "added_value.bias"}
        self._value_only = self._for_value - for_actions

    def _add_critic(self) -> None:
        """It reads the input of the module's last layer. A hook would keep the twin away."""
        self.added_value = orthogonal(nn.Linear(self._hidden_size, 1), gain=1.0)
        self._last_input: list[Any] = [None]
        layer = self.module.get_submodule(self._last_layer)
        layer.forward = partial(_noting_input, self._last_input, layer.forward)

    def _reached_by(self, output: Tensor) -> set[str]:
        """The names of the parameters that an output depends on."""
        trained = {name: p for name, p in self.named_parameters() if p.requires_grad}
        if not output.requires_grad or not trained:
            return set()
        gradients = torch.autograd.grad(output.sum(), list(trained.values()), allow_unused=True)
        return {name for name, g in zip(trained, gradients, strict=True) if g is not None}

    def _samples(self) -> tuple[Tensor, Tensor]:
        observations = torch.rand(TRIAL_SAMPLES, *self.spaces.observation_shape)
        observations[0] = 0  # with one blank and one lit, even an average shows their scale
        observations[1, -1] = 1
        return observations, torch.randint(self.spaces.actions, (TRIAL_SAMPLES, RECENT_ACTIONS))

    def _try(self, observations: Tensor, past_actions: Tensor) -> list[Any]:
        """The module's outputs, each of which has a row for each observation."""
        count = len(observations)
        with self._trying(f"with a batch of {count}"):
            found = self._outputs(observations, past_actions)
        for rows in map(rows_of, found):
            if rows.ndim > 2 and len(rows) == count:
                raise NotFlat(f"{self.name} gives {tuple(rows.shape[1:])} for each observation.")
            if rows.ndim != 2 or len(rows) != count:
                raise DoesNotRun(f"{self.name} gave {tuple(rows.shape)} for a batch of {count}.")
        return found

    @contextlib.contextmanager
    def _trying(self, when: str) -> Iterator[None]:
        try:
            yield
        except RunError as error:
            raise DoesNotRun(f"{when}, {str(error).rstrip('.')}.") from error

    def _refusal(self, error: InputError) -> InputError:
        """Adds to the error whatever would put it right."""
        if self._is_recurrent():
            return InputError(f"{self.name} {HAS_MEMORY} ({error})")
        text = f"{self.name} {error}" if isinstance(error, Unreadable) else str(error)
        shape = ", ".join(map(str, self.spaces.observation_shape))
        if self.spaces.continuous:
            return InputError(
                f"{text} With continuous actions, it must turn observations (B, {shape}) into "
                "features (B, D), to which we add the actions' layers. If it does, add +features "
                "after its name in --network."
            )
        if isinstance(error, Unreadable):
            return InputError(text)
        fits = self._screens_that_fit()
        # Whatever only passes its input on is flat on flat screens, but was not written for them.
        if isinstance(error, NotFlat) and len(fits or ()) < 3:
            return InputError(f"{text} End it with nn.Flatten(), so that it gives one row.")
        if fits:
            is_another_stack = 1 < fits[0] <= 4 and fits[1:] == self.spaces.observation_shape[1:]
            flags = f"--frame-stack {fits[0]}" if is_another_stack else USUAL_SCREENS[fits]
            return _misfit(
                f"{text} It was written for observations {fits}, and not ({shape}). Use {flags}.",
                replace(self.spaces, observation_shape=fits),
            )
        if self.module is None:
            return InputError(
                f'{text} You can write its arguments out, as in --network "FILE.py:{self.name}'
                '(observation_shape, actions)".'
            )
        other_size = " For screens of another shape, give --screens FILE.py:FUNCTION."
        return InputError(
            f"{text} Its forward must take observations (B, {shape}), for any batch size B."
            + other_size * self.spaces.pixels
        )

    def _is_recurrent(self) -> bool:
        if self.module is not None:
            return any(isinstance(m, nn.RNNBase | nn.RNNCellBase) for m in self.module.modules())
        made_of = getattr(getattr(self.code.target.__init__, "__code__", None), "co_names", ())
        return any(name.startswith(("LSTM", "GRU", "RNN")) for name in made_of)

    def _screens_that_fit(self) -> tuple[int, ...] | None:
        """Makes the module for each of the usual screens in turn, until it runs."""
        spaces, module = self.spaces, self.module
        try:
            is_flat_pong = spaces.observation_shape[0] % PONG_SIZE**2 == 0
            for shape in USUAL_SCREENS if spaces.pixels or is_flat_pong else ():
                self.spaces = replace(spaces, observation_shape=shape)
                with torch.random.fork_rng(devices=[]), contextlib.suppress(InputError):
                    self._make()
                    return shape
            return None
        finally:
            self.spaces, self.module = spaces, module

    # Before a run, it is tried more thoroughly.

    def try_out(self) -> list[str]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            copy, other_copy = self._saved_and_loaded(), self._saved_and_loaded()
            samples = self._samples()
            rows = copy._checked_rows(*samples)
            if not _close(other_copy.from_observations(*samples), rows):
                raise InputError(
                    f"{self.name} would not be the same after saving and loading. Keep its "
                    "layers in an nn.ModuleList, not a list, and its other random tensors in an "
                    "nn.Parameter or with register_buffer."
                )
        log.info("%s", self.describe())
        trained = [name for name, p in self.named_parameters() if p.requires_grad]
        reached = copy._reached_by(rows)
        idle = [name.removeprefix("module.") for name in trained if name not in reached]
        if idle:
            return [
                f"{self.name}'s output has no gradient by {', '.join(idle)}, which never learn."
            ]
        return []

    def describe(self) -> str:
        takes = f"observations {self.spaces.observation_shape}"
        if self.spaces.pixels and not self.spaces.float_pixels:
            scale = 255 if self.takes_bytes else 1
            takes = f"screens {self.spaces.observation_shape} from 0 to {scale}"
        elif self.takes_bytes and self.spaces.scaled_pixels:
            takes += " times 255"
        text = f"Network: {self.name} takes {takes}"
        text += ", with the channels last" * self.channels_last
        text += " and its past actions" * self.uses_past_actions
        text += f", and its {self.method} gives {self.reading}."
        if not self.has_heads:
            text += " The layers for the actions and the value are added."
        elif self.added_value is not None:
            text += " A critic is added to its last hidden layer."
        if self._batch_norms():
            text += " Its BatchNorm learns its statistics after each update."
        if any("Dropout" in type(layer).__name__ for layer in self.module.modules()):
            text += " Its dropout is off."
        return text

    def _saved_and_loaded(self) -> "UserNetwork":
        """A copy on the CPU. Not every module can be deep-copied."""
        copy = UserNetwork(self.spaces, self.reference)
        copy.load_state_dict(self.state_dict())
        return copy

    def _checked_rows(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        """A policy acts in one batch and learns in another, so each row must stand by itself."""

        def rows_for(part: slice) -> Tensor:
            count = len(observations[part])
            with self._trying(f"with a batch of {count}"):
                rows = self.from_observations(observations[part], past_actions[part])
            if rows.shape != (count, self.features):
                raise DoesNotRun(f"{self.name} gave {tuple(rows.shape)} for a batch of {count}.")
            return rows

        rows = rows_for(slice(None))
        if not rows.isfinite().all():
            raise InputError(f"{self.name} gives NaN or infinity for ordinary observations.")
        if not _close(rows_for(slice(None)), rows):
            if self._is_recurrent():
                raise InputError(f"{self.name} {HAS_MEMORY}")
            raise InputError(
                f"{self.name} gives other numbers each time that it sees the same observations. If "
                "it calls F.dropout, pass training=self.training. It must not draw an action "
                "itself, or keep a memory of earlier observations."
            )
        for part in (slice(-1, None), slice(1, None)):
            if not _close(rows_for(part), rows[part]):
                raise InputError(
                    f"{self.name}'s outputs for one observation depend on the others in its batch. "
                    "Look for a mean, a norm, a softmax or a reshape that takes in the first axis."
                )
        return rows


def _noting_input(note: list[Any], forward: Callable[..., Any], input: Tensor, *others: Any) -> Any:
    note[0] = input
    return forward(input, *others)


class Columns(nn.Module):
    """The head of a network that has its own: it only picks that head's outputs."""

    def __init__(self, start: int, end: int) -> None:
        super().__init__()
        self.start = start
        self.end = end

    def forward(self, columns: Tensor) -> Tensor:
        return columns[:, self.start : self.end]


def written_for(reference: str, spaces: Spaces) -> Spaces:
    """`spaces`, but with the observations and the number of actions that the network needs."""
    return _written_for(reference, spaces, identity(reference))


@lru_cache
def _written_for(reference: str, spaces: Spaces, code: str) -> Spaces:
    try:
        with plain_torch(), torch.random.fork_rng(devices=[]):
            UserNetwork(spaces, reference)
    except Misfit as error:
        # Its actions show only once it runs.
        runs = error.spaces.observation_shape == spaces.observation_shape
        return error.spaces if runs else _written_for(reference, error.spaces, code)
    except InputError:
        pass  # the run will say what is wrong with it
    return spaces


def as_trained(reference: str, spaces: Spaces, weights: Mapping[str, Any]) -> str:
    """The reference that reads a network as it was read when these weights were saved.

    Earlier releases took every network for a trunk, and gave it screens from 0 to 1.
    """
    if "action_head.weight" not in weights or "trunk.brightest" in weights:
        return reference
    with contextlib.suppress(InputError), torch.random.fork_rng(devices=[]):
        today = UserNetwork(spaces, reference)
        if not today.has_heads and not today.takes_bytes:
            return reference
    return f"{reference}+features+floats"


def _close(ours: Tensor, theirs: Tensor) -> bool:
    return bool((ours - theirs).norm() <= 1e-3 * theirs.norm())
