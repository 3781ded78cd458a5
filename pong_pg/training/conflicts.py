"""Refuses combinations of settings that cannot work, and says why.

Games, networks and algorithms add reasons of their own, in a class method named `conflicts`.
"""

from collections.abc import Iterator
from typing import Any

from pong_pg.algorithms.choose import declared_algorithm
from pong_pg.course.student import StudentSurrogate, has_course_signature
from pong_pg.games.choose import game_class
from pong_pg.networks.policy import NETWORKS, network_class
from pong_pg.rollouts.credit import NAMES
from pong_pg.settings.declared import ALGORITHM_FIELDS
from pong_pg.settings.values import refuse_unused
from pong_pg.support.errors import InputError, unknown
from pong_pg.usercode.references import is_reference

MAX_ROLLOUT_SAMPLES = 2_000_000
MAX_ROLLOUT_BYTES = 2 * 2**30
MAX_BATCH_BYTES = 3 * 2**30
# A convolutional network needs about this much for each sample, besides copies of its screens.
BYTES_TO_LEARN = 200_000


def refuse_conflicts(config: Any) -> None:
    reason = next(_reasons(config), None)
    if reason is not None:
        raise InputError(reason)
    options = declared_algorithm(config.algo).Options
    refuse_unused(config.as_dict(), ALGORITHM_FIELDS, options, config.algo)


def refuse_large_batches(config: Any) -> None:
    """This is asked of a new run only, because one that has been training evidently fits."""
    size = config.game.observation_bytes
    if not size or not network_class(config.network).keeps_observations or config.device == "cuda":
        return
    batch = config.num_envs * config.rollout_steps
    to_lower = "--num-envs or --rollout-steps"
    if declared_algorithm(config.algo).reuses_samples:
        batch = min(config.minibatch_size or batch, batch)
        to_lower = "--minibatch-size"
    most = MAX_BATCH_BYTES // (BYTES_TO_LEARN + 8 * size)
    if batch > most:
        raise InputError(
            f"one step on {batch:,} samples is over the memory limit of {most:,} for this network. "
            f"Lower {to_lower}."
        )


def _reasons(config: Any) -> Iterator[str]:
    yield from _network_conflicts(config)
    yield from game_class(config.env).conflicts(config)
    yield from declared_algorithm(config.algo).conflicts(config)
    if has_course_signature(config.objective):
        yield from StudentSurrogate.conflicts(config)
    yield from _run_conflicts(config)
    yield from _credit_conflicts(config)


def _network_conflicts(config: Any) -> Iterator[str]:
    network = network_class(config.network)
    offered = ("anything", *config.game.observes)
    if network.reads not in offered:
        fitting = ", ".join(name for name, other in NETWORKS.items() if other.reads in offered)
        what = "--screens standard" if config.screens == "standard" else config.env
        yield f"--network {config.network} cannot read {what}. Choices: {fitting}."
    yield from network.conflicts(config)


def _run_conflicts(config: Any) -> Iterator[str]:
    game = config.game
    if config.stop_at_points and not game.has_rallies:
        yield f"--stop-at-points is for Pong, not {config.env}. Leave it out."
    if config.algo_options and not is_reference(config.algo):
        yield "--algo-options is for your own --algo. Leave it out."
    if config.measure and config.num_envs == 1:
        yield "--measure compares envs with each other. Use --num-envs 2 or more."
    if config.negate and not is_reference(config.objective):
        yield "--negate is for your own function, when it returns a loss. Leave it out."
    samples, most = config.num_envs * config.rollout_steps, MAX_ROLLOUT_SAMPLES
    if network_class(config.network).keeps_observations and game.observation_bytes:
        most = min(most, MAX_ROLLOUT_BYTES // game.observation_bytes)
    if samples > most:
        yield (
            f"a rollout of {samples:,} samples is over the memory limit of {most:,} for this "
            "network. Lower --num-envs or --rollout-steps."
        )


def _credit_conflicts(config: Any) -> Iterator[str]:
    credit, normaliser = config.credit, config.normaliser
    if credit not in NAMES and not is_reference(credit):
        raise unknown("--credit", credit, NAMES)
    if credit in ("rloo", "grpo") and config.num_envs == 1:
        yield f"--credit {credit} compares envs with each other. Use --num-envs 2 or more."
    if config.credit_options and not is_reference(credit):
        yield "--credit-options is for your own --credit. Leave it out."
    if credit == "gae" and config.critic == "none":
        yield "--credit gae needs a critic. Use --credit future, or --critic shared."
    if credit == "from-start" and config.critic != "none":
        yield "--credit from-start is in other units than a critic's values. Use --critic none."
    if credit == "from-start" and normaliser != "per-step":
        yield (
            "--credit from-start shrinks late steps' credit, which only --normaliser per-step "
            "undoes. Use that, or --credit future."
        )
    if normaliser == "per-step" and config.num_envs == 1:
        yield (
            "--normaliser per-step compares envs with each other, so one env would learn "
            "nothing. Use --num-envs 2 or more, or --normaliser global-z."
        )
    if normaliser != "none" and config.num_envs * config.rollout_steps == 1:
        yield "a rollout of one sample normalises to 0. Raise --rollout-steps or --num-envs."
