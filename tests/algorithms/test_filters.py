import pytest
import scipy.fft
import torch
from torch import nn

from pong_pg import Config, InputError
from pong_pg.algorithms.filters import Smoothing, filters_for
from pong_pg.algorithms.optimiser import Optimiser
from pong_pg.networks.network import Spaces
from pong_pg.networks.policy import Policy
from pong_pg.training.trainer import open_trainer
from tests.helpers import write


def blurred(weight, shape, strength):
    """By SciPy's cosine transform. The columns after the maps stay as they are."""
    size = torch.Size(shape).numel()
    maps = weight[:, :size].unflatten(1, shape)
    for axis in (2, 3):
        side = maps.shape[axis]
        waves = torch.from_numpy(scipy.fft.dct(torch.eye(side).numpy(), norm="ortho"))
        gains = torch.arange(1.0, side + 1) ** -strength
        gains *= side**0.5 / gains.norm()
        maps = (maps.movedim(axis, -1) @ waves * gains @ waves.T).movedim(-1, axis)
    return torch.cat([maps.flatten(1), weight[:, size:]], 1)


@pytest.mark.parametrize("shape", [(2, 3, 5), (1, 20, 17)])
@pytest.mark.parametrize("muon", [False, True])
def test_smoothed_steps_are_those_of_weights_that_are_a_blur_of_what_is_learned(shape, muon):
    torch.manual_seed(0)
    size = torch.Size(shape).numel() + 3
    inputs, hidden = torch.randn(50, size), nn.Parameter(torch.randn(4, size))
    bias, weight = nn.Parameter(torch.zeros(4)), nn.Parameter(blurred(hidden.detach(), shape, 0.7))
    smoothings = {weight: Smoothing(shape, 0.7)}
    ours = Optimiser([bias, weight], 0, [weight] * muon, None, 0.1, smoothings)
    theirs = Optimiser([hidden], 0, [hidden] * muon, None, 0.1)
    for _ in range(5):
        ours.step((inputs @ weight.T).square().mean() + bias.sum(), 0.01)
        theirs.step((inputs @ blurred(hidden, shape, 0.7).T).square().mean(), 0.01)
    torch.testing.assert_close(weight, blurred(hidden, shape, 0.7), atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    ("network", "shapes"), [("cnn", [(16, 8, 8)]), ("nature", [(64, 6, 6)]), ("correlation", [])]
)
def test_the_dense_layer_that_reads_maps_is_found(network, shapes):
    policy = Policy(Spaces((3, 80, 80), True, 6), network, "separate")
    assert [one.shape for one in filters_for(policy, 1, False).values()] == 2 * shapes


def test_smoothing_is_refused_where_nothing_would_be_smoothed():
    with pytest.raises(InputError, match="--smoothing is for"):
        Config(network="correlation", smoothing=0.5)
    layers = "nn.Conv2d(shape[0], 4, 8, 8), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(4, 32)"
    write("mine.py", f"from torch import nn\ndef Net(shape): return nn.Sequential({layers})")
    settings = dict(network="mine.py:Net(observation_shape)", num_envs=2, compiled=False)
    with open_trainer(Config(**settings)) as trainer:
        assert not trainer.algorithm.optimiser.filters
    with pytest.raises(InputError, match="--smoothing is for"):
        open_trainer(Config(**settings, smoothing=0.5)).__enter__()


def test_a_lit_background_cannot_switch_the_first_kernels_off():
    settings = dict(screens="standard", num_envs=2, rollout_steps=8, minibatch_size=4, workers=1)
    with open_trainer(Config(**settings, weight_decay=0, compiled=False)) as trainer:
        kernels = trainer.policy.trunk.convolutions[0].weight
        before = kernels.detach().clone()
        trainer.step()
    assert (kernels - before).abs().max() > 0.01
    torch.testing.assert_close(kernels.sum((1, 2, 3)), before.sum((1, 2, 3)))
    assert not Config().centring
