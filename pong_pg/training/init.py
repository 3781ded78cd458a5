"""--init: a run that starts from a saved policy, of which it keeps a copy in `code/`."""

from dataclasses import asdict

from pong_pg.games.choose import game_class
from pong_pg.networks.network import Spaces
from pong_pg.networks.policy import Policy
from pong_pg.playing.policy_file import (
    SavedPolicy,
    is_our_file,
    open_policy,
    policy_file,
)
from pong_pg.settings.values import Settings
from pong_pg.support.errors import InputError
from pong_pg.usercode.references import is_reference


def inherited(given: Settings) -> Settings:
    """The settings that come with the policy: its network, and its game's rules but for sticky."""
    saved = _open(given["init"], given.get("network"), given.get("screens"))
    saved.require_trust(given.get("env"))
    if "env" in given and game_class(given["env"]) is not type(saved.game):
        raise InputError(
            f"--init cannot be carried over: that policy plays {saved.game.env}, whose "
            f"observations are of another kind than those of {given['env']}."
        )
    rules = asdict(saved.game)
    rules.pop("sticky", None)
    if not rules.get("course_timing"):  # --preset course may still turn it on
        rules.pop("course_timing", None)
    return {"network": saved.policy.network} | rules


def carry_over(source: str, policy: Policy, screens: str) -> None:
    """Give `policy` all the saved weights that still mean the same."""
    saved = _open(source, policy.network, screens)
    old = saved.policy
    difference = _difference(old.spaces, policy.spaces, is_pong=saved.game.has_rallies)
    if difference:
        raise InputError(f"--init cannot be carried over: that policy {difference}")
    if old.network != policy.network:
        raise InputError(
            f"--init cannot be carried over to --network {policy.network}. A run that starts from "
            f"that policy must keep its network, {old.network}."
        )
    policy.trunk.load_state_dict(old.trunk.state_dict())
    policy.action_head.load_state_dict(old.action_head.state_dict())
    if policy.log_std is not None and old.log_std is not None:
        policy.log_std.data.copy_(old.log_std)
    if policy.critic_trunk is not None:
        policy.critic_trunk.load_state_dict((old.critic_trunk or old.trunk).state_dict())
    if policy.value_head and old.value_head and _critic_fits(old, policy):
        policy.value_head.load_state_dict(old.value_head.state_dict())


def _difference(old: Spaces, new: Spaces, is_pong: bool) -> str | None:
    """How the policy's spaces differ from the new run's, as the rest of a sentence about it."""
    was, now = old.observation_shape, new.observation_shape
    if was != now and old.pixels and was[1:] == now[1:]:
        return f"sees {was[0]} screens at once, and not {now[0]}. Use --frame-stack {was[0]}."
    if was != now:
        return f"has observations of shape {was}, but this run's have the shape {now}."
    if _actions(old) != _actions(new):
        hint = " Leave out --actions." if is_pong else ""
        return f"has {_actions(old)}, but this run has {_actions(new)}.{hint}"
    return None


def _actions(spaces: Spaces) -> str:
    if spaces.continuous:
        return f"continuous actions with the bounds {list(spaces.low)} and {list(spaces.high)}"
    return f"{spaces.actions} actions, numbered from {spaces.first_action}"


def describe_start(source: str, policy: Policy, screens: str) -> str:
    """Say what the new run does not get from the policy."""
    saved = _open(source, policy.network, screens)
    lost = ["the optimiser's state", "the schedules, which start again"]
    if saved.policy.critic != "none" and not _critic_fits(saved.policy, policy):
        lost.insert(0, f"its {saved.policy.critic} critic")
    if saved.context is not None:
        lost.insert(0, "how its weights depend on the first observation")
    trained = f" of {saved.steps:,} steps" if saved.steps else ""
    text = f"Starting from a policy{trained}. Not carried over: {'; '.join(lost)}."
    if policy.critic != "none" and not _critic_fits(saved.policy, policy):
        text += " This run's critic starts untrained."
    return text


def _critic_fits(old: Policy, new: Policy) -> bool:
    """A shared critic can become a separate one, with a copy of the trunk, but not the reverse."""
    if old.critic == "shared":
        return new.critic != "none"
    return old.critic == "separate" and new.critic == "separate"


def _open(source: str, network: str | None, screens: str | None) -> SavedPolicy:
    """Our files name their network, unless it is a user's. The course's files never do."""
    if is_our_file(policy_file(source)) and not is_reference(network or ""):
        network = None
    return open_policy(source, network, screens if is_reference(screens or "") else None)


def anchored(source: str) -> str:
    """The whole path of the policy's file."""
    return str(policy_file(source).resolve())
