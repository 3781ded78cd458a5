"""Named surrogates that set all five axes: the forms found in solutions to the Udacity course."""

from typing import Any, NamedTuple


class Axes(NamedTuple):
    objective: str
    credit: str
    normaliser: str
    regulariser: str
    reduction: str


VARIANTS = {
    "course-logprob": Axes("logprob", "from-start", "per-step", "cross-entropy", "mean"),
    "course-ratio": Axes("ratio", "from-start", "per-step", "cross-entropy", "mean"),
    "course-clip": Axes("clip", "from-start", "per-step", "cross-entropy", "mean"),
    "logprob-sum": Axes("logprob", "future", "global-z", "none", "sum"),
    "clip-sum": Axes("clip", "future", "global-z", "none", "sum"),
    "logprob-taken-entropy": Axes("logprob", "from-start", "per-step", "taken-entropy", "mean"),
    "clip-ratio-first": Axes("ratio-first", "future", "global-mean", "none", "mean"),
}

# The course's numbers, which a named variant brings unless they are given.
# Its notebooks set a discount of 0.99, but never pass it on.
COURSE_WEIGHTS = {"discount": 0.995, "clip": 0.1, "entropy": 0.01}

# By objective or regulariser. They exist to be compared with, so every mention says what is wrong.
FLAWS = {
    "ratio-first": "it takes the minimum before multiplying by the advantage, so for a negative "
    "advantage it clips the wrong side",
    "taken-entropy": "its bonus is -p log p of the taken action only, summed over games, which is "
    "not the entropy and grows with the number of games",
}


def flaws_of(objective: str, regulariser: str) -> list[str]:
    return [FLAWS[part] for part in (objective, regulariser) if part in FLAWS]


def expand_surrogate(layer: dict[str, Any]) -> dict[str, Any]:
    """Spell out the axes that a layer's `surrogate` stands for. The layer's own axes win."""
    if "surrogate" not in layer:
        return {"surrogate": layer["objective"]} | layer if "objective" in layer else layer
    name = layer["surrogate"]
    if name in VARIANTS:
        return VARIANTS[name]._asdict() | {"critic": "none"} | layer
    return {"objective": name} | layer
