"""The compiler, which turns a call of a network into a program.

`reads` checks that the code has no effects, and lists what it depends on. `trace` records its torch
calls. `lowering` finds the layers among those, and `layout` writes them as a plan for the kernels.
A `program` then replays the other calls in torch, around one `run` of the plan.
"""


class NotPlannedError(Exception):
    """Its text says why, and can follow the word "because"."""
