"""Every setting, in the order of `train.py --help`. Each field here is also a flag.

The defaults that a command really gets are in recipes.py. The one declared here applies only where
a recipe is silent. `only_for` names the parts of a run that read the setting, from readers.py.

To add a setting, add its field here, and its value for older runs to BEFORE_IT_EXISTED.
"""

from dataclasses import dataclass

from pong_pg.maths.schedules import SCHEDULES, Progress, scheduled
from pong_pg.recipes import PRESETS
from pong_pg.settings import readers
from pong_pg.settings.values import Settings, fields_of, setting
from pong_pg.support.workers import MAX_WORKERS

MAX_ENVS = 4096
# --help opens with these.
MOST_NEEDED = ["preset", "steps", "algo", "surrogate", "network", "env", "seed", "out"]
MOST_NEEDED += ["lr", "entropy", "discount", "video"]


@dataclass(frozen=True)
class RunOptions:
    algo: str = setting(
        "ppo",
        "the learning algorithm. reinforce: the plainest policy gradient; vpg: that with a "
        "critic; ppo: that with several cautious gradient steps on each rollout; trpo: one "
        "step of limited size; eppo (episodic PPO): a search over weights; or your own as "
        "FILE.py:CLASS",
    )
    surrogate: str = setting(
        "clip",
        "the function that each update maximises, as a stand-in for the score: a name from "
        "--list-surrogates, or your own as FILE.py:FUNCTION. The named surrogates there, such"
        " as course-clip, also change other settings",
        only_for=readers.SURROGATE,
    )
    preset: str = setting(
        "default",
        "what the recipe of default values aims for. "
        + "; ".join(f"{name}: {aim}" for name, aim in PRESETS.items()),
        choices=tuple(PRESETS),
    )
    steps: int = setting(
        3_000_000,
        "how many actions the agent takes in all of training, rounded up to whole rollouts",
        low=1,
        high=1e12,
    )
    seed: int = setting(
        0, "the seed of all random numbers; the same seed gives the same run", high=2**32 - 1
    )
    out: str = setting("", "the folder to save the run in; by default, a new one under runs/")
    init: str = setting(
        "",
        "start from trained weights: a run folder, a policy file, or the word shipped for the"
        " policy that comes with pong_pg. Its network and its game's rules come too, except "
        "for --sticky",
    )
    stop_at_points: float = setting(
        0.0,
        "once the agent has won this share (0 to 1) of Pong's last 600 points, train for ten "
        "per cent more steps, and then stop; 0 never stops early",
        high=1,
        only_for=readers.PONG,
    )
    network: str = setting(
        "",
        "the policy's neural network. correlation, correlation-wide: fixed features designed "
        "for Pong, then dense layers; cnn (small), nature (large): ordinary convolutional "
        "networks; pong: a convolution designed for Pong; course, course-binary: the "
        "course's; mlp: dense layers, for vectors; pong-tiny, mlp-tiny: for eppo; or your own"
        " trunk or whole policy, as FILE.py:CLASS or FILE.py:CLASS(ARGUMENTS)",
    )
    critic: str = setting(
        "shared",
        "the critic predicts the reward still to come. shared: it is one more output of the "
        "policy's network; separate: it has a network of its own; none: there is no critic",
        choices=("none", "shared", "separate"),
    )
    algo_options: str = setting(
        "",
        "values for the Options of your own --algo class, written as 'a=1, b=True'",
        only_for=readers.own("algo"),
    )


@dataclass(frozen=True)
class Task:
    env: str = setting(
        "Pong",
        "the environment to learn: Pong, an Atari id such as ALE/Breakout-v5, or a Gymnasium id "
        "whose observations are vectors, such as CartPole-v1",
    )


