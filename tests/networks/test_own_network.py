"""A user's network is tried before a run begins, and a slip gets a sentence."""

import pytest
import torch

import pong_pg
from tests.helpers import TINY, write

SOURCE = """
import torch
from torch import nn
import torch.nn.functional as F
class Net(nn.Module):
    def __init__(self, shape{told}):
        super().__init__()
        self.conv, self.dense, self.norm = nn.Conv2d(2, 4, 8, 8), nn.Linear({size}, 6), {norm}
    def forward(self, x{asked}):
        return {body}
"""
USUAL = "self.dense(self.conv(x).flatten(1))"


def train(body=USUAL, told="", asked="", size=400, norm=None, **settings):
    write("net.py", SOURCE.format(body=body, told=told, asked=asked, size=size, norm=norm))
    return pong_pg.train(TINY | {"network": "net.py:Net", "curve": False} | settings)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("self.dense(self.conv(x).view(2, -1))", "with a batch of 5"),
        (USUAL + ".squeeze()", r"gave \(6,\) for a batch of 1"),
        ("self.dense(self.conv(x - x.mean(0)).flatten(1))", "depend on the others in its batch"),
        (f"F.dropout({USUAL})", "training=self.training"),
        (USUAL + ".double()", "float32"),
        (USUAL + " / 0", "NaN or infinity"),
        (USUAL + ", None", "gave tuple"),
    ],
)
def test_a_network_that_cannot_work_is_refused_before_any_work(body, said):
    with pytest.raises(pong_pg.InputError, match=said):
        train(body)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"body": "self.dense(self.conv(x / 255.0).flatten(1))"}, "divides by 255"),
        ({"body": USUAL + ".softmax(1)"}, "end in a softmax"),
        ({"body": f"self.norm({USUAL})", "norm": "nn.BatchNorm1d(6)"}, "BatchNorm"),
    ],
)
def test_a_likely_slip_gets_a_note(options, said, caplog):
    assert train(**options).steps
    assert said in caplog.text


def test_a_layer_that_would_not_be_saved_is_refused():
    with pytest.raises(pong_pg.InputError, match="ModuleList"):
        train(f"self.norm[0]({USUAL})", norm="[nn.Linear(6, 6)]")


def test_a_network_for_two_screens_trains_on_the_twin_with_no_note(caplog):
    assert train().summary["compiled"]
    assert "Note" not in caplog.text


@pytest.mark.parametrize("compiled", [True, False])
def test_it_may_ask_for_its_past_actions(compiled):
    body = "self.dense(torch.cat([self.conv(x).flatten(1), past_actions], 1))"
    result = train(body, ", actions", ", past_actions", "400 + 4 * actions", compiled=compiled)
    assert result.summary["compiled"] == compiled
    module, seen = pong_pg.load(result.out, network="net.py:Net").module(), []
    module.trunk.module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1]))
    module(torch.zeros(1, 2, 80, 80, dtype=torch.uint8), torch.tensor([[-1, 0, 2, 1]]))
    assert seen[0].view(4, -1)[:, :3].tolist() == [[0, 0, 0], [1, 0, 0], [0, 0, 1], [0, 1, 0]]
