"""A policy as a plain torch module that stands by itself, from observations to probabilities.

A policy as an ONNX file, which runs without pong_pg or torch.
"""

import logging
import warnings
from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor, nn

from pong_pg.networks.network import NO_ACTION, RECENT_ACTIONS, one_hot
from pong_pg.playing.policy_file import SavedPolicy
from pong_pg.support.errors import InputError, RunError, first_line, require_extra
from pong_pg.support.files import replacing
from pong_pg.support.torchstate import plain_torch


def probabilities_of(logits: Tensor, greedy: bool) -> Tensor:
    """(B, k) to (B, k). A policy that was trained without action noise is always sure."""
    return one_hot(logits.argmax(-1), logits.shape[-1]) if greedy else logits.softmax(-1)


class PolicyModule(nn.Module):
    """It has copies of the weights, and no compiled code."""

    def __init__(self, saved: SavedPolicy) -> None:
        super().__init__()
        if saved.context is not None:
            raise InputError(
                "this policy's weights depend on each episode's first observation, so no one "
                "module is the policy. Train it without --context."
            )
        policy, self.greedy, self.spaces = saved.policy, saved.greedy, saved.policy.spaces
        self.trunk, self.action_head, self.critic_trunk, self.value_head = deepcopy(
            (policy.trunk, policy.action_head, policy.critic_trunk, policy.value_head)
        )
        self.eval()

    def forward(self, screens: Tensor, past_actions: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Probabilities (B, actions), and values (B,), which are 0 without a critic.

        `screens` are (B, frames, height, width) bytes, and `past_actions` (B, 4), with -1 for none.
        Both are oldest first. A game without screens takes its observations (B, size) alone, and
        a continuous one gives its likeliest action in place of the probabilities.
        """
        if past_actions is None:
            if self.spaces.pixels:
                raise TypeError("past_actions are missing: (B, 4), with -1 for none")
            past_actions = screens[:, :0]
        features = self.trunk.from_observations(screens, past_actions)
        logits = self.action_head(features)
        if self.critic_trunk is not None:
            features = self.critic_trunk.from_observations(screens, past_actions)
        values = torch.zeros_like(logits) if self.value_head is None else self.value_head(features)
        if self.spaces.continuous:
            return self._in_the_envs_units(logits), values[:, 0]
        return probabilities_of(logits, self.greedy), values[:, 0]

    def _in_the_envs_units(self, actions: Tensor) -> Tensor:
        limits = (*self.spaces.span, self.spaces.low, self.spaces.high)
        start, end, low, high = map(actions.new_tensor, limits)
        return (start + (actions + 1) / 2 * (end - start)).clamp(low, high)


@plain_torch()
def export(saved: SavedPolicy, path: Path) -> None:
    if path.suffix.lower() != ".onnx" or path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot export to {path}. Name a .onnx file in a folder that exists.")
    require_extra("onnxscript", "export", "--export")
    module, spaces = PolicyModule(saved), saved.policy.spaces
    blank = torch.zeros(2, *spaces.observation_shape)
    inputs = {"observations": blank}
    if spaces.pixels:
        inputs = {
            "screens": blank.byte(),
            "past_actions": torch.full((2, RECENT_ACTIONS), NO_ACTION),
        }
    batch = torch.export.Dim("B")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists what is not installed
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=["action" if spaces.continuous else "probabilities", "value"],
                dynamic_shapes=[{0: batch}] * len(inputs),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise RunError(
            f"torch cannot export this network. {first_line(error.__cause__ or error)}"
        ) from error
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props.update(saved.game.how_to_play(spaces.choices))
    with replacing(path, ending=".onnx") as partial:
        program.save(partial, external_data=False)
