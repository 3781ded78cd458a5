"""Finds out what a user's module takes and gives, by trying it on made-up observations.

Nothing here goes by the names of layers, so any way of writing a softmax, say, is read alike.
"""

import contextlib
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Categorical, Distribution
from torch.nn.functional import pad
from torch.overrides import TorchFunctionMode

from pong_pg.support.errors import InputError

FEWEST_FEATURES = 8  # an output that is narrower than this is taken to be about the actions
SMALLEST_PROBABILITY = 1e-12  # TRPO divides by its square, which a float must still hold
# CleanRL's agents have one of these in place of `forward`, with the method that gives the value.
_METHODS = {"get_action_and_value": "get_action_and_value", "get_action": "get_value"}
_WEIGHTED_OPERATIONS = ("conv", "linear", "matmul", "mm", "addmm", "batch_norm", "layer_norm")

Run = Callable[[], list[Any]]
"""Calls the module on the trial's observations, and returns its `outputs`."""


class Unreadable(InputError):
    """The module's outputs are not those of a trunk or a policy."""


@dataclass(frozen=True)
class Reading:
    """Which of a module's outputs is what."""

    gives: str
    """"features", "logits", "log-probabilities", "probabilities" or "a distribution"."""
    width: int
    main: int = 0
    """The place among the outputs of the one that `gives` and `width` describe."""
    value: int | None = None

    @property
    def actions(self) -> int:
        """One number is about the first of two actions."""
        return max(self.width, 2)

    def logits(self, outputs: Sequence[Any]) -> Tensor:
        main = outputs[self.main]
        numbers = (main.logits if self.gives == "a distribution" else main).reshape(-1, self.width)
        if self.gives != "probabilities":
            return pad(numbers, (0, 1)) if self.width == 1 else numbers
        if self.width == 1:
            numbers = torch.cat([numbers, 1 - numbers], dim=1)
        return numbers.clamp(min=SMALLEST_PROBABILITY).log()

    def __str__(self) -> str:
        if self.gives == "features":
            return f"{self.width} features"
        text = f"{self.gives} for {self.actions} actions"
        if self.width == 1 and self.gives != "a distribution":
            one = "logit" if self.gives == "logits" else "probability"
            text = f"the {one} of the first of 2 actions"
        return text if self.value is None else f"{text}, and a value"


def method_of(module: nn.Module) -> str:
    """The name of the method to call."""
    for name, needs in _METHODS.items():
        has_both = hasattr(module, name) and hasattr(module, needs)
        if has_both and "action" in inspect.signature(getattr(module, name)).parameters:
            return name
    return "forward"


def outputs(module: Any, method: str, inputs: Sequence[Tensor], actions: int) -> list[Any]:
    """Calls the module, and lists the tensors and distributions that it returns.

    The methods are spelt out, since the compiler finds what code can reach by its names.
    """
    if method == "forward":
        return _flattened(module(*inputs))
    # Asked about a column of all the actions, it broadcasts, and so gives (actions, B).
    every_action = torch.arange(actions, device=inputs[0].device)[:, None]
    if method == "get_action_and_value":
        _, log_probs, _, value = module.get_action_and_value(*inputs, action=every_action)
    else:
        log_probs = module.get_action(*inputs, action=every_action)[1]
        value = module.get_value(*inputs)
    return [log_probs.transpose(0, 1), value]


def _flattened(result: Any) -> list[Any]:
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in _flattened(part)]
    return [] if result is None else [result]


def read_outputs(run: Run, module: nn.Module, gives: str, counts: Sequence[int | None]) -> Reading:
    """`gives` is the user's word, if any. An output as wide as one of `counts` may be a head's."""
    found = run()
    widths = [_width(output) for output in found]
    if len(found) == 1 and (gives == "features" or not _may_be_head(found[0], counts, gives)):
        return Reading("features", widths[0])
    if gives == "features" or len(found) not in (1, 2) or (len(found) == 2 and 1 not in widths):
        raise Unreadable(
            f"returns {len(found)} things, of widths {widths}. Make it return features alone, or "
            "its actions' probabilities or logits, with or without one value."
        )
    kinds = [_kind(run, module, place, output) for place, output in enumerate(found)]
    main = 0
    if len(found) == 2:
        # Of two single numbers, the value is the one that can be of any size.
        places = [place for place in (0, 1) if widths[place] > 1]
        places = places or [place for place in (0, 1) if kinds[place] not in ("logits", None)]
        if len(places) != 1:
            raise Unreadable(
                "returns two numbers, and we cannot tell which is the value. Put the one for the "
                "action through torch.sigmoid."
            )
        main = places[0]
    kind = "logits" if gives == "logits" and kinds[main] != "a distribution" else kinds[main]
    if kind is None:
        raise Unreadable(
            f"ends in {widths[main]} numbers that have been through an activation, and are neither "
            "probabilities nor logits. End it with a linear layer or a softmax, or add +logits or "
            "+features after its name in --network."
        )
    return Reading(kind, widths[main], main, 1 - main if len(found) == 2 else None)


