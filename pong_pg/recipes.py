"""Every tuned value, in tables. A recipe is one row of `RECIPES`.

How a command finds its row
---------------------------
A row's key is (game, network family, algorithm, preset).

- The game is "pong" for any id of Pong, which is the default. It is "atari" for the other Atari
  games, and "vector" for every other Gymnasium environment.
- The family is that of --network, in `FAMILIES`. A network of your own is a "cnn", or an "mlp" on
  a vector game. Without --network, `DEFAULT_NETWORKS` names the network.
- The algorithm is --algo, which is "ppo" by default. A subclass of PPO counts as "ppo".
- The preset is --preset, which is "default" by default. One that a game never has is refused.

If there is no such row, the run borrows the nearest one, and says so when it starts:

1. Any other algorithm of your own borrows from "ppo", without its epochs and its clipping.
2. If the family has no row for "best", the run borrows the family's "default".
3. If the algorithm has no row with that preset, the run borrows from the preset "default".
4. If the family still has no row, the run borrows that of "cnn", or else the first that is left.

A value that you give always stands. `resolve`, in training/resolving.py, supplies the others.

In `A | B | dict(...)`, a value on the right replaces one on the left. One update learns from
num_envs x rollout_steps samples. PPO splits them into minibatches, and passes over them `epochs`
times. The other algorithms move the policy once, on all of them, and use minibatches only to fit a
separate critic. TRPO has max_kl in place of lr. A named --surrogate, such as clip-sum, changes
some of these values: see the end of this file.
"""

from typing import Any

Values = dict[str, Any]

PRESETS = {
    "default": "an agent that plays well",
    "quick": "the soonest win at Pong, without sticky actions",
    "best": "the highest score at Pong",
    "study": "a short run of Pong on which seeds agree, which is what compare.py uses",
    "standard": "PPO on Pong as the research literature runs it, which takes hours",
    "course": "the set-up of the Udacity course's notebooks",
}

FAMILIES = {
    "correlation": "correlation",
    "correlation-wide": "correlation",
    "cnn": "cnn",
    "pong": "cnn",
    "nature": "cnn",
    "pong-tiny": "pong-tiny",
    "course": "course",
    "course-binary": "course",
    "mlp": "mlp",
    "mlp-tiny": "mlp",
}

# Each preset's network on Pong, for all the algorithms that follow a gradient.
PONG_NETWORKS = dict(
    default="cnn",
    quick="correlation",
    best="correlation-wide",
    study="cnn",
    course="course",
)
# The network of a command that names none, by its game, its algorithm and its preset. A preset that
# is not listed has the network of "default".
DEFAULT_NETWORKS: dict[tuple[str, str], dict[str, str]] = {
    ("pong", "ppo"): PONG_NETWORKS | dict(standard="nature"),
    ("pong", "vpg"): PONG_NETWORKS,
    ("pong", "trpo"): PONG_NETWORKS,
    ("pong", "reinforce"): PONG_NETWORKS,
    ("pong", "eppo"): dict(default="pong-tiny"),
    ("atari", "ppo"): dict(default="nature"),
    ("atari", "vpg"): dict(default="nature"),
    ("atari", "trpo"): dict(default="nature"),
    ("atari", "reinforce"): dict(default="nature"),
    ("atari", "eppo"): dict(default="nature"),
    ("vector", "ppo"): dict(default="mlp"),
    ("vector", "vpg"): dict(default="mlp"),
    ("vector", "trpo"): dict(default="mlp"),
    ("vector", "reinforce"): dict(default="mlp"),
    ("vector", "eppo"): dict(default="mlp-tiny"),
}
# The networks that were designed for Pong can read only its small screens.
NETWORK_FOR_OTHER_SCREENS = "cnn"
NETWORK_FOR_FLAT_SCREENS = "mlp"

# Every recipe for Pong has these. They are lowered where they would take too long.
SCORING_OF_PONG: Values = dict(eval_on="engine", eval_games=100)
# These hold whichever row is used, because the family cannot work without them.
NETWORK_NEEDS: dict[str, Values] = {"course": dict(actions="two", frame_stack=2)}
# Muon's long steps need --centring on any screens but these, and their differences.
SCREENS_WITH_A_BLACK_BACKGROUND = ("pong", "course", "karpathy")
# PPO's quick row is just long enough for the network "cnn". Yours may learn more slowly, and with
# no LayerNorm it may lurch. So in that row it gets more steps, smaller ones, and every sample.
OWN_NETWORK_IN_QUICK_PPO: Values = dict(
    steps=2_500_000,
    minibatch_size=1024,
    lr=3e-3,
    frame_stack=2,
    gae_lambda=0.9,
    value_weight=2.0,
    weight_decay=0.05,
    sample_share=1.0,
)

