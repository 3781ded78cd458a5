"""The settings of a run as a whole. Every other is declared beside the code that uses it."""

from dataclasses import dataclass

from pong_pg.algorithms.base import Algorithm
from pong_pg.networks.network import Network
from pong_pg.settings.parts import Preset
from pong_pg.settings.values import setting
from pong_pg.support.workers import MAX_WORKERS


@dataclass(frozen=True)
class RunOptions:
    title = "the run"
    algo: str = setting("ppo", f"{', '.join(Algorithm.choices())} or FILE.py:CLASS")
    surrogate: str = setting("clip", "a name from --list-surrogates, or FILE.py:FUNCTION")
    preset: str = setting("default", "a named set of defaults", choices=Preset.choices())
    steps: int = setting(3_000_000, "decisions, rounded up to whole rollouts", low=1, high=1e12)
    seed: int = setting(0, "the same seed gives the same run", high=2**32 - 1)
    out: str = setting("", "the run folder; by default a new one under runs/")
    init: str = setting("", "start from this run folder or policy file, or from shipped")
    stop_at_points: float = setting(0.0, "wind down on winning this share of points", high=1)
    algo_options: str = setting("", "the Options of your own algorithm, as 'a=1, b=True'")
    network: str = setting("pong", f"{', '.join(Network.choices())} or FILE.py:CLASS")
    critic: str = setting(
        "shared", "whether the value has its own trunk", choices=("none", "shared", "separate")
    )
    device: str = setting(
        "auto", "auto is CUDA where it helps", choices=("auto", "cpu", "cuda", "mps")
    )
    threads: int = setting(1, "torch's; 0 is one a core. Changes the rounding", high=MAX_WORKERS)


@dataclass(frozen=True)
class Outputs:
    title = "output"
    evaluate: bool = setting(True, "score whole games at the end")
    eval_games: int = setting(3, "games for each closing score", low=1, high=10_000)
    eval_on: str = setting("stock", "engine is the one that trained", choices=("stock", "engine"))
    curve: bool = setting(True, "write curve.png at the end")
    video: bool = setting(True, "write gameplay.mp4 at the end")
    video_seconds: float = setting(30.0, "its longest length", positive=True, high=1800)
    progress_video: bool = setting(False, "write progress.mp4: untrained, midway and final")
    measure: bool = setting(False, "also log the gradient's noise and the ratio's spread")
    tensorboard: bool = setting(False, "also log to TensorBoard")