def rows_of(output: Any) -> Tensor:
    """An output as a table, with a row for each observation if all is well."""
    if isinstance(output, Categorical | Bernoulli):
        output = output.logits
    if not isinstance(output, Tensor):
        raise Unreadable(
            f"returns a {type(output).__name__}. Make it return tensors, or a Categorical or "
            "Bernoulli distribution."
        )
    if output.dtype != torch.float32:
        raise Unreadable(f"must give float32 numbers, and not {output.dtype}.")
    return output[:, None] if output.ndim == 1 else output


def _width(output: Any) -> int:
    return rows_of(output).shape[-1]


def _may_be_head(output: Any, counts: Sequence[int | None], gives: str) -> bool:
    if gives or isinstance(output, Distribution):
        return True
    rows = rows_of(output)
    is_normalised = _is_one(rows.sum(1)) or _is_one(rows.exp().sum(1))
    return is_normalised or rows.shape[1] < FEWEST_FEATURES or rows.shape[1] in counts


def _kind(run: Run, module: nn.Module, place: int, output: Any) -> str | None:
    """What an output is, going by the numbers that it can be. None if we know no such thing."""
    if isinstance(output, Distribution):
        return "a distribution"
    rows = torch.cat([rows_of(found[place]) for found in _with_wild_weights(run, module)])
    rows = rows[~rows.isnan().any(1)]
    is_one_number = rows.shape[1] == 1
    if ((rows >= 0) & (rows <= 1.001)).all() and (is_one_number or _is_one(rows.sum(1))):
        return "probabilities"
    if not is_one_number and _is_one(rows.exp().sum(1)):
        return "log-probabilities"
    # A ReLU, a tanh and their kin never give less than -1.
    return "logits" if rows.min() < -1 and rows.max() > 1 else None


def _with_wild_weights(run: Run, module: nn.Module) -> list[list[Any]]:
    """Outputs under large random weights. Under its own, a logit could pass for a probability."""
    # The last layer is among the small ones.
    small = [p.data for p in module.parameters() if p.numel() < 50_000 and p.is_floating_point()]
    before = [weights.clone() for weights in small]
    results = [run()]
    try:
        for _ in range(16):
            for weights in small:
                inputs = weights[0].numel() if weights.ndim > 1 else 1
                weights.normal_(std=10 / math.sqrt(inputs))
            results.append(run())
    finally:
        for weights, old in zip(small, before, strict=True):
            weights.copy_(old)
    return results


def _is_one(sums: Tensor) -> bool:
    return bool(((sums - 1).abs() < 1e-3).all())


def rescales_bytes(call: Callable[[Tensor], Any], screens: Tensor) -> bool:
    """Whether screens from 0 to 1 reach its first weights all but blank, where bytes would not."""
    with _FirstLayerWatch() as as_floats:
        call(screens.clone())
    with _FirstLayerWatch() as as_bytes:
        call(screens * 255)
    for floats, scaled in zip(as_floats.inputs, as_bytes.inputs, strict=False):
        small, large = float(floats.max() - floats.min()), float(scaled.max() - scaled.min())
        if small != large:  # so this layer reads the screens
            return small < 0.02 and large > 50 * small
    return False


def first_picture(call: Callable[[], Any]) -> tuple[int, ...] | None:
    """The (channels, height, width) that its first layer is given, if that reads pictures."""
    with _FirstLayerWatch() as watch:
        call()
    return next((tuple(x.shape[1:]) for x in watch.inputs if x.ndim == 4), None)


class _FirstLayerWatch(TorchFunctionMode):
    """Keeps each tensor that meets some weights, and owes nothing to any yet."""

    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").strip("_").startswith(_WEIGHTED_OPERATIONS):
            for x in args:
                if isinstance(x, Tensor) and x.ndim > 1 and not x.requires_grad:
                    self.inputs.append(x.clone())
        return func(*args, **(kwargs or {}))


def last_layer(run: Run, module: nn.Module) -> tuple[str, int] | None:
    """The name of the linear layer or convolution that runs last, and the size of its input."""
    calls: list[tuple[Any, int]] = []
    layers = {m: name for name, m in module.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)}
    with contextlib.ExitStack() as hooks:
        for layer in layers:
            note = layer.register_forward_pre_hook(lambda m, x: calls.append((m, x[0].numel())))
            hooks.enter_context(note)
        count = len(rows_of(run()[0]))
    if not calls or calls[-1][1] % count:
        return None
    layer, size = calls[-1]
    return layers[layer], size // count
