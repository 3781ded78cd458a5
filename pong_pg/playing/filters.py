"""play.py --filters: what a network's first filters learned, and how each layer sees a frame."""

import contextlib
import math
from pathlib import Path

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure, SubFigure
from torch import Tensor, nn

from pong_pg.games.game import Episode, EpisodeId
from pong_pg.networks.network import ScreenNetwork
from pong_pg.playing.agent import Decision
from pong_pg.playing.policy_file import SavedPolicy
from pong_pg.support.errors import InputError
from pong_pg.support.files import replacing
from pong_pg.support.torchstate import one_thread, plain_torch
from pong_pg.usercode.references import without_folder

MOST_CHANNELS, MOST_LAYERS, COLUMNS = 32, 6, 16
# The frame is the one of these steps on which the most is to be seen. Pong's ball is then in play.
STEPS_TO_CHOOSE_FROM = range(30, 60)
SIGNED = colormaps["RdBu_r"].with_extremes(bad="white")
Response = tuple[str, nn.Conv2d, Tensor]


@plain_torch()
def draw_filters(saved: SavedPolicy, start: SavedPolicy | None, path: Path, seed: int) -> None:
    """`start` is the same run's policy before training, if that is known."""
    if path.suffix.lower() != ".png" or path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot draw to {path}. Name a .png file in a folder that exists.")
    trunk = saved.policy.trunk
    if not isinstance(trunk, ScreenNetwork) or not saved.policy.spaces.pixels:
        raise _no_filters(saved)
    with one_thread():
        decision = _decision_in_play(saved, EpisodeId(seed, 0))
        responses = _responses(trunk, torch.from_numpy(decision.output.inputs))
    if not responses:
        raise _no_filters(saved)

    first_name, first, _ = responses[0]
    filters = {f"after {saved.steps:,} steps": first.weight.detach()}
    if start is not None:
        untrained = start.policy.trunk.get_parameter(f"{first_name}.weight").detach()
        filters = {"before training": untrained} | filters
    responses = responses[:MOST_LAYERS]
    bands = math.ceil(min(first.out_channels, MOST_CHANNELS) / COLUMNS)
    heights = [0.8 + 0.75 * bands * min(first.weight.shape[1], 4)] * len(filters) + [3.0]
    for _, layer, _ in responses:
        heights.append(0.6 + 0.8 * math.ceil(min(layer.out_channels, MOST_CHANNELS) / COLUMNS))

    figure = Figure(figsize=(13, sum(heights)), layout="constrained")
    panels = iter(figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights).flat)
    for when, weights in filters.items():
        _draw_weights(next(panels), weights, when)
    _draw_screens(next(panels), decision.observation)
    for number, (_, _, response) in enumerate(responses, start=1):
        _draw_response(next(panels), number, response)
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=100)


def _no_filters(saved: SavedPolicy) -> InputError:
    return InputError(
        f"--filters draws the Conv2d layers of a network, and "
        f"{without_folder(saved.policy.network)} has none. Train a policy with --network cnn."
    )


def _decision_in_play(saved: SavedPolicy, which: EpisodeId) -> Decision:
    episode, actor = Episode(saved.game, which), saved.actor([which.rng(1)])
    decisions: list[Decision] = []
    with contextlib.closing(episode.env):
        while not episode.over and len(decisions) < STEPS_TO_CHOOSE_FROM.stop:
            decisions.append(Decision(saved, actor, episode.viewer.observation))
            episode.step(decisions[-1].action)

    def busy_columns(decision: Decision) -> int:
        """Most of them where the ball shows on every screen, clear of the paddles."""
        screens = decision.observation
        lit = screens != np.median(screens, axis=-1, keepdims=True)
        return int(lit.any(axis=1).sum())

    return max(decisions[STEPS_TO_CHOOSE_FROM.start :] or decisions, key=busy_columns)


@torch.no_grad()
def _responses(trunk: nn.Module, inputs: Tensor) -> list[Response]:
    """Each convolution's name, layer and output (channels, H, W), in the order that they run."""
    names = {layer: name for name, layer in trunk.named_modules() if isinstance(layer, nn.Conv2d)}
    found: list[Response] = []

    def keep(layer: nn.Conv2d, _: object, output: Tensor) -> None:
        found.append((names[layer], layer, output[0].clone()))

    with contextlib.ExitStack() as stack:
        for layer in names:
            stack.enter_context(layer.register_forward_hook(keep))
        trunk(inputs)
    return found


def _draw_weights(panel: SubFigure, weights: Tensor, when: str) -> None:
    """A column for each filter, with a square for each screen that it reads."""
    shown = weights[:MOST_CHANNELS, -4:].numpy()
    gap = np.full((len(shown), 1, shown.shape[3]), np.nan)
    screens = [part for screen in shown.transpose(1, 0, 2, 3) for part in (gap, screen)]
    title = f"The first layer's filters {when}: a column for each, with the oldest screen on top"
    _draw_tiles(panel, title, np.concatenate(screens[1:], axis=1), len(weights))


def _draw_screens(panel: SubFigure, screens: np.ndarray) -> None:
    panel.suptitle("What the policy sees at one step of a real game, with the oldest screen first")
    for axes, screen in zip(
        panel.subplots(1, len(screens), squeeze=False)[0], screens, strict=True
    ):
        axes.imshow(screen, "gray", vmin=screens.min(), vmax=screens.max(), interpolation="nearest")
        axes.set_axis_off()


def _draw_response(panel: SubFigure, number: int, response: Tensor) -> None:
    # A channel's usual value is that of the background, and would hide what happens elsewhere.
    usual = response.flatten(1).median(1).values[:, None, None]
    title = f"Convolution {number}'s response to those screens, less each channel's usual value"
    _draw_tiles(panel, title, (response - usual)[:MOST_CHANNELS].numpy(), len(response))


def _draw_tiles(panel: SubFigure, title: str, tiles: np.ndarray, total: int) -> None:
    """On one scale of colours, with red above 0 and blue below."""
    panel.suptitle(title if total == len(tiles) else f"{title} ({len(tiles)} of {total})")
    reach = float(np.nanmax(abs(tiles))) or 1.0
    grid = panel.subplots(math.ceil(len(tiles) / COLUMNS), COLUMNS, squeeze=False)
    for number, axes in enumerate(grid.flat):
        axes.set(xticks=[], yticks=[], frame_on=number < len(tiles))
        if number < len(tiles):
            picture = axes.imshow(tiles[number], SIGNED, vmin=-reach, vmax=reach)
    panel.colorbar(picture, ax=grid, aspect=6, pad=0.01)