@dataclass(frozen=True)
class AtariRules:
    sticky: float = setting(
        0.0,
        "the chance, on each frame, that the game repeats the previous action in place of the "
        "agent's; such sticky actions stop it from memorising one sequence of moves",
        high=0.99,
        only_for=readers.ATARI,
    )
    frame_skip: int = setting(
        4,
        "how many frames of the game each action is held for",
        low=1,
        high=32,
        only_for=readers.ATARI,
    )
    frame_stack: int = setting(
        2,
        "how many recent screens the policy sees at once, so that it can tell how things move",
        low=1,
        high=8,
        only_for=[readers.ATARI, readers.STACK],
    )
    frame_difference: bool = setting(
        False,
        "show the policy the newest screen less the one before, in place of a stack of screens",
        only_for=readers.ATARI,
    )
    actions: str = setting(
        "three",
        "the agent's actions in Pong. two: up and down; three: up, down and stay. Both hold "
        "the fire button, which speeds up a ball as it is hit. all: the game's six, which are"
        " those three with and without the button",
        choices=("two", "three", "all"),
        only_for=readers.ATARI,
    )
    noop_max: int = setting(
        30,
        "each game starts after a random number of idle frames, up to this many, so that games "
        "differ",
        high=120,
        only_for=readers.ATARI,
    )
    mode: int = setting(
        0,
        "which of the cartridge's variations of the game to play; 0 is the usual one",
        high=255,
        only_for=readers.ATARI,
    )
    difficulty: int = setting(
        0,
        "the position of the console's difficulty switches, from 0 (the usual) to 3. What "
        "they do depends on the game; in Pong they shrink one paddle or both",
        high=3,
        only_for=readers.ATARI,
    )


@dataclass(frozen=True)
class OtherAtariRules:
    max_pool: bool = setting(
        True,
        "in games other than Pong, show the brighter of the last two frames at each pixel, "
        "because some objects are drawn only on every second frame. An --env id without "
        "NoFrameskip in it changes the default to off",
        only_for=[readers.OTHER_ATARI, readers.FIXED_SKIP],
    )


@dataclass(frozen=True)
class PongRules:
    screens: str = setting(
        "pong",
        "how a frame of Pong is preprocessed. pong: the field alone, as 80x80 pixels on a black "
        "background; standard: the whole picture as 84x84 greys, as in the research literature; "
        "course: the Udacity course's 80x80 greys; karpathy: 6,400 zeros and ones; or your own "
        "function of one frame, as FILE.py:NAME",
        only_for=readers.PONG,
    )
    course_timing: bool = setting(
        False,
        "play Pong as the Udacity course does: an idle step follows each action, and each game "
        "starts with five random moves",
        only_for=readers.PONG,
    )
    self_play: bool = setting(
        False,
        "train at Pong against the policy itself, and not the computer",
        only_for=readers.PONG,
    )


@dataclass(frozen=True)
class RolloutOptions:
    num_envs: int = setting(
        128, "how many copies of the environment (envs) play side by side", low=1, high=MAX_ENVS
    )
    rollout_steps: int = setting(
        32,
        "how many actions each env takes between two updates; one update learns from --num-envs "
        "times this many samples",
        low=1,
        high=100_000,
    )
    fresh_rollouts: bool = setting(
        False, "restart every env before each rollout, in place of going on where it stopped"
    )
    same_starts: bool = setting(
        False,
        "give all envs the same seed, so that they start alike (not for Atari games)",
        only_for=[readers.VECTORS, readers.NO_CONTEXT],
    )
    rewards: str = setting(
        "raw",
        "the rewards that are learned from. raw: as the environment gives them; sign: -1, 0 or 1; "
        "scaled: divided by the standard deviation of the returns so far",
        choices=("raw", "sign", "scaled"),
        only_for=readers.ADVANTAGES,
    )


