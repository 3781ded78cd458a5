"""The two things that the core accepts without understanding them, and who does understand them.

As with Gymnasium's envs, each is registered by its name, and is loaded only when a user hands over
such a thing. So the core trains and plays without the classroom.
"""

import pkgutil
from typing import Any

_EXTENSIONS = {
    # A `Surrogate` for a function that takes the policy and a whole rollout, as the course's do.
    "rollout surrogate": "pong_pg.classroom.course.student:StudentSurrogate",
    # A function from (path, network, screens) to the `SavedPolicy` in a file that is not ours.
    "foreign policy": "pong_pg.classroom.course.readers:open_course_policy",
}


def extension(name: str) -> Any:
    return pkgutil.resolve_name(_EXTENSIONS[name])
