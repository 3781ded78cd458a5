"""A setting that is given either changes the run or is refused."""

import pytest

import pong_pg
from pong_pg import Config, InputError
from pong_pg.settings.declared import FIELDS, GAME_FIELDS, EngineOptions, Outputs, TorchOptions
from pong_pg.settings.values import fields_of, flag
from pong_pg.support.errors import Diverged
from pong_pg.training.trainer import open_trainer
from tests.helpers import ALGORITHMS, ROOT, flatten, write

# A minibatch is smaller than a rollout, and the steps are long, so that every limit is reached.
SMALL = {"env": "Pendulum-v1", "network": "mlp-tiny", "num_envs": 4, "rollout_steps": 8}
SMALL |= {"steps": 96, "compiled": False}
BOLD = {"epochs": 2, "minibatch_size": 16, "lr": 0.02, "critic_epochs": 1, "entropy": 0.01}
# These choose the whole run, or say where it runs and what it writes.
NOT_LEARNED_FROM = {"algo", "env", "network", "out", "init"}
NOT_LEARNED_FROM |= fields_of(EngineOptions, TorchOptions, Outputs).keys()
OTHER_VALUES = {
    "surrogate": ["spo"],
    "objective": ["spo"],
    "credit": ["total"],
    "steps": [64],
    "rollout_steps": [7],
    "minibatch_size": [3],
    "discount": [0.5],
    "final_discount": [0.999],
    "clip": [1e-3],
    "kl_target": [9],
    "stop_kl": [1e-9],
    "max_grad_norm": [1e-3],
    "line_search_steps": [1],
    "cg_iterations": [1],
    "rewards": ["raw", "scaled"],
    "normaliser": ["none"],
    "regulariser": ["taken-entropy"],
    "clip_schedule": ["linear"],
}
STARTS = [{"algo": algo} for algo in ALGORITHMS if algo != "eppo"] + [
    {"algo": "eppo", "lr": "1e-4", "epochs": "8"},  # its ratios would all leap past the clip
    {"algo": f"{ROOT}/examples/algorithm.py:AWR"},
    {"critic": "shared", "optimiser": "muon", "surrogate": "kl-penalty"},
    {"algo": "trpo", "critic": "shared"},
    {"algo": "reinforce", "credit": "rloo", "rewards": "raw"},
    {"surrogate": "clip-sum"},
    {"epochs": "1", "minibatch_size": "0"},
    {f"{name}_schedule": "exponential" for name in ("lr", "clip", "entropy")}
    | {"critic": "shared"},
]


def another_value(name, now):
    declared = FIELDS[name]
    if name in OTHER_VALUES or declared.metadata["choices"]:
        choices = OTHER_VALUES.get(name) or declared.metadata["choices"]
        return next((choice for choice in choices if choice != now), "future")
    if declared.type is bool:
        return not now
    if declared.type is str:
        return "nothing=1"
    return now + 1 if declared.type is int else 0.6 * now or 0.5


def weights(config):
    with open_trainer(config) as trainer:
        while not trainer.budget.spent:
            trainer.step()
        return flatten(trainer.policy.parameters())


def accepted(start, more):
    """The start, with those of the other settings that it reads."""
    for name, value in more.items():
        try:
            Config(**{name: value} | start)
        except InputError:
            continue
        start = {name: value} | start
    return start


@pytest.mark.parametrize("start", STARTS, ids=lambda start: " ".join(start.values())[-30:])
def test_every_setting_changes_the_weights_or_is_refused(start):
    start = accepted(
        SMALL | start, BOLD | {"clip": 0.01, "kl_target": 1e-6, "max_kl": 10, "cg_damping": 1e-3}
    )
    config = Config(**start)
    usual = weights(config)
    ignored, unread = [], {}
    for name in sorted(FIELDS.keys() - NOT_LEARNED_FROM):
        value = another_value(name, getattr(config, name))
        try:
            changed = weights(Config(**start | {name: value}))
        except Diverged:  # which the usual run did not
            continue
        except InputError as error:
            if str(error).startswith(f"{flag(name)} is for"):
                unread[name] = value
            continue
        is_off = value == FIELDS[name].metadata["off"]
        if changed.equal(usual) and not is_off:
            ignored.append(name)
    # At ratio 1, another objective is called, and has the same gradient. Both are true to the name.
    assert ignored == (["objective", "surrogate"] if start.get("epochs") == "1" else [])

    # And nothing is refused that would have made a difference.
    of_learning = FIELDS.keys() - GAME_FIELDS.keys() - {"cut_at_points", "negate", "stop_at_points"}
    forced = {
        name: unread[name] for name in unread.keys() & of_learning if FIELDS[name].type is not str
    }
    assert len(forced) > 5
    assert weights(Config.restored(config.as_dict() | forced, given=())).equal(usual)