# fmt: off

# What all the rows of one algorithm share.
PPO: Values = dict(surrogate="clip")
VPG: Values = dict(surrogate="logprob")
REINFORCE: Values = dict(surrogate="logprob", critic="none", credit="future", normaliser="per-step")
# Fitting a critic that shares the policy's layers would move the policy out of its trust region.
TRPO: Values = dict(surrogate="ratio", critic="separate")
# An episode is judged by its plain score, and the steps shrink as the search narrows.
EPPO: Values = dict(
    surrogate="clip", critic="none", credit="future", rewards="raw", fresh_rollouts=True,
    cut_at_points=False, lr_schedule="constant", max_grad_norm=0.0,
)

# What all the rows of one game and network family share. Pong has sticky actions by default,
# because without them one memorised rally wins, and little else is learned.
CORRELATION: Values = dict(
    sticky=0.25, actions="all", frame_stack=3,
    optimiser="muon", critic_lr=4e-3, gae_lambda=0.85, value_weight=4.0,
)
CNN: Values = dict(
    sticky=0.25, actions="all", frame_stack=3,
    optimiser="muon", critic_lr=4e-3, gae_lambda=0.9, value_weight=4.0, weight_decay=0.02,
)
# A longer wait before each game spreads the envs over a rally, so a short rollout sees all of it.
QUICK_CNN: Values = CNN | dict(
    sticky=0.0, actions="three", frame_stack=2, noop_max=120, value_weight=2.0,
    weight_decay=0.0,
)
# Scores agree between seeds only after the jump from losing to winning, so these hasten that jump.
STUDY: Values = dict(actions="three", noop_max=120, gae_lambda=0.9, weight_decay=0.05)
# The course's notebooks take 500 rollouts. They set a discount of 0.99, but never pass it on.
COURSE: Values = dict(
    steps=1_280_000, num_envs=8, rollout_steps=320, minibatch_size=0,
    lr=1e-4, entropy=0.01, discount=0.995, surrogate="course-ratio",
    sticky=0.0, actions="two", frame_stack=2, course_timing=True,
    fresh_rollouts=True, cut_at_points=False, gae_lambda=0.95,
    lr_schedule="constant", max_grad_norm=0.0,
    clip=0.1, clip_schedule="exponential", entropy_schedule="exponential",
)
# These are the values of the PPO paper (arXiv 1707.06347).
ATARI: Values = dict(
    steps=10_000_000, num_envs=8, rollout_steps=128, minibatch_size=256,
    lr=2.5e-4, entropy=0.01, discount=0.99,
    actions="all", frame_stack=4, rewards="sign", threads=0,
    critic_lr=2.5e-4, gae_lambda=0.95, clip=0.1, entropy_schedule="constant",
)
# Rewards and observations are scaled, which lets one set of values suit many environments.
VECTOR: Values = dict(
    critic="separate", rewards="scaled", cut_at_points=False,
    critic_lr=2e-3, critic_epochs=10, gae_lambda=0.95, eval_games=20,
)

