import json
import re
import sys
from pathlib import Path

import pytest
import torch
from matplotlib.image import imread

import pong_pg
import tests.probes  # noqa: F401
from benchmarks.kills import outcome
from pong_pg import Config
from pong_pg.cli.flags import Parser
from pong_pg.cli.main import main
from pong_pg.cli.progress import TrainingProgress
from pong_pg.training.folder import RunFolder
from tests.helpers import ROOT, TINY, flags, read_video

EXAMPLES = ROOT / "examples"


def test_time_left_does_not_come_from_the_update_that_compiled():
    lines = []
    progress = TrainingProgress(lambda _, text: lines.append(text), may_stop_early=False)
    for update, rate in ((7, 1), (8, 100)):  # as in a resumed run
        progress({"update": update, "steps": 100 * update, "steps_per_second": rate}, 2000)
    assert "left" not in lines[0]
    assert "12 s left" in lines[1]


def test_the_progress_line_begins_with_the_latest_expected_score():
    lines = []
    progress = TrainingProgress(lambda _, text: lines.append(text), may_stop_early=False)
    for expected in (None, 12.34, None):
        row = {"steps": 100, "steps_per_second": 1, "score": -21.0, "expected_score": expected}
        progress(row, 2000)
    figures = [line.splitlines()[0] for line in lines]
    assert figures == ["expected score unknown", "expected score 12.3", "expected score 12.3"]


def test_a_run_writes_its_whole_folder(cli):
    closing = {"evaluate": True, "eval_games": 1, "curve": True, "video": True, "video_seconds": 1}
    status, out, err = cli("train", *flags(TINY | closing), "--progress-video")
    run = RunFolder(Path("runs/ppo-pong-seed0"))
    assert status == 0
    assert all(word in out for word in ("left", "points won", "rally", "entropy", "play runs"))
    summary = json.loads((run / "summary.json").read_text())
    assert summary["steps"] == 256
    assert summary["recipe"] == str(Config().recipe.used)
    assert "/ppo/default, but with --steps 256, --num-envs 2" in err
    assert summary["train_seconds"] > 0
    assert max(summary["score"], summary["score_sticky"], summary["stock_check"]) < -15
    assert "(mean of 1 game on the fast engine)" in out
    assert f"on stock ALE: it scored {summary['stock_check']:g} with sticky actions" in out
    metrics = run.read_metrics()
    assert metrics["frames"] == [256, 512, 768, 1024]
    assert [name for name in metrics if "second" in name] == ["seconds", "steps_per_second"]
    assert imread(run / "curve.png").std() > 0
    frames, fps = read_video(run / "gameplay.mp4")
    assert (len(frames), fps, frames[0].shape) == (30, 30, (666, 480, 3))
    assert read_video(run / "progress.mp4")[0][0].shape[1] == 3 * 320 + 4 * 16  # with dividers
    assert all((run / name).exists() for name in ("checkpoint.pt", "policy.pt", "policy-best.pt"))


