"""What is drawn beside the game: the network's input, its action probabilities and its value."""

import cv2
import numpy as np

from pong_pg.policies.actor import Decision
from pong_pg.policies.files import SavedPolicy

WIDTH, MARGIN, LINE = 280, 20, 26
BACKGROUND, TEXT, BAR, CHOSEN = (24, 24, 28), (235, 235, 235), (110, 120, 140), (92, 186, 92)
PONG_ACTION_NAMES = ("stay", "stay+fire", "up", "down", "up+fire", "down+fire")


def draw_panel(
    saved: SavedPolicy, observation: np.ndarray, decision: Decision, height: int
) -> np.ndarray:
    panel = np.full((height, WIDTH, 3), BACKGROUND, np.uint8)
    y, side = LINE, WIDTH - 2 * MARGIN
    _write(panel, "What the network sees", MARGIN, y)
    if observation.ndim == 3:
        fading = np.linspace(1, 0.4, len(observation))[::-1, None, None]  # older is dimmer
        trail = (observation * fading).max(0) if saved.task.family == "pong" else observation[-1]
        large = cv2.resize(trail.astype(np.uint8), (side, side), interpolation=cv2.INTER_NEAREST)
        panel[y + 10 : y + 10 + side, MARGIN:-MARGIN] = large[..., None]
        y += side + 10
    else:
        for number in observation[:4]:
            _write(panel, f"{number:+.2f}", MARGIN, y := y + LINE)
    if decision.values is not None:
        _write(panel, f"Value {decision.values[0]:+.2f}", MARGIN, y := y + LINE + 6)
    if saved.policy.spaces.continuous:
        for number in saved.policy.spaces.to_env(decision.actions)[0]:
            _write(panel, f"Action {number:+.2f}", MARGIN, y := y + LINE)
        return panel
    _write(panel, "Action probabilities", MARGIN, y := y + LINE + 6)
    odds = np.exp(decision.parameters[0] - decision.parameters[0].max())
    line = max(1, min(LINE, (height - y - MARGIN) // len(odds)))
    for action, chance in enumerate(odds / odds.sum()):
        _write(panel, _action_name(saved, action), MARGIN, y := y + line)
        colour = CHOSEN if action == decision.actions[0] else BAR
        cv2.rectangle(panel, (120, y - line // 2), (120 + round(chance * 140), y), colour, -1)
    return panel


def labelled(picture: np.ndarray, label: str) -> np.ndarray:
    banner = np.full((LINE + 4, picture.shape[1], 3), BACKGROUND, np.uint8)
    _write(banner, label, 8, LINE - 6)
    return np.concatenate([banner, picture])


def enlarged(picture: np.ndarray, zoom: int) -> np.ndarray:
    return cv2.resize(picture, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST)


def _action_name(saved: SavedPolicy, action: int) -> str:
    if saved.task.family != "pong":
        return str(action)
    name = PONG_ACTION_NAMES[saved.task.stock_actions(6)[action]]
    return name if saved.task.actions == "all" else name.removesuffix("+fire")


def _write(picture: np.ndarray, text: str, x: int, y: int) -> None:
    cv2.putText(picture, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.55, TEXT, 1, cv2.LINE_AA)