@dataclass(frozen=True)
class CreditOptions:
    credit: str = setting(
        "gae",
        "how advantages are estimated. gae: from rewards and the critic's predictions; "
        "future: the discounted rewards that follow the action, less the critic's prediction "
        "if there is a critic; from-start: those rewards discounted from the rollout's start,"
        " with no critic; total: the sum of all the rewards of the action's episode (or "
        "point) that lie in the rollout; rloo: that sum, less the other envs' mean; grpo: "
        "that sum, standardised over the envs; or your own as FILE.py:FUNCTION",
        only_for=readers.ADVANTAGES,
    )
    credit_options: str = setting(
        "",
        "keyword arguments for your own --credit function, written as 'a=1, b=True'",
        only_for=[readers.own("credit"), readers.ADVANTAGES],
    )
    cut_at_points: bool = setting(
        True,
        "give an action no credit for rewards that come after the current point of Pong, or "
        "after the current life in another Atari game",
        only_for=[readers.ATARI, readers.ADVANTAGES, readers.ENDS_OF_CREDIT],
        off=False,
    )
    normaliser: str = setting(
        "global-z",
        "how advantages are rescaled. global-z: to mean 0 and standard deviation 1 over the whole "
        "rollout; per-step: the same, over the envs at each time step; global-mean: to mean 0 "
        "only; none: not at all",
        choices=("per-step", "global-z", "global-mean", "none"),
        only_for=readers.ADVANTAGES,
    )
    discount: float = setting(
        0.99,
        "gamma: a reward that comes k steps after an action is multiplied by this to the power k",
        high=1,
        only_for=readers.DISCOUNTING_OR_SCALING,
    )
    final_discount: float = setting(
        0.0,
        "the discount rises during the run, from --discount to this, so that the agent learns "
        "quickly at first and grows patient later; 0 keeps it constant, and so does giving "
        "--discount without this flag",
        high=1,
        only_for=readers.DISCOUNTING,
    )
    gae_lambda: float = setting(
        0.97,
        "lambda of --credit gae: near 0 it relies on the critic's predictions, which are biased, "
        "and near 1 on the actual rewards, which are noisy",
        high=1,
        only_for=readers.GAE,
    )


@dataclass(frozen=True)
class SurrogateOptions:
    objective: str = setting(
        "clip",
        "the part of the surrogate that makes good actions more likely: one of the objectives in "
        "--list-surrogates. --surrogate sets this too, so you need it only to swap that part of "
        "a surrogate that stands for several settings, such as course-clip",
        only_for=readers.SURROGATE,
    )
    regulariser: str = setting(
        "entropy",
        "the bonus that keeps the policy exploring. entropy: how random its actions are; "
        "cross-entropy: the course's approximation of that; taken-entropy: a common mistake, kept "
        "to compare with; none: no bonus",
        choices=("entropy", "cross-entropy", "taken-entropy", "none"),
        only_for=[readers.SURROGATE, readers.OUR_SIGNATURE, readers.SOME_ENTROPY],
    )
    reduction: str = setting(
        "mean",
        "how the samples' terms become one number. mean: their average; sum: added up over time "
        "steps, and averaged over envs",
        choices=("mean", "sum"),
        only_for=[readers.SURROGATE, readers.OUR_SIGNATURE, readers.FEELS_SCALE],
    )
    clip: float = setting(
        0.2,
        "epsilon, for the surrogates that clip, such as PPO's: an update gains nothing more "
        "once an action's probability ratio (new over old) has moved this far from 1 in the "
        "direction that it wants",
        positive=True,
        high=10,
        only_for=[readers.SURROGATE, readers.CLIPPING, readers.ACTING_LIMIT],
    )
    clip_schedule: str = setting(
        "constant",
        "how --clip shrinks during the run; see --lr-schedule",
        choices=SCHEDULES,
        only_for=[readers.SURROGATE, readers.CLIPPING, readers.ACTING_LIMIT],
    )
    clip_decay: float = setting(
        0.999,
        "what --clip is multiplied by after each update, if its schedule is exponential",
        low=0.5,
        high=1,
        only_for=[
            readers.SURROGATE,
            readers.CLIPPING,
            readers.ACTING_LIMIT,
            readers.exponential("clip_schedule"),
        ],
    )
    entropy: float = setting(
        0.01,
        "the weight of the exploration bonus; more keeps the policy more random",
        high=100,
        only_for=[readers.SURROGATE, readers.ENTROPY_BONUS],
    )
    entropy_schedule: str = setting(
        "linear",
        "how --entropy shrinks during the run; see --lr-schedule",
        choices=SCHEDULES,
        only_for=[readers.SURROGATE, readers.ENTROPY_BONUS, readers.SOME_ENTROPY],
    )
    entropy_decay: float = setting(
        0.995,
        "what --entropy is multiplied by after each update, if its schedule is exponential",
        low=0.5,
        high=1,
        only_for=[
            readers.SURROGATE,
            readers.ENTROPY_BONUS,
            readers.SOME_ENTROPY,
            readers.exponential("entropy_schedule"),
        ],
    )
    kl_weight: float = setting(
        1.0,
        "the starting weight of the penalty on the KL in --surrogate kl-penalty",
        high=1e6,
        only_for=[readers.SURROGATE, readers.KL_PENALTY, readers.ACTING_LIMIT],
    )
    kl_target: float = setting(
        0.01,
        "--kl-weight is doubled or halved to keep each update's KL near this; 0 keeps it fixed",
        high=10,
        only_for=[readers.SURROGATE, readers.KL_PENALTY, readers.ADAPTING, readers.ACTING_LIMIT],
    )
    surrogate_options: str = setting(
        "",
        "keyword arguments for the --surrogate function, written as 'a=1, b=True'",
        only_for=[readers.SURROGATE, readers.ACTING_LIMIT],
    )
    negate: bool = setting(
        False,
        "your own --surrogate function returns a loss, so minimise it and do not maximise it",
        only_for=[readers.SURROGATE, readers.OWN_SURROGATE],
    )


