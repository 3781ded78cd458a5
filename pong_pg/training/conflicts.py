"""Combinations of settings that make no sense, each with its reason. Parts add their own."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from pong_pg.algorithms.base import Algorithm
from pong_pg.rollouts.credit import NAMES
from pong_pg.settings.parts import refuse_others
from pong_pg.support.errors import InputError, unknown
from pong_pg.usercode.references import is_reference

MAX_ROLLOUT_SAMPLES, MAX_ROLLOUT_BYTES = 2_000_000, 2 * 2**30
# What a convolutional network needs to learn from one screen stack, beyond copies of that.
BYTES_TO_LEARN, MAX_BATCH_BYTES = 200_000, 3 * 2**30


def refuse_conflicts(config: Any) -> None:
    parts = config.parts
    order = ("preset", "network", "game", "algorithm", "surrogate")
    for reason in chain(*(parts[kind].conflicts(config) for kind in order), _general(config)):
        raise InputError(reason)
    rivals = [algorithm.Options for algorithm in Algorithm.offered().values()]
    refuse_others(parts["algorithm"].Options, rivals, config.as_dict(), config.algo)


def refuse_large_batches(config: Any) -> None:
    """For a new run only: one that has been training evidently fits."""
    size, samples = config.game.observation_bytes, config.num_envs * config.rollout_steps
    in_parts = config.parts["algorithm"].reuses_samples
    batch = min(config.minibatch_size or samples, samples) if in_parts else samples
    most = MAX_BATCH_BYTES // (BYTES_TO_LEARN + 8 * size)
    if (
        size
        and config.parts["network"].keeps_observations
        and config.device != "cuda"
        and batch > most
    ):
        raise InputError(
            f"one step on {batch:,} samples is over the memory limit of {most:,} for this network. "
            f"Lower {'--minibatch-size' if in_parts else '--num-envs or --rollout-steps'}."
        )


def _general(c: Any) -> Iterator[str]:
    game, samples, most = c.game, c.num_envs * c.rollout_steps, MAX_ROLLOUT_SAMPLES
    if c.stop_at_points and not game.has_rallies:
        yield f"--stop-at-points is for Pong, not {c.env}. Leave it out."
    if c.credit not in NAMES and not is_reference(c.credit):
        raise unknown("--credit", c.credit, NAMES)
    if c.credit in ("rloo", "grpo") and c.num_envs == 1:
        yield f"--credit {c.credit} compares games with each other. Use --num-envs 2 or more."
    for name in ("credit", "algo"):
        if getattr(c, f"{name}_options") and not is_reference(getattr(c, name)):
            yield f"--{name}-options is for your own --{name}. Leave it out."
    if c.credit == "gae" and c.critic == "none":
        yield "--credit gae needs a critic. Use --credit future, or --critic shared."
    if c.credit == "from-start" and c.critic != "none":
        yield "--credit from-start is in other units than a critic's values. Use --critic none."
    if c.credit == "from-start" and c.normaliser != "per-step":
        yield (
            "--credit from-start shrinks late steps' credit, which only --normaliser per-step "
            "undoes. Use that, or --credit future."
        )
    if c.normaliser == "per-step" and c.num_envs == 1:
        yield (
            "--normaliser per-step compares games with each other, so one game would learn "
            "nothing. Use --num-envs 2 or more, or --normaliser global-z."
        )
    if c.normaliser != "none" and samples == 1:
        yield "a rollout of one sample normalises to 0. Raise --rollout-steps or --num-envs."
    if c.measure and c.num_envs == 1:
        yield "--measure compares games with each other. Use --num-envs 2 or more."
    if c.negate and not is_reference(c.objective):
        yield "--negate is for your own function, when it returns a loss. Leave it out."
    if c.parts["network"].keeps_observations and game.observation_bytes:
        most = min(most, MAX_ROLLOUT_BYTES // game.observation_bytes)
    if samples > most:
        yield (
            f"a rollout of {samples:,} samples is over the memory limit of {most:,} for this "
            "network. Lower --num-envs or --rollout-steps."
        )
