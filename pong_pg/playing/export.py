"""Takes a policy out of pong_pg: as a plain torch module, or as an ONNX file.

ONNX is a file format for networks. Many languages can run such a file, and none needs torch.
"""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from pong_pg.networks.network import NO_ACTION, RECENT_ACTIONS, one_hot
from pong_pg.playing.policy_file import SavedPolicy, plain_copy
from pong_pg.support.errors import InputError, RunError, first_line, require_extra
from pong_pg.support.files import write_whole
from pong_pg.support.torchstate import plain_torch

BATCH = "B"  # the name that an exported file gives to the size of its batch


def probabilities_of(logits: Tensor, greedy: bool) -> Tensor:
    """Turns logits (B, actions) into probabilities. A greedy policy gives 1 to its best action."""
    if greedy:
        return one_hot(logits.argmax(-1), logits.shape[-1])
    return logits.softmax(-1)


class PolicyModule(nn.Module):
    """A policy as an ordinary torch module, with its own weights and no compiled code."""

    def __init__(self, saved: SavedPolicy) -> None:
        super().__init__()
        if saved.context is not None:
            raise InputError(
                "this policy chooses new weights from each episode's first observation, so it is "
                "not a single network. To export it, train it without --context."
            )
        policy = plain_copy(saved.policy)
        self.greedy = saved.greedy
        self.spaces = policy.spaces
        self.trunk = policy.trunk
        self.action_head = policy.action_head
        self.critic_trunk = policy.critic_trunk
        self.value_head = policy.value_head
        self.eval()

    def forward(self, screens: Tensor, past_actions: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Returns probabilities (B, actions) and values (B,). Without a critic, values are 0.

        `screens` are (B, frames, height, width) bytes, and `past_actions` are (B, 4), with -1 for
        none. Both are oldest first. An env without screens takes only its observations (B, size).
        If actions are continuous, the likeliest action takes the place of the probabilities.
        """
        if past_actions is None:
            if self.spaces.pixels:
                raise TypeError("past_actions are missing: (B, 4), with -1 for none")
            past_actions = torch.full((screens.shape[0], RECENT_ACTIONS), NO_ACTION)
        features = self.trunk.from_observations(screens, past_actions)
        logits = self.action_head(features)
        if self.critic_trunk is not None:
            features = self.critic_trunk.from_observations(screens, past_actions)
        values = torch.zeros_like(logits) if self.value_head is None else self.value_head(features)
        if self.spaces.continuous:
            return self._in_env_units(logits), values[:, 0]
        return probabilities_of(logits, self.greedy), values[:, 0]

    def _in_env_units(self, actions: Tensor) -> Tensor:
        """Stretches actions from the policy's range, -1 to 1, to the env's range."""
        start, end = map(actions.new_tensor, self.spaces.span)
        stretched = start + (actions + 1) / 2 * (end - start)
        low = actions.new_tensor(self.spaces.low)
        high = actions.new_tensor(self.spaces.high)
        return stretched.clamp(low, high)


@plain_torch()
def export(saved: SavedPolicy, path: Path) -> None:
    """Writes the policy as an ONNX file, which accepts a batch of any size."""
    if path.suffix.lower() != ".onnx" or path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot export to {path}. Name a .onnx file in a folder that exists.")
    require_extra("onnxscript", "export", "--export")
    module = PolicyModule(saved)
    spaces = saved.policy.spaces
    blank = torch.zeros(2, *spaces.observation_shape)
    if spaces.pixels:
        no_actions = torch.full((2, RECENT_ACTIONS), NO_ACTION)
        examples = {
            "screens": blank if spaces.float_pixels else blank.byte(),
            "past_actions": no_actions,
        }
    else:
        examples = {"observations": blank}
    outputs = ["action" if spaces.continuous else "probabilities", "value"]

    model = _to_onnx(module, examples, outputs, batched=True)
    if any(_first_axis(given).HasField("dim_value") for given in model.graph.input):
        # The network read the batch's size as a plain number, as len(x) does, and torch recorded
        # that number for good. A loop over single observations works whatever the network does.
        rows = {f"row_of_{name}": example[0] for name, example in examples.items()}
        row_outputs = [f"row_of_{name}" for name in outputs]
        model = _to_onnx(_OneRow(module).eval(), rows, row_outputs, batched=False)
        _loop_over_rows(model, list(examples), outputs)

    for key, value in saved.game.how_to_play(spaces.choices).items():
        model.metadata_props.add(key=key, value=value)
    write_whole(path, model.SerializeToString())


def _to_onnx(
    module: nn.Module, examples: dict[str, Tensor], outputs: list[str], batched: bool
) -> Any:
    """Records what `module` does to the examples, and returns that as an ONNX model."""
    free_batch = [{0: torch.export.Dim(BATCH)}] * len(examples)
    try:
        with _quietly(), _unchecked_distributions():
            program = torch.onnx.export(
                module,
                tuple(examples.values()),
                input_names=list(examples),
                output_names=outputs,
                dynamic_shapes=free_batch if batched else None,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise RunError(
            "torch cannot write this network as ONNX. A common cause is an `if` that depends on "
            f"the values in a tensor. torch says: {first_line(error.__cause__ or error)}"
        ) from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # These are stack traces, which reveal the user's paths.
    return program.model_proto


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Hides what the exporter prints: packages that are not installed, and half-made graphs."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


@contextlib.contextmanager
def _unchecked_distributions() -> Iterator[None]:
    """Torch checks a distribution with an `if` on its values, and that cannot be exported."""
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(__debug__)  # which is torch's default


def _first_axis(value: Any) -> Any:
    return value.type.tensor_type.shape.dim[0]


class _OneRow(nn.Module):
    """Runs a `PolicyModule` on a single observation, which has no batch axis."""

    def __init__(self, module: PolicyModule) -> None:
        super().__init__()
        self.module = module

    def forward(self, screens: Tensor, past_actions: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if past_actions is not None:
            past_actions = past_actions[None]
        probabilities, values = self.module(screens[None], past_actions)
        return probabilities[0], values[0]


def _loop_over_rows(model: Any, inputs: list[str], outputs: list[str]) -> None:
    """Changes a model of one observation into a model of a batch, with ONNX's loop, `Scan`."""
    from onnx import helper

    def batch_of(row: Any, name: str) -> Any:
        tensor = row.type.tensor_type
        shape = [BATCH, *(axis.dim_value for axis in tensor.shape.dim)]
        return helper.make_tensor_value_info(name, tensor.elem_type, shape)

    loop = helper.make_node("Scan", inputs, outputs, body=model.graph, num_scan_inputs=len(inputs))
    batch_inputs = list(map(batch_of, model.graph.input, inputs))
    batch_outputs = list(map(batch_of, model.graph.output, outputs))
    model.graph.CopyFrom(helper.make_graph([loop], "policy", batch_inputs, batch_outputs))