RECIPES: dict[tuple[str, str, str, str], Values] = {
    # Pong with the correlation network. Compiled code plays many envs at once.
    # Weight decay keeps the weights small, so that late steps still change the policy.
    # A low discount soon finds the shots that win, and a high one then learns not to risk a miss.
    # From a higher start, more seeds settle for a slow shot, which costs them over a point.
    ("pong", "correlation", "ppo", "default"): CORRELATION | PPO | dict(
        steps=9_000_000, num_envs=512, rollout_steps=32, minibatch_size=4096, epochs=1,
        lr=7e-3, entropy=0.035, discount=0.97, final_discount=0.999,
        gae_lambda=0.92, weight_decay=0.06, noop_max=120, sample_share=0.5,
    ),
    # One rally is enough to win, so this looks less far ahead, and explores more to find it.
    ("pong", "correlation", "ppo", "quick"): CORRELATION | PPO | dict(
        steps=620_000, num_envs=128, rollout_steps=32, minibatch_size=2048, epochs=1,
        lr=0.012, entropy=0.065, discount=0.975, gae_lambda=0.9, weight_decay=0.03,
        sticky=0.0, actions="three", noop_max=120, value_weight=2.0, sample_share=0.5,
    ),
    ("pong", "correlation", "ppo", "best"): CORRELATION | PPO | dict(
        steps=40_000_000, num_envs=512, rollout_steps=32, minibatch_size=4096, epochs=1,
        lr=6e-3, entropy=0.03, discount=0.97, final_discount=0.9995,
        gae_lambda=0.94, weight_decay=0.05, noop_max=120,
    ),
    # Objectives differ only once the policy has moved, so a study uses each rollout again.
    ("pong", "correlation", "ppo", "study"): CORRELATION | STUDY | PPO | dict(
        steps=1_500_000, num_envs=256, rollout_steps=32, minibatch_size=2048, epochs=2,
        lr=1e-2, entropy=0.02, discount=0.985,
    ),
    # VPG takes one step for each rollout, so its rollouts are smaller.
    ("pong", "correlation", "vpg", "default"): CORRELATION | VPG | dict(
        steps=14_000_000, num_envs=512, rollout_steps=16, minibatch_size=8192, epochs=1,
        lr=5e-3, entropy=0.015, discount=0.99,
    ),
    ("pong", "correlation", "vpg", "quick"): CORRELATION | VPG | dict(
        steps=14_000_000, num_envs=512, rollout_steps=16, minibatch_size=8192, epochs=1,
        lr=5e-3, entropy=0.06, discount=0.97, sticky=0.0, actions="three",
    ),
    ("pong", "correlation", "vpg", "best"): CORRELATION | VPG | dict(
        steps=14_000_000, num_envs=512, rollout_steps=16, minibatch_size=8192, epochs=1,
        lr=5e-3, entropy=0.015, discount=0.993,
    ),
    ("pong", "correlation", "vpg", "study"): CORRELATION | STUDY | VPG | dict(
        steps=3_000_000, num_envs=128, rollout_steps=32, minibatch_size=4096, epochs=1,
        lr=1e-2, entropy=0.02, discount=0.985,
    ),
    ("pong", "correlation", "trpo", "default"): CORRELATION | TRPO | dict(
        steps=4_000_000, num_envs=512, rollout_steps=16, minibatch_size=4096, epochs=1,
        lr=5e-3, entropy=0.03, discount=0.985, max_kl=0.02, cg_iterations=6, critic_epochs=1,
    ),
    ("pong", "correlation", "trpo", "quick"): CORRELATION | TRPO | dict(
        steps=4_000_000, num_envs=512, rollout_steps=16, minibatch_size=4096, epochs=1,
        lr=5e-3, entropy=0.03, discount=0.985, max_kl=0.02, cg_iterations=6, critic_epochs=1,
        sticky=0.0, actions="three",
    ),
    ("pong", "correlation", "trpo", "study"): CORRELATION | STUDY | TRPO | dict(
        steps=3_000_000, num_envs=256, rollout_steps=32, minibatch_size=4096, epochs=1,
        lr=5e-3, entropy=0.03, discount=0.985, max_kl=0.02, cg_iterations=6, critic_epochs=1,
    ),
    # REINFORCE has no critic to estimate what a rollout cuts off, so its rollouts are long.
    ("pong", "correlation", "reinforce", "default"): CORRELATION | REINFORCE | dict(
        steps=14_000_000, num_envs=64, rollout_steps=128, minibatch_size=2048, epochs=1,
        lr=5e-3, entropy=0.03, discount=0.97,
    ),
    ("pong", "correlation", "reinforce", "quick"): CORRELATION | REINFORCE | dict(
        steps=14_000_000, num_envs=64, rollout_steps=128, minibatch_size=2048, epochs=1,
        lr=5e-3, entropy=0.03, discount=0.97, sticky=0.0, actions="three",
    ),
    ("pong", "correlation", "reinforce", "study"): CORRELATION | STUDY | REINFORCE | dict(
        steps=3_000_000, num_envs=32, rollout_steps=128, minibatch_size=2048, epochs=1,
        lr=5e-3, entropy=0.03, discount=0.97,
    ),

    # Pong with any ordinary convolutional network. A rollout must be long enough to hold a shot and
    # the point that it wins, since such a critic is slow to predict one that it has not seen.
    # Much entropy keeps a run from settling for a risky shot, and must be gone well before the
    # learning rate is, or the policy ends still hesitant.
    ("pong", "cnn", "ppo", "default"): CNN | PPO | dict(
        steps=17_000_000, num_envs=1024, rollout_steps=32, minibatch_size=8192, epochs=1,
        lr=5.5e-3, entropy=0.05, discount=0.975, final_discount=0.9993,
        entropy_schedule="quadratic", gae_lambda=0.88, weight_decay=0.08, noop_max=120,
        smoothing=1.0, sample_share=0.25,
    ),
    ("pong", "cnn", "ppo", "quick"): QUICK_CNN | PPO | dict(
        steps=2_000_000, num_envs=256, rollout_steps=32, minibatch_size=2048, epochs=1,
        lr=5e-3, entropy=0.05, discount=0.98,
        frame_stack=3, gae_lambda=0.8, value_weight=10.0, weight_decay=0.04, sample_share=0.25,
    ),
    # Seeds agree once all have settled on a winning shot. With three actions, that shot is riskier.
    ("pong", "cnn", "ppo", "study"): CNN | PPO | dict(
        steps=6_000_000, num_envs=512, rollout_steps=32, minibatch_size=8192, epochs=2,
        lr=5e-3, entropy=0.04, discount=0.97, final_discount=0.998,
        entropy_schedule="quadratic", gae_lambda=0.88, weight_decay=0.08, noop_max=120,
        smoothing=1.0, sample_share=0.2,
    ),
    ("pong", "cnn", "vpg", "default"): CNN | VPG | dict(
        steps=18_000_000, num_envs=128, rollout_steps=32, minibatch_size=4096, epochs=1,
        lr=3e-3, entropy=0.018, discount=0.99, final_discount=0.998,
        value_weight=10.0, weight_decay=0.06, noop_max=120,
    ),
    ("pong", "cnn", "vpg", "quick"): QUICK_CNN | VPG | dict(
        steps=4_000_000, num_envs=128, rollout_steps=32, minibatch_size=4096, epochs=1,
        lr=4e-3, entropy=0.03, discount=0.98,
    ),
    # The other algorithms' study rows are their default ones, cut to the length of PPO's.
    ("pong", "cnn", "vpg", "study"): CNN | VPG | dict(
        steps=6_000_000, num_envs=128, rollout_steps=32, minibatch_size=4096, epochs=1,
        lr=3e-3, entropy=0.018, discount=0.99, final_discount=0.998,
        value_weight=10.0, weight_decay=0.06, noop_max=120,
    ),
    ("pong", "cnn", "trpo", "default"): CNN | TRPO | dict(
        steps=10_000_000, num_envs=256, rollout_steps=32, minibatch_size=2048, epochs=1,
        lr=3e-3, entropy=0.03, discount=0.988, final_discount=0.997,
        max_kl=0.02, cg_iterations=6, critic_epochs=1, weight_decay=0.06, noop_max=120,
    ),
    ("pong", "cnn", "trpo", "quick"): QUICK_CNN | TRPO | dict(
        steps=2_500_000, num_envs=128, rollout_steps=32, minibatch_size=1024, epochs=1,
        lr=4e-3, entropy=0.03, discount=0.98, max_kl=0.02, cg_iterations=6, critic_epochs=1,
    ),
    ("pong", "cnn", "trpo", "study"): CNN | TRPO | dict(
        steps=6_000_000, num_envs=256, rollout_steps=32, minibatch_size=2048, epochs=1,
        lr=3e-3, entropy=0.03, discount=0.988, final_discount=0.997,
        max_kl=0.02, cg_iterations=6, critic_epochs=1, weight_decay=0.06, noop_max=120,
    ),
    ("pong", "cnn", "reinforce", "default"): CNN | REINFORCE | dict(
        steps=26_000_000, num_envs=64, rollout_steps=128, minibatch_size=2048, epochs=1,
        lr=3e-3, entropy=0.03, discount=0.97, final_discount=0.985,
        weight_decay=0.06, noop_max=120,
    ),
    ("pong", "cnn", "reinforce", "quick"): QUICK_CNN | REINFORCE | dict(
        steps=5_000_000, num_envs=64, rollout_steps=64, minibatch_size=2048, epochs=1,
        lr=4e-3, entropy=0.03, discount=0.97,
    ),
    ("pong", "cnn", "reinforce", "study"): CNN | REINFORCE | dict(
        steps=6_000_000, num_envs=64, rollout_steps=128, minibatch_size=2048, epochs=1,
        lr=3e-3, entropy=0.03, discount=0.97, final_discount=0.985,
        weight_decay=0.06, noop_max=120,
    ),

    # These are the values of CleanRL's ppo_atari.py.
    ("pong", "cnn", "ppo", "standard"): PPO | dict(
        steps=10_000_000, num_envs=8, rollout_steps=128, minibatch_size=256, epochs=4,
        lr=2.5e-4, entropy=0.01, discount=0.99,
        screens="standard", sticky=0.0, actions="all", frame_stack=4,
        cut_at_points=False, gae_lambda=0.95, clip=0.1, entropy_schedule="constant",
    ),

    # A wide search learns to return the ball, and only a narrow one keeps hold of a winning shot.
    ("pong", "pong-tiny", "eppo", "default"): EPPO | dict(
        steps=10_000_000, num_envs=64, rollout_steps=500, minibatch_size=0, epochs=4,
        lr=0.012, entropy=0.0, discount=1.0,
        sticky=0.0, gae_lambda=0.95, search_narrowing=0.02,
    ),

    # The course has only PPO and REINFORCE. VPG also needs a --critic.
    ("pong", "course", "ppo", "course"): COURSE | dict(surrogate="course-clip", epochs=4),
    ("pong", "course", "reinforce", "course"): COURSE,
    ("pong", "course", "vpg", "course"): COURSE,
    ("pong", "course", "trpo", "course"): COURSE,

    # The other Atari games. Episodic PPO also needs a small --network of your own.
    ("atari", "cnn", "ppo", "default"): ATARI | PPO | dict(epochs=4),
    ("atari", "cnn", "vpg", "default"): ATARI | VPG,
    ("atari", "cnn", "trpo", "default"): ATARI | TRPO,
    ("atari", "cnn", "reinforce", "default"): ATARI | REINFORCE,
    ("atari", "cnn", "eppo", "default"): ATARI | EPPO | dict(epochs=4, discount=1.0),

    # Environments whose observations are vectors, such as CartPole-v1.
    ("vector", "mlp", "ppo", "default"): VECTOR | PPO | dict(
        steps=150_000, num_envs=16, rollout_steps=128, minibatch_size=256, epochs=10,
        lr=1e-3, entropy=0.0, discount=0.98,
    ),
    ("vector", "mlp", "vpg", "default"): VECTOR | VPG | dict(
        steps=300_000, num_envs=16, rollout_steps=64, minibatch_size=256, epochs=1,
        lr=5e-3, entropy=0.0, discount=0.98, critic_epochs=4,
    ),
    ("vector", "mlp", "trpo", "default"): VECTOR | TRPO | dict(
        steps=200_000, num_envs=16, rollout_steps=128, minibatch_size=256, epochs=1,
        lr=1e-3, entropy=0.0, discount=0.98, max_kl=0.01,
    ),
    # The other envs are a closer baseline if they all start alike, and keep in step.
    ("vector", "mlp", "reinforce", "default"): VECTOR | REINFORCE | dict(
        steps=1_000_000, num_envs=6, rollout_steps=200, minibatch_size=256, epochs=1,
        lr=4e-3, entropy=0.0, discount=0.99, same_starts=True,
    ),
    ("vector", "mlp", "eppo", "default"): VECTOR | EPPO | dict(
        steps=1_000_000, num_envs=16, rollout_steps=1000, minibatch_size=0, epochs=2,
        lr=0.1, entropy=0.0, discount=1.0,
        same_starts=True, search_std=0.4, search_narrowing=0.2,
    ),
}