def test_a_refusal_names_what_would_read_the_setting():
    with pytest.raises(InputError, match="--weight-decay is for --optimiser muon, so this run"):
        Config(env="CartPole-v1", weight_decay=0.1)
    with pytest.raises(InputError, match="--lr is for"):
        Config(algo="trpo", lr=Config(algo="trpo").lr)


@pytest.mark.parametrize(
    ("env", "is_read"), [("Pong", False), ("Breakout-v4", False), ("ALE/Breakout-v5", True)]
)
def test_frames_are_pooled_only_in_other_games_with_a_fixed_skip(env, is_read):
    assert ("max_pool" in accepted({"env": env}, {"max_pool": True})) == is_read


@pytest.mark.parametrize(
    ("start", "acts"),
    [
        ({}, False),
        ({"minibatch_size": 32}, False),
        ({"minibatch_size": 31}, True),
        ({"epochs": 2}, True),
        ({"algo": "eppo", "minibatch_size": 4}, False),  # it has one sample for each env
        ({"algo": "eppo", "minibatch_size": 3}, True),
    ],
    ids=str,
)
def test_a_limit_on_the_ratio_needs_a_second_step(start, acts):
    start = SMALL | {"epochs": 1, "minibatch_size": 0} | start
    for surrogate, limits in {
        "dual-clip": {"clip": 0.1, "clip_schedule": "linear", "surrogate_options": "c=2"},
        "kl-penalty": {"kl_weight": 2, "kl_target": 0.1, "stop_kl": 0.1},
    }.items():
        for name, value in limits.items():
            assert (name in accepted(start | {"surrogate": surrogate}, {name: value})) == acts


def test_a_value_that_says_a_part_is_absent_is_accepted():
    assert Config(algo="vpg", env="CartPole-v1", epochs=1, sticky=0, weight_decay=0).epochs == 1


@pytest.mark.parametrize(
    ("parameters", "reads"),
    [
        ("ratio, advantage", []),
        ("ratio, advantage, epsilon", ["clip"]),
        ("ratio, advantage, **rest", ["clip", "kl_weight"]),
    ],
)
def test_a_users_surrogate_reads_what_it_asks_for(parameters, reads):
    write("mine.py", f"def f({parameters}): ...")
    start = {"surrogate": "mine.py:f"}
    assert accepted(start, {"clip": 0.3, "kl_weight": 2}).keys() == {"surrogate", *reads}


def test_an_option_cannot_hide_a_given_setting():
    with pytest.raises(InputError, match="--clip is for"):
        Config(surrogate_options="epsilon=0.1", clip=0.3)


@pytest.mark.parametrize(
    ("more", "reads"),
    [
        ("", []),
        ("gamma=0.9, eps=1e-8", ["discount"]),
        ("epsilon=0.1, beta=0.01", ["clip", "entropy"]),
    ],
)
def test_a_function_in_the_courses_signature_reads_only_what_it_takes(more, reads):
    write("mine.py", f"def f(policy, old_probs, states, actions, rewards, {more}): ...")
    tried = {"clip": 0.3, "entropy": 0.5, "discount": 0.9, "credit": "future", "reduction": "sum"}
    tried |= {"regulariser": "entropy", "rewards": "sign", "normaliser": "per-step"}
    tried |= {"sample_share": 0.5}
    assert accepted({"surrogate": "mine.py:f"}, tried).keys() == {"surrogate", *reads}


def test_a_users_algorithm_reads_what_its_code_names():
    def weighted(self, error):
        return self.optimisation.value_weight * error

    class Replaced(pong_pg.PPO):
        def loss(self, new, values, samples):
            return {"loss": weighted(self, values.square().mean())}

    class Extended(pong_pg.PPO):
        def loss(self, new, values, samples):
            return super().loss(new, values, samples)

    tried = {"entropy": 0.5, "clip": 0.3, "value_weight": 2, "lr": 0.1, "max_kl": 0.1}
    assert accepted({"algo": Replaced}, tried).keys() == {"algo", "value_weight", "lr"}
    assert accepted({"algo": Extended}, tried).keys() == {"algo", *tried} - {"max_kl"}
