import numpy as np
import pytest
import torch
from torch.nn.functional import conv2d, pad

import pong_pg
from pong_pg.algorithms.eppo import Population
from pong_pg.networks.correlation import correlate
from pong_pg.networks.network import Spaces, encode_spans, screens_from_spans
from pong_pg.networks.policy import Policy
from pong_pg.networks.pong import (
    DETAIL_SCALES,
    PADDING,
    STRIDE,
    DetailLayer,
    ScreenConvolution,
    moments,
)
from tests.helpers import assert_same, flatten

SPACES = Spaces((2, 80, 80), True, 2)


@pytest.fixture(scope="module")
def screens():
    """From play, and with pixels anywhere: in runs, and in the corners."""
    envs, rng = pong_pg.make_vec(6), np.random.default_rng(0)
    envs.reset(seed=0)
    for _ in range(25):
        played = envs.step(rng.integers(3, size=6))[0]
    scattered = np.zeros((6, 2, 6400), np.uint8)
    for screen in scattered.reshape(-1, 6400)[1:]:
        screen[[0, 79, 80, 6399, *rng.integers(6400, size=20)]] = 85 * rng.integers(1, 4, 24)
        screen[rng.integers(6000) :][:12] = 255
    return np.concatenate([played, scattered.reshape(played.shape)])


def test_the_first_layer_is_a_plain_convolution_of_the_screen(screens):
    torch.manual_seed(0)
    layer = ScreenConvolution(frames=2)
    torch.nn.init.normal_(layer.bias)
    planes = torch.from_numpy(screens)[:, :, None] == torch.tensor([85, 170, 255])[:, None, None]
    shares = [np.interp(range(80), range(0, 81, 8), knot) for knot in np.eye(11)]
    kernel = layer.kernel().permute(3, 0, 1, 2) @ torch.tensor(np.array(shares)).float()
    rows = conv2d(planes.flatten(1, 2).float(), kernel, layer.bias, STRIDE, (PADDING, 0)).relu()
    expected = torch.einsum("kr,bcr->bkc", layer.bands, rows[..., 0]).flatten(1)
    output = layer(planes.flatten(1, 2).float())
    assert_same(output, expected, list(layer.parameters()))


def test_the_detail_is_a_plain_linear_layer_of_the_screen(screens):
    torch.manual_seed(0)
    layer = DetailLayer(frames=2)
    weight = torch.nn.init.normal_(layer.weight).view(2, 3, 2, 80, -1)
    weight = weight * torch.tensor(DETAIL_SCALES)[..., None, None]
    rows, columns = (weight - pad(weight[..., 1:, :], (0, 0, 0, 1))).unbind(2)
    per_pixel = rows[:, :, :, None] + columns[:, :, None, :]
    planes = torch.from_numpy(screens)[:, :, None] == torch.tensor([85, 170, 255])[:, None, None]
    expected = planes.flatten(1).float() @ per_pixel.flatten(0, 3)
    output = layer(planes.flatten(1, 2).float())
    assert_same(output, expected, [layer.weight])


def test_moments_are_sums_over_the_screen(screens):
    planes = screens[:, :, None] == np.array([85, 170, 255])[:, None, None]
    slope = np.linspace(-1, 1, 80)
    expected = np.stack([(slope @ planes).sum(-1), slope @ planes @ slope], -1)
    assert moments(screens) == pytest.approx(expected, abs=1e-5)


def test_correlation_finds_the_displacement():
    a, b = torch.rand(2, 3, 9)
    expected = np.array(
        [np.correlate(x, y, "full") for x, y in zip(a.numpy(), b.numpy(), strict=True)]
    )
    assert correlate(a, b).numpy() == pytest.approx(expected, abs=1e-5)
    assert correlate(torch.eye(9)[[7]], torch.eye(9)[[2]]).argmax() - 8 == 5


@pytest.mark.parametrize("rules", [{"mode": 1}, {"difficulty": 1}, {"difficulty": 2}, {"mode": 0}])
def test_what_a_rollout_keeps_gives_the_features_of_the_pixels(rules):
    envs, rng = pong_pg.make_vec(2, workers=1, **rules), np.random.default_rng(0)
    played = [envs.reset(seed=0)[0], *(envs.step(rng.integers(3, size=2))[0] for _ in range(150))]
    played, past = np.concatenate(played), rng.integers(-1, 2, (302, 4))
    trunk = Policy(SPACES, "correlation", "none").trunk
    from_pixels = trunk.from_observations(torch.from_numpy(played), torch.from_numpy(past))
    assert torch.equal(trunk(torch.from_numpy(trunk.encode(played, past))), from_pixels)
    spans = torch.from_numpy(encode_spans(played, past)[:, :-4])
    assert np.array_equal(screens_from_spans(spans), played)
    public = pong_pg.features(played, past, actions=2)
    assert torch.equal(trunk.layers(public), from_pixels)
    assert len(from_pixels.unique(dim=0)) > 250


def test_screens_that_are_not_pongs_are_refused(screens):
    trunk = Policy(SPACES, "correlation", "none").trunk
    with pytest.raises(ValueError, match="not Pong's"):
        trunk.encode(screens, np.zeros((len(screens), 4), int))


def test_a_population_equals_its_members_one_by_one(screens):
    policy = Policy(SPACES, "pong-tiny", "none")
    inputs, parameters = (
        torch.from_numpy(policy.trunk.encode(screens, np.zeros((len(screens), 4), int))),
        policy.actor_parameters(),
    )
    weights = torch.randn(len(inputs), len(flatten(parameters)))
    together, _ = Population(policy, lambda _: weights)(inputs)
    for member, own in enumerate(weights):
        torch.nn.utils.vector_to_parameters(own, parameters)
        torch.testing.assert_close(policy(inputs)[0][member], together[member])


def test_the_mlp_keeps_the_moments_of_all_it_has_seen():
    network, seen = Policy(Spaces((3,), False, 2), "mlp", "none").trunk, 5 + 3 * torch.randn(50, 3)
    for part in seen.split(20):
        network.observe(part)
    torch.testing.assert_close(
        (network.variance, network.mean), torch.var_mean(seen, 0, correction=0)
    )