@dataclass(frozen=True)
class Optimisation:
    optimiser: str = setting(
        "adam",
        "the rule that turns gradients into steps. adam: Adam for all weights; muon: for the "
        "hidden layers, Muon, which makes a step equally long in all of a matrix's directions, "
        "and Adam for the rest",
        choices=("adam", "muon"),
        only_for=readers.HIDDEN_LAYERS,
    )
    lr: float = setting(
        3e-3,
        "the learning rate at the start; TRPO has --max-kl instead",
        positive=True,
        high=10,
        only_for=readers.LEARNING_RATE,
    )
    critic_lr: float = setting(
        2e-3,
        "the critic's learning rate, with --critic separate or TRPO",
        positive=True,
        high=10,
        only_for=readers.FITTED_CRITIC,
    )
    lr_schedule: str = setting(
        "linear",
        "how the learning rates shrink during the run. constant: they do not; linear: evenly, to "
        "0 at the end; quadratic: to 0 as well, but sooner; exponential: by --lr-decay after each "
        "update",
        choices=SCHEDULES,
        only_for=readers.SCHEDULED_RATE,
    )
    lr_decay: float = setting(
        0.999,
        "what the learning rates are multiplied by after each update, if their schedule is "
        "exponential",
        low=0.5,
        high=1,
        only_for=[readers.SCHEDULED_RATE, readers.exponential("lr_schedule")],
    )
    critic_epochs: int = setting(
        2,
        "how many times a separate critic, or TRPO's, passes over each rollout",
        low=1,
        high=1000,
        only_for=readers.FITTED_CRITIC,
    )
    minibatch_size: int = setting(
        512,
        "how many samples each gradient step of PPO, or of a separate critic, uses; 0 is the "
        "whole rollout",
        only_for=readers.MINIBATCHES,
        off=0,
    )
    value_weight: float = setting(
        0.5,
        "the weight of a shared critic's squared error in the loss",
        high=1e3,
        only_for=readers.SHARED_LOSS,
    )
    weight_decay: float = setting(
        0.0,
        "how strongly --optimiser muon shrinks the hidden layers' weights towards 0 with each "
        "gradient step, so that late steps can still change the policy; 0 never does",
        high=10,
        only_for=[readers.HIDDEN_LAYERS, readers.MUON],
    )
    smoothing: float = setting(
        0.0,
        "how strongly to blur the steps of a dense layer that reads a convolution's maps or a flat "
        "screen, so that neighbouring places learn together; 0 does not, and 1 is strong",
        high=3,
        only_for=[readers.HIDDEN_LAYERS, readers.MAPS],
    )
    centring: bool = setting(
        False,
        "keep steps from changing the sum of each of the first convolution's kernels, so that a "
        "background which is not black cannot switch them off for good. With Muon, it is on for "
        "the standard screens and for your own",
        only_for=[readers.HIDDEN_LAYERS, readers.MAPS],
    )
    max_grad_norm: float = setting(
        0.5,
        "a gradient that is longer than this is scaled down to this length; 0 never does so",
        only_for=readers.OPTIMISER,
    )

    def scheduled(self, rate: float, progress: Progress) -> float:
        """The present value of a learning rate that began the run at `rate`."""
        return scheduled(rate, self.lr_schedule, self.lr_decay, progress)


