"""--init: a run that starts from a saved policy, of which it keeps a copy in `code/`."""

import hashlib
from dataclasses import asdict, replace
from pathlib import Path, PureWindowsPath

from pong_pg.networks.policy import Policy
from pong_pg.playing.policy_file import (
    MAX_POLICY_BYTES,
    SavedPolicy,
    is_our_file,
    open_policy,
    policy_file,
)
from pong_pg.settings.values import Settings
from pong_pg.support.errors import InputError
from pong_pg.support.files import write_tree
from pong_pg.support.tensorfiles import read_checked
from pong_pg.usercode.references import is_reference


def inherited(given: Settings) -> Settings:
    """The policy's network and game, as defaults. Sticky actions are for the new run to choose."""
    saved = _open(given["init"], given.get("network"))
    saved.require_trust(given.get("env"))
    rules = asdict(saved.game)
    rules.pop("sticky", None)
    if not rules.get("course_timing"):  # --preset course may still turn it on
        rules.pop("course_timing", None)
    return {"network": saved.policy.network} | rules


def carry_over(source: str, policy: Policy) -> None:
    """Give `policy` all the saved weights that still mean the same."""
    old = _open(source, policy.network).policy
    if replace(old.spaces, dtype=policy.spaces.dtype) != policy.spaces:
        seen = [f"{p.spaces.observation_shape} and has {p.spaces.actions}" for p in (old, policy)]
        raise InputError(
            f"--init cannot be carried over: that policy observes {seen[0]} actions, but this run "
            f"observes {seen[1]}. It must keep that --frame-stack and --actions."
        )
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


def describe_start(source: str, policy: Policy) -> str:
    saved = _open(source, policy.network)
    lost = ["the optimiser's state", "the schedules, which start again"]
    if saved.policy.critic != "none" and not _critic_fits(saved.policy, policy):
        lost.insert(0, f"its {saved.policy.critic} critic")
    if saved.context is not None:
        lost.insert(0, "how its weights depend on the first observation")
    trained = f" of {saved.steps:,} steps" * bool(saved.steps)
    new = " This run's critic starts untrained." * (
        policy.critic != "none" and not _critic_fits(saved.policy, policy)
    )
    return f"Starting from a policy{trained}. Not carried over: {'; '.join(lost)}.{new}"


def _critic_fits(old: Policy, new: Policy) -> bool:
    """A shared critic can take a copy of the trunk with it, but not the other way round."""
    return old.critic == new.critic != "none" or (old.critic, new.critic) == ("shared", "separate")


def _open(source: str, network: str | None) -> SavedPolicy:
    says_its_own = is_our_file(policy_file(source))
    return open_policy(source, network if is_reference(network or "") or not says_its_own else None)


def anchored(source: str) -> str:
    return str(policy_file(source).resolve())


def keep(source: str, owner: Path) -> str:
    if Path(source).parent.parent == owner.resolve() / "code":
        return source
    content = read_checked(path := policy_file(source), MAX_POLICY_BYTES)
    place = f"code/init-{_digest(content)}/{path.name}"
    write_tree(owner, {place: content})
    return str(owner.resolve() / place)


def relocated(source: str, owner: Path) -> str:
    copy = owner.resolve().joinpath(*PureWindowsPath(source).parts[-3:])
    return str(copy) if _is_copy(source) and copy.is_file() else source


def identity(source: str) -> str:
    """The same for the same policy, wherever it lies."""
    if _is_copy(source):
        return f"policy {PureWindowsPath(source).parent.name.removeprefix('init-')}"
    return f"policy {_digest(read_checked(policy_file(source), MAX_POLICY_BYTES))}"


def _is_copy(source: str) -> bool:
    return PureWindowsPath(source).match("code/init-????????????/*")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
