import contextlib
import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

import pong_pg
from pong_pg.networks.network import Spaces
from pong_pg.networks.policy import Policy
from pong_pg.playing import policy_file as files
from pong_pg.playing.policy_file import SHIPPED_POLICY

FRAME = np.zeros((210, 160, 3), np.uint8)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize("how", ["zip", "legacy", "pickle", "inside ours"])
@pytest.mark.parametrize("name", ["policy.pt", "PPO.policy"])
def test_loading_runs_no_code(how, name):
    if how == "pickle":
        Path(name).write_bytes(pickle.dumps(Trap()))
    else:
        content = torch.load(SHIPPED_POLICY) | {"steps": Trap()} if how == "inside ours" else Trap()
        torch.save(content, name, _use_new_zipfile_serialization=how != "legacy")
    with pytest.raises(pong_pg.InputError):
        pong_pg.load(name)
    assert not Path("sprung").exists()


def cartpole_policy(path, env):
    """Saves an untrained CartPole policy that claims to be for `env`."""
    policy = Policy(Spaces((4,), False, 2), "mlp", "none")
    packed = files.pack_policy(files.SavedPolicy(policy, pong_pg.Config(env="CartPole-v1").game))
    files.save_policy(Path(path), packed | {"task": {"env": env}})


def test_an_env_id_in_a_file_imports_nothing(cli):
    Path("trap.py").write_text("open('sprung', 'w')")
    cartpole_policy("other.pt", "trap:CartPole-v1")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(".")
        outcome = cli("play", "other.pt")
    assert outcome.status == 2
    assert "--env trap:CartPole-v1" in outcome.err
    assert not Path("sprung").exists()


@given(st.data())
def test_damaged_bytes_give_a_clear_error_or_the_same_policy(data):
    raw = bytearray(SHIPPED_POLICY.read_bytes())
    place = data.draw(st.integers(0, len(raw) - 1) | st.integers(len(raw) - 2000, len(raw) - 1))
    raw[place : place + data.draw(st.sampled_from([1, 8, len(raw)]))] = data.draw(
        st.binary(max_size=8)
    )
    Path("damaged.pt").write_bytes(raw)
    with contextlib.suppress(pong_pg.InputError):
        weights = files.load_policy(Path("damaged.pt")).policy.state_dict()
        torch.testing.assert_close(dict(weights), torch.load(SHIPPED_POLICY)["weights"])


@given(st.data())
def test_damaged_content_gives_a_clear_error_or_an_agent_that_acts(data):
    content = torch.load(SHIPPED_POLICY)
    table = data.draw(
        st.sampled_from([content, content["task"], content["spaces"], content["weights"]])
    )
    key = data.draw(st.sampled_from(sorted(table)))
    table[key] = data.draw(
        st.sampled_from([None, -1, 7, 10**12, "x", [], [1, 2], {}, torch.ones(2)])
    )
    if data.draw(st.booleans()):
        del table[key]
    torch.save(content, "damaged.pt")
    with contextlib.suppress(pong_pg.InputError):
        assert pong_pg.load("damaged.pt").act(FRAME) in range(6)


def test_a_newer_format_a_huge_file_and_a_checkpoint_are_named(tiny_run, monkeypatch):
    torch.save(torch.load(SHIPPED_POLICY) | {"format_version": 99}, "newer.pt")
    with pytest.raises(pong_pg.InputError, match="Upgrade"):
        pong_pg.load("newer.pt")
    with pytest.raises(pong_pg.InputError, match="is a checkpoint"):
        pong_pg.load(tiny_run / "checkpoint.pt")
    monkeypatch.setattr(files, "MAX_POLICY_BYTES", 1000)
    with pytest.raises(pong_pg.InputError, match="the limit"):
        pong_pg.load()


@pytest.mark.parametrize("key", ["context", "steps"])
def test_a_small_file_cannot_claim_gigabytes(key):
    nested = [0]
    for _ in range(40):
        nested = [nested, nested]
    huge = {"context": torch.zeros(1).expand(40_000, 40_000), "steps": nested}[key]
    torch.save(torch.load(SHIPPED_POLICY) | {key: huge}, "huge.pt")
    with pytest.raises(pong_pg.InputError, match="damaged"):
        pong_pg.load("huge.pt")


@pytest.mark.parametrize(
    ("env", "said"), [("Pendulum-v1", "does not fit"), ("a:b; rm x", "--env 'a:b; rm x'")]
)
def test_the_env_in_a_file_is_checked_and_stays_text(cli, env, said):
    cartpole_policy("other.pt", env)
    status, _, err = cli("play", "other.pt")
    assert (status, said in err.replace('"', "'")) == (2, True)


@pytest.mark.parametrize("number", [torch.nan, torch.inf])
def test_weights_that_diverged_are_refused(number):
    content = torch.load(SHIPPED_POLICY)
    content["weights"]["action_head.bias"][0] = number
    torch.save(content, "diverged.pt")
    with pytest.raises(pong_pg.InputError, match="not numbers"):
        pong_pg.load("diverged.pt")


def written(write, content):
    """The bytes that `write(file, content)` produces."""
    file = io.BytesIO()
    write(file, content)
    return file.getvalue()


def zipped(file, names):
    with zipfile.ZipFile(file, "w") as archive:
        for name in names:
            archive.writestr(name, "{}")


def torch_saved(file, content):
    torch.save(content, file)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("name", ["agent.pt", "agent.policy"])
def test_an_intact_file_of_another_program_is_named_and_never_called_damaged(name):
    traced = torch.jit.trace(torch.nn.Linear(4, 2), torch.zeros(4))
    foreign = [
        ("zip archive of 'data', 'policy.pth'", written(zipped, ["data", "policy.pth"])),
        ("NUMPY", written(np.save, np.ones(3))),
        ("arr_0.npy", written(np.savez, np.ones(3))),
        ("not a policy that torch saved", pickle.dumps({"W1": np.ones(3)})),
        ("begins '<!DOCTYPE html>", b"\n\n<!DOCTYPE html>\x1b[2J"),
        ("git-lfs", b"version https://git-lfs.github.com/spec/v1\n"),
        ("no Pong policy|no network", traced.save_to_buffer()),
        ("empty", b""),
        ("no Pong policy", written(torch_saved, {"mask": torch.ones(2, dtype=torch.bool)})),
        ("not a pong_pg policy", written(torch_saved, {"format_version": 3})),
    ]
    for said, content in foreign:
        Path(name).write_bytes(content)
        with pytest.raises(pong_pg.InputError, match=said) as refusal:
            pong_pg.load(name)
        assert "damaged" not in str(refusal.value)
        assert str(refusal.value).isprintable()
    for content in (SHIPPED_POLICY.read_bytes()[:5000], b"PK"):
        Path(name).write_bytes(content)
        with pytest.raises(pong_pg.InputError, match="damaged"):
            pong_pg.load(name)