# A named surrogate is a form that was found in solutions to the course. Its name stands for a
# value of each of these settings, as if you had typed them beside it.
SURROGATE_SETTINGS = ("objective", "credit", "normaliser", "regulariser", "reduction", "critic")
NAMED_SURROGATES = {
    "course-logprob":        ("logprob", "from-start", "per-step", "cross-entropy", "mean", "none"),
    "course-ratio":          ("ratio", "from-start", "per-step", "cross-entropy", "mean", "none"),
    "course-clip":           ("clip", "from-start", "per-step", "cross-entropy", "mean", "none"),
    "logprob-sum":           ("logprob", "future", "global-z", "none", "sum", "none"),
    "clip-sum":              ("clip", "future", "global-z", "none", "sum", "none"),
    "logprob-taken-entropy": ("logprob", "from-start", "per-step", "taken-entropy", "mean", "none"),
    "clip-ratio-first":      ("ratio-first", "future", "global-mean", "none", "mean", "none"),
}
# fmt: on

# Asking for any named surrogate also brings the course's coefficients.
WITH_A_NAMED_SURROGATE: Values = dict(discount=0.995, clip=0.1, entropy=0.01, sample_share=1.0)
# On Pong it also brings rollouts that are long enough to do without a critic, unless the run has
# fresh rollouts, as --preset course does.
WITH_A_NAMED_SURROGATE_ON_PONG: Values = dict(num_envs=64, rollout_steps=128, minibatch_size=2048)
