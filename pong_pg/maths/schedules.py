"""Settings that change as a run goes on."""

from typing import NamedTuple

SCHEDULES = ("constant", "linear", "quadratic", "exponential")


class Progress(NamedTuple):
    """How far a run had come when the current rollout began."""

    updates: int
    fraction: float
    """The share of the run that is done, from 0 to just under 1."""
    share: float = 0.0
    """What this rollout adds to `fraction`."""


def scheduled(start: float, schedule: str, decay: float, progress: Progress) -> float:
    """The present value of a setting that began the run at `start`."""
    if schedule == "linear":  # it reaches 0 at the end of the run
        return start * (1 - progress.fraction)
    if schedule == "quadratic":  # it also ends at 0, but falls sooner
        return start * (1 - progress.fraction) ** 2
    if schedule == "exponential":
        return start * decay**progress.updates
    return start


def rising_discount(start: float, final: float, progress: Progress) -> float:
    """The present discount, on its way from `start` to `final`. A `final` of 0 keeps it constant.

    An agent looks about 1 / (1 - discount) steps ahead. That horizon grows by the same factor in
    each update.
    """
    if not final:
        return start
    return 1 - (1 - start) * ((1 - final) / (1 - start)) ** progress.fraction
