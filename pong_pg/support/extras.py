"""Optional dependencies, and what to say when one is missing."""

from importlib.util import find_spec

from pong_pg.support.errors import InputError


def require_extra(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise InputError(
            f"{purpose} needs the '{extra}' extra. In a checkout: pip install \".[{extra}]\""
        )