@dataclass(frozen=True)
class ReuseOptions:
    """PPO and episodic PPO both have these."""

    epochs: int = setting(
        1,
        "how many times an update passes over its rollout",
        low=1,
        high=1000,
        only_for=readers.EITHER_PPO,
        off=1,
    )
    stop_kl: float = setting(
        0.0,
        "end an update early once its KL is above this; 0 never does so",
        high=100,
        only_for=[readers.EITHER_PPO, readers.SECOND_STEP],
    )


@dataclass(frozen=True)
class PPOOptions(ReuseOptions):
    sample_share: float = setting(
        1.0,
        "to save time, fill the minibatches with only this share of a rollout. Samples with large "
        "advantages are the likeliest to be drawn, and are weighted so that the gradient is right "
        "on average; 1 keeps them all",
        positive=True,
        high=1,
        only_for=[readers.PPO, readers.OUR_SIGNATURE],
        off=1.0,
    )


@dataclass(frozen=True)
class TRPOOptions:
    max_kl: float = setting(
        0.01,
        "the size of the trust region: the largest KL that one update may have. It follows "
        "--lr-schedule",
        positive=True,
        high=10,
        only_for=readers.TRPO,
    )
    cg_iterations: int = setting(
        10,
        "how many iterations of the conjugate-gradient method look for the step's direction",
        low=1,
        high=1000,
        only_for=readers.TRPO,
    )
    cg_damping: float = setting(
        0.1,
        "added to the diagonal of the Fisher matrix (the KL's second derivatives), to keep "
        "that search stable; more brings the step's direction closer to the plain gradient",
        high=1e3,
        only_for=readers.TRPO,
    )
    fisher_stride: int = setting(
        4,
        "estimate the Fisher matrix from one sample in this many, to save time",
        low=1,
        only_for=readers.TRPO,
    )
    line_search_steps: int = setting(
        10,
        "how many ever shorter steps to try before leaving the policy as it was",
        low=1,
        high=100,
        only_for=readers.TRPO,
    )


@dataclass(frozen=True)
class EpisodicPPOOptions(ReuseOptions):
    search_std: float = setting(
        0.1,
        "the standard deviation, at the start, of the noise that is added to the weights",
        positive=True,
        high=100,
        only_for=readers.EPISODIC_PPO,
    )
    search_narrowing: float = setting(
        1.0,
        "shrink that noise and the learning rate gradually, by this factor over the whole "
        "run: 0.1 leaves a tenth, and 1 adds no shrinking. The noise's size is also learned",
        low=1e-4,
        high=1,
        only_for=readers.EPISODIC_PPO,
    )
    context: bool = setting(
        False,
        "let the weights that play an episode depend on its first observation",
        only_for=readers.EPISODIC_PPO,
    )


@dataclass(frozen=True)
class EngineOptions:
    engine: str = setting(
        "auto",
        "what emulates Atari games. ale: the standard emulator; fast: our quicker, exact copy of "
        "it for Pong; auto: fast wherever it can be used",
        choices=("auto", "fast", "ale"),
        only_for=readers.ATARI,
        off="auto",
    )
    workers: int = setting(
        0,
        "how many threads or processes share the work; 0 is one for each core. It never changes "
        "the result",
        high=MAX_WORKERS,
    )


