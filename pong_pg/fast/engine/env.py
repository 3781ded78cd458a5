"""The Gymnasium env behind the ids FastPong-v5, FastPongNoFrameskip-v4 and so on.

It is ALE's own env class with the fast engine in the place of its emulator. So its keyword
arguments, spaces, seeding and infos are ALE's, with nothing to keep in step.
"""

import logging
from typing import Any

from ale_py.env import AtariEnv

from pong_pg.fast.envs import checked_start
from pong_pg.games.consoles import silence_ale
from pong_pg.support.desktop import quieten_sdl

log = logging.getLogger(__name__)


class FastPong(AtariEnv):
    """`engine` is "fast", or "ale" if the options ask for something that only ALE can do."""

    ale: Any

    def __init__(self, game: str = "pong", **options: Any) -> None:
        silence_ale()
        quieten_sdl(options.get("render_mode"))
        # A window plays at the console's own pace, and with its sound, so speed is of no use there.
        self.engine = "ale" if options.get("render_mode") == "human" else "fast"
        obstacle = _obstacle(game, options)
        if obstacle:
            log.warning("Using ALE rather than the fast engine: %s.", obstacle)
            self.engine = "ale"
        self._loaded = False
        super().__init__(game, **options)

    def load_game(self) -> None:
        if self.engine == "fast" and not self._loaded:
            from pong_pg.fast.engine.interface import FastInterface  # This needs numba.

            self.ale = FastInterface(self.ale)
        self._loaded = True
        super().load_game()


def _obstacle(game: str, options: dict[str, Any]) -> str | None:
    """Why the fast engine cannot give exactly what ALE would, or None if it can."""
    if game != "pong":
        return "it runs Pong only"
    if options.get("obs_type") == "ram":
        return "it does not keep the bytes of RAM that serve only for drawing"
    if options.get("sound_obs") or options.get("continuous"):
        return "it has neither sound nor continuous actions"
    start = checked_start(options.get("mode") or 0, options.get("difficulty") or 0)
    return start if isinstance(start, str) else None
