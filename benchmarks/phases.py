"""Where a default run's time goes: start-up, then microseconds for each step.

python -m benchmarks.phases
"""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

UPDATES = 60


def main() -> None:
    start = time.perf_counter()
    from benchmarks.common import header, row
    from pong_pg.training.config import Config
    from pong_pg.training.trainer import open_trainer

    imported = time.perf_counter()
    spent: dict[str, float] = defaultdict(float)

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            before = time.perf_counter()
            result = function(*arguments)
            spent[name] += time.perf_counter() - before
            return result

        return call

    with open_trainer(Config()) as trainer:
        first = trainer.step()["steps"]
        print(f"Imports {imported - start:.1f} s; ", end="")
        print(f"numba, the check against ALE and one update {time.perf_counter() - imported:.1f} s")
        collector, algorithm = trainer.collector, trainer.algorithm
        collector.play = timed("playing: the engine, the network and sampling", collector.play)
        algorithm.update = timed("the update", algorithm.update)
        before = time.perf_counter()
        steps = [trainer.step() for _ in range(UPDATES)][-1]["steps"] - first
        total = time.perf_counter() - before
    spent["everything else"] = total - sum(spent.values())
    header("phase", "µs a step", "share")
    for name, seconds in spent.items():
        row([name, f"{seconds / steps * 1e6:.1f}", f"{seconds / total:.0%}"])


if __name__ == "__main__":
    main()