@dataclass(frozen=True)
class TorchOptions:
    compiled: bool = setting(
        True,
        "on a CPU, run the optimiser, and a network that reads screens, as compiled code. "
        "That gives the same results up to rounding, many times as quickly; --no-compiled "
        "runs them in plain torch",
    )
    device: str = setting(
        "auto",
        "where the network runs. auto: on a CUDA GPU if there is one and the network gains by it, "
        "and otherwise on the CPU; mps: on a Mac's GPU",
        choices=("auto", "cpu", "cuda", "mps"),
    )
    threads: int = setting(
        1,
        "how many threads torch itself uses; 0 is one for each core. Another number rounds "
        "differently, and so gives another run",
        high=MAX_WORKERS,
    )


@dataclass(frozen=True)
class Outputs:
    evaluate: bool = setting(
        True,
        "after training, score the policy on whole games; an Atari game gets two scores, "
        "without and with sticky actions",
    )
    eval_games: int = setting(
        10,
        "how many games each of those scores is the mean of. The default is smaller for other "
        "games, and wherever so many would take long beside the training",
        low=1,
        high=10_000,
    )
    eval_on: str = setting(
        "stock",
        "where those games are played. stock: on Gymnasium's own environment; engine: on the "
        "--engine that trained, which is quicker. Without the fast engine, the default is stock",
        choices=("stock", "engine"),
    )
    curve: bool = setting(True, "after training, plot its progress in curve.png")
    video: bool = setting(True, "after training, record a game in gameplay.mp4")
    video_seconds: float = setting(
        30.0, "the longest that a video may be, in seconds", positive=True, high=1800
    )
    progress_video: bool = setting(
        False, "also record the stages of the run side by side, in progress.mp4"
    )
    measure: bool = setting(
        False,
        "also log how noisy the gradient is, and how far the probability ratios spread in each "
        "update; this slows the run",
    )
    tensorboard: bool = setting(False, "also log the metrics for TensorBoard")


# The sections of --help: each has a title, a sentence on its terms, and its groups of settings.
SECTIONS: list[tuple[str, str, list[type]]] = [
    ("The run", "The policy is the neural network that chooses the actions.", [RunOptions, Task]),
    ("Atari games", "", [AtariRules, OtherAtariRules, PongRules]),
    (
        "Rollouts",
        "A rollout is the play that is collected for one update of the policy. Each action in it "
        "is a sample. A return is the sum of the discounted rewards from some step on.",
        [RolloutOptions],
    ),
    (
        "Advantages",
        "An action's advantage says how much better than expected it turned out.",
        [CreditOptions],
    ),
    (
        "The surrogate",
        "The KL (Kullback-Leibler divergence) measures how far an update has moved the policy's "
        "action probabilities.",
        [SurrogateOptions],
    ),
    ("Optimisation", "", [Optimisation]),
    ("PPO", "Episodic PPO also has --epochs and --stop-kl.", [PPOOptions]),
    ("TRPO", "TRPO takes the best step that stays within a limit on the KL.", [TRPOOptions]),
    (
        "Episodic PPO",
        "Episodic PPO explores by adding noise to the policy's weights, once for each episode.",
        [EpisodicPPOOptions],
    ),
    ("The machine", "", [EngineOptions, TorchOptions]),
    ("Output", "", [Outputs]),
]
FIELDS = fields_of(*(group for _, _, groups in SECTIONS for group in groups))
DECLARED_DEFAULTS: Settings = {name: declared.default for name, declared in FIELDS.items()}
# A policy file keeps these, because they say what the policy plays.
GAME_FIELDS = fields_of(Task, AtariRules, OtherAtariRules, PongRules)

# Every setting that the first release lacked, with the value that repeats a run from before it
# existed. Add each new setting here. Only the migration of saved files reads these, and they
# must never change.
BEFORE_IT_EXISTED: Settings = {
    "algo_options": "",
    "centring": False,
    "compiled": True,
    "credit_options": "",
    "curve": True,
    "eval_on": "stock",
    "final_discount": 0.0,
    "frame_difference": False,
    "init": "",
    "max_pool": True,
    "measure": False,
    "optimiser": "adam",
    "same_starts": False,
    "sample_share": 1.0,
    "screens": "pong",
    "search_narrowing": 1.0,
    "self_play": False,
    "smoothing": 0.0,
    "weight_decay": 0.0,
}
