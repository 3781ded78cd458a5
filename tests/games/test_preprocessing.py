"""Each choice of --screens, against the formulas that people write, on frames from ALE."""

import contextlib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from PIL import Image

import pong_pg
from pong_pg.classroom.entrants import find_entrants
from pong_pg.games.consoles import frames_of_play
from pong_pg.games.pong import Pong
from pong_pg.playing import pipeline_picture
from pong_pg.playing.pipeline_picture import pipeline_tiles
from pong_pg.training.trainer import open_trainer
from tests.helpers import flags, read_video, write

SOURCE = """
import numpy as np
from pathlib import Path

Path("has run").touch()

def mask(frame):
    field = frame[34:194:4, ::2, 0]
    field[field == 109] = 144
    return field != 144
"""
DIVIDING = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(53 * 40, 16)

    def forward(self, x):
        self.brightest = x.max() / 255
        return self.layer(x.flatten(1) / 255)
"""
SMALL = dict(num_envs=2, rollout_steps=8, steps=16, compiled=False, workers=1)
SMALL |= dict(evaluate=False, video=False, curve=False)
FRAMES = frames_of_play(Pong(), 200)


def function(body):
    write("f.py", f"import cv2, numpy as np, torch\nseen = []\ndef f(frame):\n    {body}\n")
    return "f.py:f"


def courses(frame):
    return (frame[34:-16:2, ::2] - np.array([144, 72, 17])).mean(-1) / 255


def karpathys(frame):
    return np.isin(frame[35:195:2, ::2, 0], (144, 109, 0), invert=True).ravel()


def masks(frame):
    return np.isin(frame[34:194:4, ::2, 0], (144, 109), invert=True)


@pytest.fixture
def own():
    write("own.py", SOURCE)
    return "own.py:mask"


@pytest.mark.parametrize("engine", ["fast", "ale"])
@pytest.mark.parametrize("difference", [False, True])
@pytest.mark.parametrize(
    ("screens", "formula"), [("course", courses), ("karpathy", karpathys), ("own.py:mask", masks)]
)
def test_envs_and_players_observe_the_formula(own, screens, formula, difference, engine):
    rules = dict(screens=screens, actions="all", noop_max=0, frame_difference=difference)
    envs, viewer = pong_pg.make_vec(1, engine=engine, **rules), Pong(**rules).make_viewer()
    ale = gymnasium.make("ale_py:PongNoFrameskip-v4", frameskip=4).unwrapped
    ale.reset()
    ale.ale.act(0)
    frame, seen = ale.ale.getScreenRGB(), envs.reset(seed=0)[0]
    older = formula(frame).astype(float)
    for action in np.random.default_rng(0).integers(6, size=30):
        newer, untouched = formula(frame).astype(float), frame.copy()
        expected = np.stack([newer - older] if difference else [older, newer])
        expected = expected.ravel() if newer.ndim == 1 else expected
        viewer.see(frame)
        assert seen in envs.observation_space
        np.testing.assert_allclose(seen[0], expected, atol=1e-6)
        assert np.array_equal(viewer.observation, seen[0])
        assert np.array_equal(frame, untouched)
        older, frame, seen = newer, ale.step(action)[0], envs.step(np.array([action]))[0]


@pytest.mark.parametrize("rules", [{}, {"screens": "standard"}, {"env": "Breakout-v4"}])
def test_a_difference_of_bytes_is_signed_and_scaled(rules):
    stacked = pong_pg.make_vec(1, frame_stack=2, **rules)
    subtracted = pong_pg.make_vec(1, frame_difference=True, **rules)
    stacked.reset(seed=0)
    assert not subtracted.reset(seed=0)[0].any()
    for _ in range(3):
        (older, newer), (change,) = (e.step(np.array([2]))[0][0] for e in (stacked, subtracted))
    np.testing.assert_allclose(change, (newer / 255 - older / 255), atol=1e-6)
    assert change.min() < 0 < change.max()


def test_more_processes_and_a_restored_state_change_nothing(own, monkeypatch):
    monkeypatch.setattr("pong_pg.games.envs.MAX_GAME_FRAMES", 90)  # so that some games restart
    one, two = (pong_pg.make_vec(20, screens=own, sticky=0.25, workers=w) for w in (1, 2))
    with contextlib.closing(two):
        one.reset(seed=0)
        two.load_state_dict(one.state_dict())
        for actions in np.random.default_rng(0).integers(3, size=(30, 20)):
            assert np.array_equal(one.step(actions)[0], two.step(actions)[0])


@pytest.mark.parametrize(
    ("body", "shape", "dtype", "highest"),
    [
        ("return frame[34:194:2, ::2, 0]", (2, 80, 80), "u1", 236),
        ("return frame[34:194:2, ::2]", (6, 80, 80), "u1", 236),
        ("return frame[None, 34:194:2, ::2, :1] / 2", (2, 80, 80), "f4", 118),
        ("return torch.from_numpy(frame).permute(2, 0, 1) / 236", (6, 210, 160), "f4", 1),
        ("return (frame[34:194, :, 0] > 200).astype(np.uint8)", (2, 160, 160), "f4", 1),
        ("return frame[34:194:2, ::2, 0].reshape(-1, 1)", (12800,), "f4", 236),
        ("return [int(frame[34:194, 140, 1].argmax()), 300]", (4,), "f4", 300),
    ],
)
def test_any_fixed_shape_keeps_its_values(body, shape, dtype, highest):
    game = Pong(screens=function(body))
    screen = game.pipeline(FRAMES[90])
    assert (game.observation_shape, screen.dtype, screen.max()) == (shape, dtype, highest)
    (observation,) = game.stacking.observations(np.stack([screen, screen])[None])
    glimpse = game.glimpse(observation)
    assert glimpse.shape == (2,) if shape == (4,) else glimpse.dtype == np.uint8
    assert np.array_equal(pipeline_tiles(game)[0][-1][1], game.pipeline(FRAMES[88]))


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("return frame[300]", r"IndexError.*f\.py, line 4"),
        ("frame[34:194]", "returned NoneType"),
        ("return np.argwhere(frame[34:194, :, 1] > 100)", "for one frame, and"),
        ("return np.stack([frame, frame])", "one to three axes"),
        ("return np.where(frame > 200, np.nan, 0)", "NaN"),
        ("seen.append(frame / 1); return seen[-1] - seen[-2:][0]", "--frame-difference"),
        ("return frame[34:194, :, 0] > 250", "nothing could be learned"),
        ("return frame[34:194:16, ::4, 0]", "20x20 pixels or more"),
    ],
)
def test_a_function_that_cannot_work_is_refused_before_any_work(body, said):
    with pytest.raises(pong_pg.InputError, match=said):
        pong_pg.Config(screens=function(body))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"screens": "karpaty"}, "Did you mean 'karpathy'"),
        ({"screens": "karpathy", "network": "cnn"}, "cannot read --screens karpathy"),
        ({"frame_difference": True, "network": "correlation"}, "cannot read --frame-difference"),
        ({"frame_difference": True, "frame_stack": 3}, "--frame-stack is for"),
        ({"frame_difference": True, "env": "CartPole-v1"}, "is for Atari"),
        ({"screens": "course", "self_play": True}, "--self-play"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(settings, said):
    with pytest.raises(pong_pg.InputError, match=said):
        pong_pg.Config(**settings)


def test_a_failure_on_a_later_frame_stops_the_envs_with_its_cause():
    envs = pong_pg.make_vec(
        1, screens=function("return frame * (np.nan if frame[5, 40, 0] == 213 else 1.0)")
    )
    envs.reset(seed=0)
    with pytest.raises(pong_pg.RunError, match="f returned NaN"):
        for _ in range(500):  # until the opponent's score has a digit there
            envs.step(np.array([0]))


def test_the_default_network_is_one_that_can_read_the_screens(own):
    asked = [{"screens": own}, {"frame_difference": True}, {"screens": "karpathy"}]
    asked.append({"screens": function("return frame[::2, ::2, 0].ravel()")})
    assert [pong_pg.Config(**one).network for one in asked] == ["cnn", "cnn", "mlp", "mlp"]


@pytest.mark.parametrize("given", [{}, {"num_envs": 512}, {"rollout_steps": 64}])
def test_a_rollout_that_nobody_chose_shrinks_to_hold_large_screens(given):
    config = pong_pg.Config(screens=function("return frame / 255"), minibatch_size=64, **given)
    assert given.items() <= config.as_dict().items()
    assert 2**30 < config.num_envs * config.rollout_steps * config.game.observation_bytes <= 2**31


@pytest.mark.parametrize(
    "body", ["return frame[::4, ::4, 0] / 236", "return frame[::4, ::4, 0] / 1"]
)
def test_a_network_that_divides_by_255_gets_floats_of_the_size_of_bytes(body):
    write("net.py", DIVIDING)
    screens = function(body)
    run = pong_pg.train(SMALL | {"screens": screens, "network": "net.py:Net", "frame_stack": 1})
    agent = pong_pg.load(run.out, network="net.py:Net", screens=screens)
    agent.act(FRAMES[90])
    module, observed = agent.module(), torch.from_numpy(agent.decision.observation[None])
    module(observed, torch.zeros(1, 4, dtype=torch.long))
    assert 0.9 < module.trunk.module.brightest <= 1


def test_a_policy_runs_only_the_function_that_is_named_and_only_if_it_is_the_same(own, cli):
    said = cli("train", "--screens", own, "--frame-difference", "--out=run", *flags(SMALL)).out
    assert "--screens" in said.partition("Watch it")[2]
    assert torch.load("run/policy.pt")["task"]["screens"] == own  # without its folder
    Path("has run").unlink()
    write("own.py", SOURCE.replace("field != 144", "field == 144"))
    with pytest.raises(pong_pg.InputError, match=r"The run kept a copy: --screens .*own\.py:mask"):
        pong_pg.load("run")
    assert cli("train", "--init=run", *flags(SMALL)).status == 2
    assert "add --allow-code" in find_entrants([Path("run"), Path("shipped")], False)[1]["run"]
    assert not Path("has run").exists()
    with pytest.raises(pong_pg.InputError, match="gives other screens"):
        pong_pg.load("run", screens=own)
    with pytest.raises(pong_pg.InputError, match="observations of shape"):
        pong_pg.load("run", screens=courses)
    with pytest.raises(pong_pg.InputError, match="Leave out --screens"):
        pong_pg.load(screens=own)

    agent = pong_pg.load("run", screens=masks)
    for frame in FRAMES[80:85:4]:
        agent.act(frame)
    change = masks(FRAMES[84]).astype("f4") - masks(FRAMES[80])
    assert np.array_equal(agent.decision.observation, change[None])
    assert pong_pg.resume("run", steps=32).steps == 32  # from the run's copy
    assert pong_pg.train(SMALL | {"init": "run", "screens": masks}).steps == 16


@pytest.mark.parametrize("screens", ["course", "karpathy"])
def test_a_resumed_run_goes_on_exactly(screens):
    settings = SMALL | {"screens": screens, "lr_schedule": "constant", "preset": "quick"}
    whole = pong_pg.train(settings | {"steps": 32, "out": "whole"})
    with pytest.raises(ZeroDivisionError):
        pong_pg.train(settings | {"steps": 32, "out": "parts"}, on_update=lambda *_: 1 / 0)
    parts = pong_pg.resume("parts")
    torch.testing.assert_close(
        *(torch.load(r.out / "policy.pt")["weights"] for r in (whole, parts))
    )


def test_a_rollouts_memory_is_used_again_only_when_nobody_holds_it():
    with open_trainer(pong_pg.Config(**SMALL, screens="course")) as trainer:
        held = trainer.collector.collect().inputs[-1]
        before = held.clone()
        places = [trainer.collector.collect().inputs.data_ptr() for _ in range(3)]
        assert torch.equal(held, before)
        assert len(set(places)) == len(trainer.collector._spare_memory) == 1


def test_the_picture_shows_each_line_and_ends_with_what_the_network_gets(own, cli):
    stages, observed = pipeline_tiles(Pong(screens=own))
    assert [name for name, _ in stages[:2]] == ["The frame", "field = frame[34:194:4, ::2, 0]"]
    assert np.array_equal(stages[0][1], FRAMES[88])
    assert np.array_equal(np.concatenate([x for _, x in observed]), [*map(masks, FRAMES[84:89:4])])
    names = [name for name, _ in pipeline_tiles(Pong(screens="standard"))[0]]
    assert names == ["The frame", "turn_grey", "keep_the_brighter_of_two_frames", "shrink"]
    assert cli("play", "--pipeline=own.png", "--screens", own).status == 0
    assert Image.open("own.png").width > 700
    assert "Leave out --games" in cli("play", "--pipeline=own.png", "--games=2").err


def test_before_training_the_picture_shows_what_the_default_run_would_get(own, cli, monkeypatch):
    drawn = []
    monkeypatch.setattr(pipeline_picture, "draw_pipeline", lambda game, _: drawn.append(game))
    cli("play", "--pipeline=own.png", "--screens", own)
    assert drawn[0].observation_shape == pong_pg.Config(screens=own).game.observation_shape
    assert drawn[0].frame_stack == 3


@pytest.mark.slow
@pytest.mark.parametrize("screens", ["karpathy", "own.py:mask"])
def test_such_a_policy_is_scored_shown_exported_and_matched(own, cli, screens):
    import onnxruntime

    settings = dict(screens=screens, frame_difference=True, evaluate=True, eval_games=1, out="a")
    assert pong_pg.train(SMALL | settings | {"compiled": True}).score <= -18
    named = ["a", "--screens", screens]
    assert cli("play", *named, "--video=a.mp4", "--panel", "--seconds=1").status == 0
    assert len(read_video("a.mp4")[0]) > 10
    assert cli("play", *named, "--pipeline=a.png").status == 0
    assert cli("play", "a", "shipped", "--tournament", "--allow-code", "--games=2").status == 0
    assert cli("play", *named, "--export=a.onnx").status == 0
    agent = pong_pg.load("a", screens=screens)
    for frame in FRAMES[80:85:4]:
        agent.act(frame)
    session = onnxruntime.InferenceSession("a.onnx")
    inputs = agent.decision.observation[None], agent.decision._past_actions.astype(np.int64)
    given = dict(zip([one.name for one in session.get_inputs()], inputs, strict=False))
    assert session.run(None, given)[0][0] == pytest.approx(agent.probabilities, abs=1e-5)


@pytest.mark.slow
def test_a_study_varies_the_screens(own, cli):
    small = ["--num-envs=2", "--rollout-steps=8", "--steps=16", "--seeds=1", "--eval-games=1"]
    outcome = cli("compare", "--vary", f"screens=course,{own}", *small, "--out=study")
    assert outcome.status == 0, outcome.err
    trained = [torch.load(path)["spaces"] for path in Path("study").glob("*/seed-0/policy.pt")]
    assert sorted(spaces["observation_shape"][1] for spaces in trained) == [40, 80]