def test_a_runs_config_repeats_it(tiny_run, cli):
    assert cli("train", "--config", tiny_run / "config.toml", "--out", "again").status == 0
    assert outcome(Path("again")) == outcome(tiny_run)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--algo ppi", "Did you mean 'ppo'"),
        ("--surrogate clpi", "Did you mean 'clip'"),
        ("--stpes 5", "Did you mean '--steps'"),
        ("--env Pnog", "Did you mean 'Pong'"),
        ("--env CartPol-v1", "CartPole-v1"),
        ("--env FrozenLake-v1", "observes a Discrete space"),
        ("--env ManyButtons-v0", "acts in a MultiDiscrete space"),
        ("--env CartPole-v1 --sticky 0.25", "is for Atari games"),
        ("--env CartPole-v1 --frame-stack 4", "is for Atari games"),
        ("--env CartPole-v1 --actions two", "is for Atari games"),
        ("--same-starts", "is for vector observations"),
        ("--sticky 1.5", "at most 0.99"),
        ("--lr nan", "must be a number"),
        ("--lr inf", "must be a number"),
        ("--steps 0", "at least 1"),
        ("--steps", "expected one argument"),
        ("--workers 9999", "at most 256"),
        ("--num-envs 4000 --rollout-steps 9000", "memory limit"),
        (
            "--network nature --no-compiled --minibatch-size 0 --sample-share 1 --steps 1",
            "Lower --minibatch-size",
        ),
        ("--network nature --algo vpg --no-compiled --num-envs 512 --steps 1", "memory limit"),
        ("--mode 7", "Choices: 0, 1"),
        ("--device tpu", "Choices: auto, cpu"),
        ("--device mps" if torch.cuda.is_available() else "--device cuda", "Use --device cpu"),
        ("--config missing.toml", "cannot read missing.toml"),
        ("--resume missing", "holds no run"),
        ("--surrogate missing.py:f", "no file missing.py"),
        ("--surrogate-options nope=1", "unknown option"),
        ("--algo reinforce --credit gae", "needs a critic"),
        ("--algo trpo --surrogate clip", "at ratio 1"),
        ("--algo reinforce --num-envs 1", "would learn nothing"),
        ("--surrogate course-clip --normaliser global-z", "from-start"),
        ("--surrogate dual-clip --surrogate-options c=three", "dual-clip failed"),
        ("--env Breakout", "ALE/Breakout-v5"),
        ("--env ALE/Warlords-v5", "unknown environment"),
        ("--course-timing --self-play", "cannot be used with"),
        ("--env CartPole-v1 --preset quick", "is for Pong"),
        ("--algo vpg --epochs 2", "is for PPO"),
        ("--algo trpo --lr 0.1", "TRPO has --max-kl"),
        ("--algo eppo --network pong", "too many weights"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(cli, arguments, said):
    status, out, err = cli("train", "--out", "run", *arguments.split())
    assert (status, out) == (2, "")
    assert said in err
    assert len(err.splitlines()) <= 2
    assert not Path("run").exists()


def test_help_shows_the_values_of_a_run_without_flags():
    parser = Parser("train", "", "")
    parser.add_settings()
    assert f"whole rollouts [{Config().steps:,}]" in " ".join(parser.format_help().split())


def test_help_opens_with_the_flags_that_most_people_need(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    listed = re.findall(r"(?m)^  (--[\w-]+)", capsys.readouterr().out)
    assert listed[:3] == ["--preset", "--steps", "--algo"]
    assert {"--lr", "--out", "--network"} < set(listed[:12])
    assert len(listed) == len(set(listed)) > 80


def test_a_used_folder_is_not_overwritten(tiny_run, cli):
    before = outcome(tiny_run)
    assert "--resume" in cli("train", "--out", tiny_run).err
    assert outcome(tiny_run) == before
    Path("notes.txt").touch()
    assert cli("train", "--out", ".").status == cli("train", "--out", "notes.txt").status == 2


def test_a_path_that_the_system_refuses_is_no_traceback(cli):
    status, _, err = cli("train", "--out", "x" * 300)
    assert (status, len(err.splitlines())) == (2, 1)


def test_the_listing_gives_formulas_and_flaws(cli):
    out = cli("train", "--list-surrogates").out
    assert "min(r A, clip(r, 1 - eps, 1 + eps) A)" in out
    assert "ratio-first is flawed" in out


def test_a_users_surrogate_is_what_trains(cli):
    reusing = flags(TINY | {"epochs": 2, "clip": 1e-4})  # at ratio 1, every clip is the same
    own = ("--surrogate", f"{EXAMPLES / 'surrogate.py'}:leaky_clip", *reusing)
    assert cli("train", *reusing, "--out", "builtin").status == 0
    assert cli("train", *own, "--surrogate-options", "leak=0", "--out", "same").status == 0
    assert cli("train", *own, "--out", "leaky").status == 0
    same, leaky, builtin = (
        torch.load(Path(p, "policy.pt"))["weights"] for p in ("same", "leaky", "builtin")
    )
    torch.testing.assert_close(same, builtin, atol=1e-4, rtol=0)
    assert not torch.allclose(leaky["action_head.weight"], builtin["action_head.weight"], atol=1e-4)


def test_a_users_network_trains_and_replays_only_when_named(cli):
    network = f"{EXAMPLES / 'network.py'}:SmallConv"
    assert cli("train", *flags(TINY), "--network", network, "--out", "run").status == 0
    refused = cli("play", "run")
    assert refused.status == 2
    assert "network.py:SmallConv" in refused.err
    assert cli("play", "run", "--network", network, "--games", 1).status == 0


@pytest.mark.parametrize(
    ("source", "flag", "said"),
    [
        ("def f(ratio, advantge): ...", "--surrogate", "Did you mean 'advantage'"),
        ("def f(:", "--surrogate", "SyntaxError"),
        ("def g(): ...", "--surrogate", "Choices: g"),
        ("def f(ratio):\n    return 1 / 0", "--surrogate", "mine.py, line 2"),
        ("def f(ratio):\n    return ratio[:, None]", "--surrogate", "one number a sample"),
        ("def f(ratio):\n    return ratio.detach()", "--surrogate", "no gradient"),
        ("def f(ratio):\n    return ratio.mul_(2)", "--surrogate", "inplace"),
        ("from torch.nn import Identity as f", "--network", "nn.Flatten()"),
    ],
)
def test_a_mistake_in_users_code_is_pointed_at(cli, source, flag, said):
    Path("mine.py").write_text(source)
    outcome = cli("train", *flags(TINY), flag, "mine.py:f", "--out", "run")
    assert outcome.status == 2
    assert said in outcome.err
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "env", [pytest.param("ALE/Breakout-v5", marks=pytest.mark.slow), "Pendulum-v1"]
)
def test_other_envs_train_and_replay(cli, env):
    assert cli("train", *flags(TINY | {"steps": 64}), "--env", env, "--out", "run").status == 0
    played = cli("play", "run", "--json", "--video", "game.mp4", "--seconds", 1, "--panel")
    (score,) = json.loads(played.out)["scores"]
    assert 0 <= score < 20 if "Breakout" in env else -2000 < score < -500
    assert len(read_video("game.mp4")[0]) == 30


def test_tensorboard_is_an_optional_extra(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "tensorboard", None)
        assert "[tensorboard]" in cli("train", "--tensorboard").err
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run = pong_pg.train(TINY | {"tensorboard": True, "steps": 2560}).out
    logged = events.EventAccumulator(str(run / "tensorboard")).Reload()
    assert [event.step for event in logged.Scalars("entropy")] == list(range(64, 2561, 64))
    assert min(logged.Tags()["scalars"]) == "0/expected_score"
