"""The parts of a run that read settings, and when a run has each of them.

A setting in declared.py is `only_for` some of these readers. If a run lacks one of them, the
setting would change nothing, so giving it is refused in a sentence that names the reader.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

OWN_ALGORITHM = "your own"


@dataclass(frozen=True)
class Run:
    """What a run is made of. Each of its settings is an attribute too, as in `run.critic`."""

    settings: Mapping[str, Any]
    game: str
    """pong, atari or vector."""
    skips_at_random: bool
    """Whether its Atari id holds each action for a random number of frames."""
    has_maps: bool
    """Whether its network may have a dense layer that reads maps."""
    algorithm: str
    """The built-in algorithm whose update it runs, or else OWN_ALGORITHM."""
    has_built_in_loss: bool
    own_words: Collection[str]
    """The names of the attributes that the code of a user's algorithm uses."""
    own_code: Collection[str]
    """The settings that name a user's function or class."""
    surrogate_inputs: Collection[str]
    """What the surrogate function asks for, such as epsilon."""
    credit_inputs: Collection[str]
    """What the credit function asks for, such as discount."""
    has_course_surrogate: bool
    """Such a function takes the rollout's rewards, and does its own credit, entropy and mean."""

    def __getattr__(self, name: str) -> Any:
        return self.settings[name]


class Reader(NamedTuple):
    name: str
    """It completes the sentence "--flag is for ..."."""
    is_in: Callable[[Run], bool]


# Games

ATARI = Reader("Atari games", lambda run: run.game != "vector")
PONG = Reader("Pong", lambda run: run.game == "pong")
OTHER_ATARI = Reader("Atari games other than Pong", lambda run: run.game == "atari")
STACK = Reader("a run without --frame-difference", lambda run: not run.frame_difference)
FIXED_SKIP = Reader("ids that skip a fixed number of frames", lambda run: not run.skips_at_random)
VECTORS = Reader("vector observations", lambda run: run.game == "vector")

# Algorithms. One of a user's own also reads each setting that its code names.

PPO = Reader("PPO", lambda run: run.algorithm == "ppo")
EITHER_PPO = Reader("PPO and episodic PPO", lambda run: run.algorithm in ("ppo", "eppo"))
TRPO = Reader("TRPO", lambda run: run.algorithm == "trpo")
EPISODIC_PPO = Reader("episodic PPO", lambda run: run.algorithm == "eppo")
FEELS_SCALE = Reader(
    "algorithms other than TRPO, whose step is the same at any scale of the surrogate",
    lambda run: run.algorithm != "trpo",
)
NO_CONTEXT = Reader("a run without --context", lambda run: not run.context)


def own(setting: str) -> Reader:
    return Reader(f"your own --{setting}", lambda run: setting in run.own_code)


OWN_SURROGATE = Reader("your own --surrogate", lambda run: "objective" in run.own_code)

# Optimisation


def _fits_critic(run: Run) -> bool:
    if run.critic == "none":
        return False
    if "fit_critic" in run.own_words or run.algorithm == "trpo":
        return True
    return run.critic == "separate" and run.algorithm != OWN_ALGORITHM


def _shares_loss_with_critic(run: Run) -> bool:
    if "value_weight" in run.own_words:
        return run.critic == "shared" or "critic_optimiser" in run.own_words
    return run.critic == "shared" and run.algorithm != "trpo" and run.has_built_in_loss


def _steps_by_optimiser(run: Run) -> bool:
    if run.algorithm == OWN_ALGORITHM:
        return "optimiser" in run.own_words or _fits_critic(run)
    return run.algorithm != "trpo" or _fits_critic(run)


def _steps_hidden_layers(run: Run) -> bool:
    if run.algorithm == "trpo":  # it moves the policy by itself, and that has the shared layers
        return run.critic == "separate"
    return run.algorithm != "eppo" and _steps_by_optimiser(run)


def _follows_schedule(run: Run) -> bool:
    return run.algorithm != OWN_ALGORITHM or "scheduled" in run.own_words or _fits_critic(run)


