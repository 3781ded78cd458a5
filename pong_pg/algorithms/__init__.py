"""One file for each algorithm. `--algo NAME` is the subclass of Algorithm that NAME.py defines."""

from importlib import import_module

from pong_pg.learning.algorithm import Algorithm


def find_algorithm(name: str) -> type[Algorithm]:
    module = import_module(f"{__name__}.{name}")
    classes = (item for item in vars(module).values() if isinstance(item, type))
    (found,) = (c for c in classes if issubclass(c, Algorithm) and c.__module__ == module.__name__)
    return found
