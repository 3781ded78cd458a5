"""The surrogates found in solutions to the course: its named forms, and a student's own."""

from typing import ClassVar

from pong_pg.algorithms.surrogate import NamedSurrogate
from pong_pg.course import student  # noqa: F401
from pong_pg.course.presets import COEFFICIENTS
from pong_pg.games.pong import WHOLE_RALLIES
from pong_pg.settings.parts import Defaults, when

AXES = ("objective", "credit", "normaliser", "regulariser", "reduction")
FORMS = {
    "course-logprob": ("logprob", "from-start", "per-step", "cross-entropy", "mean"),
    "course-ratio": ("ratio", "from-start", "per-step", "cross-entropy", "mean"),
    "course-clip": ("clip", "from-start", "per-step", "cross-entropy", "mean"),
    "logprob-sum": ("logprob", "future", "global-z", "none", "sum"),
    "clip-sum": ("clip", "future", "global-z", "none", "sum"),
    "logprob-taken-entropy": ("logprob", "from-start", "per-step", "taken-entropy", "mean"),
    "clip-ratio-first": ("ratio-first", "future", "global-mean", "none", "mean"),
}


class CourseForm(NamedSurrogate):
    defaults: ClassVar[Defaults] = {
        when(): COEFFICIENTS,
        when(game="pong", fresh_rollouts=False): WHOLE_RALLIES,
    }


for name, form in FORMS.items():
    axes = dict(zip(AXES, form, strict=True)) | {"critic": "none"}
    type(name, (CourseForm,), {"axes": axes, "__module__": __name__}, name=name)