LEARNING_RATE = Reader(
    "algorithms that have a learning rate (TRPO has --max-kl)",
    lambda run: run.algorithm not in ("trpo", OWN_ALGORITHM),
)
FITTED_CRITIC = Reader("a critic that is fitted apart (--critic separate, or TRPO's)", _fits_critic)
SHARED_LOSS = Reader(
    "a loss that also trains a --critic shared, as PPO's and VPG's do", _shares_loss_with_critic
)
MINIBATCHES = Reader(
    "PPO, episodic PPO and a critic that is fitted apart",
    lambda run: EITHER_PPO.is_in(run) or _fits_critic(run),
)
OPTIMISER = Reader("gradient steps, which TRPO takes only for its critic", _steps_by_optimiser)
HIDDEN_LAYERS = Reader(
    "gradient steps on hidden layers, which episodic PPO never takes, and TRPO takes only with "
    "--critic separate",
    _steps_hidden_layers,
)
MAPS = Reader(
    "ordinary convolutional networks, and networks of your own",
    lambda run: run.has_maps,
)
MUON = Reader("--optimiser muon", lambda run: run.optimiser == "muon")
SCHEDULED_RATE = Reader("algorithms that schedule a learning rate", _follows_schedule)


def exponential(schedule: str) -> Reader:
    name = f"--{schedule.replace('_', '-')} exponential"
    return Reader(name, lambda run: run.settings[schedule] == "exponential")


# The surrogate


def _adds_entropy(run: Run) -> bool:
    if run.has_course_surrogate:
        return "entropy_coef" in run.surrogate_inputs
    return bool(run.regulariser != "none")


SURROGATE = Reader(
    "algorithms whose loss uses self.surrogate",
    lambda run: run.has_built_in_loss or "surrogate" in run.own_words,
)
OUR_SIGNATURE = Reader(
    "surrogates that are not in the course's signature, where a function does that part itself",
    lambda run: not run.has_course_surrogate,
)
CLIPPING = Reader(
    "surrogates that take an epsilon, such as clip", lambda run: "epsilon" in run.surrogate_inputs
)
KL_PENALTY = Reader(
    "surrogates that take a kl_weight, such as kl-penalty",
    lambda run: "kl_weight" in run.surrogate_inputs,
)


def _leaves_ratio_one(run: Run) -> bool:
    """Whether it may. Other algorithms are refused the objectives that need it, by `conflicts`."""
    if not EITHER_PPO.is_in(run) or "update" in run.own_words:
        return True
    samples = run.num_envs if run.algorithm == "eppo" else run.num_envs * run.rollout_steps
    return bool(run.epochs > 1 or 0 < run.minibatch_size < samples)


def _limit_acts(run: Run) -> bool:
    """At ratio 1, all our objectives have the same gradient. A user's code may do anything."""
    is_users = "objective" in run.own_code or "surrogate" in run.own_words
    return is_users or _leaves_ratio_one(run)


SECOND_STEP = Reader(
    "updates of several gradient steps, in which the ratio leaves 1 (--epochs 2 or more, or a "
    "--minibatch-size below the rollout's)",
    _leaves_ratio_one,
)
ACTING_LIMIT = Reader(SECOND_STEP.name, _limit_acts)
ADAPTING = Reader(EITHER_PPO.name, lambda run: EITHER_PPO.is_in(run) or "adapt" in run.own_words)
ENTROPY_BONUS = Reader(
    "an entropy bonus (a --regulariser other than none, or the beta of a function in the course's "
    "signature)",
    _adds_entropy,
)
SOME_ENTROPY = Reader("an --entropy above 0", lambda run: run.entropy > 0)

# Advantages


def _has_advantages(run: Run) -> bool:
    return not run.has_course_surrogate or run.measure  # --measure uses ours in any case


def _credit_takes(run: Run, name: str) -> bool:
    """A critic learns from GAE's returns, whatever --credit is, and so reads these too."""
    return _has_advantages(run) and (name in run.credit_inputs or run.critic != "none")


def _discounts(run: Run) -> bool:
    if run.has_course_surrogate and "discount" in run.surrogate_inputs:
        return True
    return _credit_takes(run, "discount")


ADVANTAGES = Reader(OUR_SIGNATURE.name, _has_advantages)
DISCOUNTING = Reader("a critic, or a --credit or function that takes a discount", _discounts)
DISCOUNTING_OR_SCALING = Reader(
    DISCOUNTING.name,
    lambda run: _discounts(run) or (_has_advantages(run) and run.rewards == "scaled"),
)
GAE = Reader(
    "--credit gae, or a credit function that takes a gae_lambda",
    lambda run: run.credit != "future" and _credit_takes(run, "gae_lambda"),
)
ENDS_OF_CREDIT = Reader(
    "a critic, or a --credit that takes `continues`", lambda run: _credit_takes(run, "continues")
)
