"""Tells Gymnasium of our ids, so that gymnasium.make("pong_pg:FastPong-v5") works.

Gymnasium imports pong_pg, and then looks for the id. But a program may have imported pong_pg first,
and that must not import Gymnasium: the commands start without NumPy, so that they can choose its
threads. In that case we wait until Gymnasium is imported.
"""

from __future__ import annotations  # so that an old Python gets as far as being told so

import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# Each id has the frame skip, and the chance of sticky actions, of ALE's id without "Fast".
IDS = {
    "FastPong-v5": (4, 0.25),
    "FastPongNoFrameskip-v4": (1, 0.0),
    "FastPongDeterministic-v4": (4, 0.0),
}


def register_ids() -> None:
    if "gymnasium" in sys.modules:
        _register(sys.modules["gymnasium"])
    else:
        sys.meta_path.insert(0, _WaitsForGymnasium())


def _register(gymnasium: ModuleType) -> None:
    for name, (frame_skip, sticky) in IDS.items():
        options = dict(
            game="pong",
            frameskip=frame_skip,
            repeat_action_probability=sticky,
            full_action_space=False,
            max_num_frames_per_episode=108_000,
        )
        gymnasium.register(name, "pong_pg.fast.engine.env:FastPong", kwargs=options)


class _WaitsForGymnasium:
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        """Python calls this for each import, since this object is on `sys.meta_path`."""
        spec: Any = PathFinder.find_spec(name) if name == "gymnasium" else None
        if spec is None:
            return None
        run = spec.loader.exec_module

        def run_and_register(module: ModuleType) -> None:
            run(module)
            _register(module)

        spec.loader.exec_module = run_and_register
        return spec
