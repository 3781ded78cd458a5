"""The course's module under its public name, `pong_pg.pong_utils`."""

from pong_pg.classroom.course.pong_utils import *  # noqa: F403
from pong_pg.classroom.course.pong_utils import __all__ as __all__
