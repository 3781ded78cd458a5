"""Words on pictures.

What is drawn beside the game, and over it, to show why a policy moves.
"""

from collections import deque

import cv2
import numpy as np

from pong_pg.playing.agent import Decision
from pong_pg.playing.policy_file import SavedPolicy

LINE, BANNER = 26, 30
BACKGROUND, TEXT = (24, 24, 28), (235, 235, 235)


def write(
    picture: np.ndarray,
    text: str,
    x: int,
    y: int,
    colour: tuple[int, int, int] = TEXT,
    small: bool = False,
) -> None:
    size = 0.42 if small else 0.55
    cv2.putText(picture, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, size, colour, 1, cv2.LINE_AA)


def banner(width: int, labels: dict[int, str]) -> np.ndarray:
    """A strip to go above a picture, with each label at its column."""
    strip = np.full((BANNER, width, 3), BACKGROUND, np.uint8)
    for x, label in labels.items():
        write(strip, label, x, LINE - 6)
    return strip


def enlarged(picture: np.ndarray, zoom: int) -> np.ndarray:
    return cv2.resize(picture, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST)


WIDTH, LEAST_HEIGHT, MARGIN = 280, 480, 16
GLIMPSE, TRACE_HEIGHT, TRACE_STEPS, BAR_START = 160, 110, 150, 150
DIM, BAR, CHOSEN, GLOW = (150, 150, 160), (110, 120, 140), (92, 186, 92), (40, 200, 255)


class Panel:
    """For one episode. It draws each decision once, however many pictures share it."""

    def __init__(self, saved: SavedPolicy) -> None:
        self.game, spaces = saved.game, saved.policy.spaces
        self._names = self.game.action_names(spaces.choices)
        self._values: deque[float] = deque(maxlen=TRACE_STEPS)
        self._decision: Decision | None = None
        self._score: object = None

    def beside(
        self, picture: np.ndarray, decision: Decision, score: object, mirrored: bool = False
    ) -> np.ndarray:
        """A change of `score` ends a rally. `mirrored` is for a policy that plays on the left."""
        height = max(len(picture) * self.game.zoom, LEAST_HEIGHT)
        if decision is not self._decision:
            if self.game.has_rallies and score != self._score:
                self._values.clear()
            self._decision, self._score = decision, score
            self._values.extend([] if decision.value is None else [decision.value])
            self._drawn, self._glow = self._draw(decision, height), self._glow_of(decision, picture)
        if self._glow is not None:
            picture, glow = picture.copy(), self._glow[:, ::-1] if mirrored else self._glow
            area = self.game.screen_area(picture)
            around = area[..., 0] == np.bincount(area[..., 0].ravel()).argmax()  # the background
            lit = np.nonzero(around & (glow[..., 0] > 0.01))
            area[lit] = area[lit] + glow[lit] * (np.array(GLOW, np.float32) - area[lit])
        large = enlarged(picture, self.game.zoom)
        large = cv2.copyMakeBorder(large, 0, height - len(large), 0, 0, 0, value=BACKGROUND)
        return np.hstack([large, self._drawn])

    def _glow_of(self, decision: Decision, picture: np.ndarray) -> np.ndarray | None:
        if decision.saliency is None:
            return None
        size = self.game.screen_area(picture).shape[1::-1]
        heat = cv2.resize(
            decision.saliency.astype(np.float32), size, interpolation=cv2.INTER_NEAREST
        )
        halo = cv2.dilate(heat, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9)))
        return 0.8 * cv2.GaussianBlur(halo, (0, 0), 2)[..., None]

    def _draw(self, decision: Decision, height: int) -> np.ndarray:
        panel = np.full((height, WIDTH, 3), BACKGROUND, np.uint8)
        y = self._draw_view(panel, decision)
        if self._values:
            y = self._draw_trace(panel, y + LINE + 4)
        self._draw_actions(panel, decision, y + LINE + 4)
        return panel

    def _draw_view(self, panel: np.ndarray, decision: Decision) -> int:
        write(panel, "What it sees", MARGIN, y := LINE)
        if (seen := self.game.glimpse(decision.observation)).ndim != 2:
            for number in seen[:4]:
                write(panel, f"{number:+.2f}", MARGIN, y := y + LINE)
            return y
        large = cv2.resize(seen, (GLIMPSE, GLIMPSE), interpolation=cv2.INTER_NEAREST)
        panel[y + 10 : y + 10 + GLIMPSE, MARGIN : MARGIN + GLIMPSE] = large[..., None]
        y += 10 + GLIMPSE + LINE
        cv2.circle(panel, (MARGIN + 6, y - 5), 6, GLOW, -1, cv2.LINE_AA)
        write(panel, "Where it looks, on the game", MARGIN + 20, y, small=True)
        return y

    def _draw_trace(self, panel: np.ndarray, y: int) -> int:
        values, rallies = np.array(self._values), self.game.has_rallies
        over = "this rally" if rallies else f"the last {len(values)} steps"
        write(panel, f"Value {values[-1]:+.2f}", MARGIN, y)
        write(panel, over, 140, y, DIM, small=True)
        reach = 1.0 if rallies else max(1.0, float(np.ceil(abs(values).max())))
        left, right, middle = MARGIN + 38, WIDTH - MARGIN, y + 14 + TRACE_HEIGHT // 2
        for sign, label in ((1, "win"), (0, "0"), (-1, "lose")):
            row = middle - sign * TRACE_HEIGHT // 2
            cv2.line(panel, (left, row), (right, row), (60, 60, 68))
            write(
                panel, label if rallies else f"{sign * reach:.0f}", MARGIN - 4, row + 4, DIM, True
            )
        along = left + np.arange(len(values)) * (right - left) / TRACE_STEPS
        rows = middle - (values / reach).clip(-1.05, 1.05) * TRACE_HEIGHT / 2
        points = np.stack([along, rows], 1).astype(np.int32)
        cv2.polylines(panel, [points], False, TEXT, 1, cv2.LINE_AA)
        cv2.circle(panel, points[-1].tolist(), 3, CHOSEN, -1, cv2.LINE_AA)
        return y + 14 + TRACE_HEIGHT

    def _draw_actions(self, panel: np.ndarray, decision: Decision, y: int) -> None:
        if decision.probabilities is None:
            for number in decision.action:
                write(panel, f"Action {number:+.2f}", MARGIN, y)
                y += LINE
            return
        write(panel, "Action probabilities", MARGIN, y)
        line = max(1, min(LINE, (len(panel) - y - 6) // len(self._names)))
        for action, chance in enumerate(decision.probabilities):
            colour = CHOSEN if action == decision.output.actions[0] else BAR
            write(panel, self._names[action], MARGIN, y := y + line, small=True)
            end = BAR_START + round(chance * 80)
            cv2.rectangle(panel, (BAR_START, y - line // 2), (end, y), colour, -1)
            write(panel, f"{chance:.0%}", end + 6, y, DIM, small=True)
