"""The twin of any convolutional network, held equal to torch itself."""

import copy
import gc
import pickle
from unittest import mock

import pytest
import torch
from hypothesis import Phase, given, settings, strategies as st
from torch import nn
from torch.nn import functional as F

from pong_pg import accelerate
from pong_pg.fast.sparse import maps
from pong_pg.fast.sparse.maps import Maps
from pong_pg.fast.sparse.rules import sparse_tensor
from pong_pg.fast.sparse.tensor import made_dense
from pong_pg.fast.threads import ThreadPool

POOL = ThreadPool(2)


def screens(count=32, channels=2, size=(24, 24), background=0.0, seed=0):
    """A few boxes on a background, at the edges too. The first sample is nothing but that."""
    rng = torch.Generator().manual_seed(seed)
    batch = background * torch.rand(1, channels, *size, generator=rng).repeat(count, 1, 1, 1)
    for sample in batch[1:]:
        for _ in range(3):
            channel, y, x = (torch.randint(n, (), generator=rng) for n in sample.shape)
            box = sample[channel, max(y - 2, 0) : y + 1, max(x - 1, 0) : x + 1]
            box.copy_(torch.rand(box.shape, generator=rng))
    return batch


def on_sites(module, batch, *others, pool=POOL):
    """The output, with no comparison to fall back on, and the layers that ran on sites."""
    start = sparse_tensor(Maps.of_screens(batch, pool))
    return made_dense(module(start, *others)), start.held.record


def gradients(output, module, **options):
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    parameters = list(module.parameters())
    return torch.autograd.grad(output, parameters, upstream, materialize_grads=True, **options)


def assert_close(ours, theirs):
    floor = 1e-5 * max(tensor.norm() for tensor in theirs)
    for a, b in zip(ours, theirs, strict=True):
        assert a.shape == b.shape
        assert (a - b).norm() <= 1e-3 * b.norm() + floor


def assert_follows(module, batch, *others):
    expected, (output, record) = module(batch.clone(), *others), on_sites(module, batch, *others)
    assert_close([output], [expected])
    assert_close(gradients(output, module), gradients(expected, module))
    return record


def two(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def convolutions(draw, channels):
    outputs = draw(st.sampled_from([1, 4, 6, 16, 20, 32]))
    groups = draw(st.sampled_from([1, 1, 2])) if channels % 2 == outputs % 2 == 0 else 1
    padding = draw(st.sampled_from([0, "same"]) | two(0, 3))
    stride = 1 if padding == "same" else draw(two(1, 3))
    options = dict(dilation=draw(st.sampled_from([1, 1, 2])), bias=draw(st.booleans()))
    return nn.Conv2d(channels, outputs, draw(two(1, 5)), stride, padding, groups=groups, **options)


def pools():
    sizes, flags = (two(2, 3), two(1, 3), two(0, 1)), dict(ceil_mode=st.booleans())
    return st.one_of(
        st.builds(nn.MaxPool2d, *sizes, **flags),
        st.builds(nn.AvgPool2d, *sizes, count_include_pad=st.booleans(), **flags),
        st.builds(nn.AdaptiveAvgPool2d, two(1, 7)),
        st.builds(nn.AdaptiveMaxPool2d, two(1, 7)),
        st.builds(nn.ZeroPad2d, st.tuples(*[st.integers(0, 2)] * 4)),
        st.builds(nn.Identity),
    )


@st.composite
def networks(draw):
    """A network, and a batch for it."""
    torch.manual_seed(draw(st.integers(0, 999)))
    batch = screens(
        draw(st.sampled_from([32, 45])),
        draw(st.integers(1, 4)),
        draw(two(17, 26)),
        draw(st.sampled_from([0.0, 1.0])),
    )
    activations = [nn.ReLU, lambda: nn.ReLU(inplace=True), nn.LeakyReLU, nn.Tanh, nn.GELU, nn.PReLU]
    network, seen = nn.Sequential(), batch[:1]
    for _ in range(draw(st.integers(1, 3))):
        convolution = draw(convolutions(seen.shape[1]))
        activation = draw(st.sampled_from(activations))()
        for layer in (convolution, activation, draw(pools())):
            if min(seen.shape[2:]) >= 9:  # the largest window fits
                seen = network.append(layer)[-1](seen)
    return network.extend([nn.Flatten(), nn.Linear(seen.numel(), draw(st.integers(1, 40)))]), batch


@st.composite
def chains(draw):
    """A network whose layers all run in one pass, a batch for it, and any numbers to join."""
    torch.manual_seed(draw(st.integers(0, 999)))
    batch = screens(draw(st.sampled_from([32, 150])), draw(st.integers(1, 4)), draw(two(17, 26)))
    maps, seen = nn.Sequential(), batch[:1]
    for _ in range(draw(st.integers(1, 3))):
        kernel, stride = draw(
            st.sampled_from([(4, 2), (8, 4), (3, 3)]) | st.tuples(*[two(1, 4)] * 2)
        )
        layer = nn.Conv2d(len(seen[0]), draw(st.sampled_from([3, 16, 20])), kernel, stride)
        if min(seen.shape[2:]) >= 8:
            seen = maps.extend([layer, draw(st.sampled_from([nn.ReLU(), nn.Identity()]))])[-2](seen)
    extras = torch.rand(len(batch), draw(st.sampled_from([0, 5, 24])))
    dense, width = nn.Sequential(), seen.numel() + extras.shape[1]
    for outputs in draw(st.lists(st.sampled_from([16, 32, 48]), min_size=1, max_size=3)):
        dense.append(nn.Linear(width, width := outputs, bias=draw(st.booleans())))
        if draw(st.booleans()):
            dense.append(
                nn.LayerNorm(width, draw(st.sampled_from([1e-5, 0.1])), draw(st.booleans()))
            )
        dense.append(draw(st.sampled_from([nn.ReLU(), nn.ReLU(inplace=True), nn.Identity()])))
    dense.append(nn.Linear(width, draw(st.integers(16, 40))))
    for parameter in dense.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return Joined(maps, dense), batch, extras


class Joined(nn.Module):
    def __init__(self, maps, dense):
        super().__init__()
        self.maps, self.dense = maps, dense

    def forward(self, x, extras):
        flat = self.maps(x - 0.25).flatten(1)
        return self.dense(torch.cat([flat, extras], 1) if extras.numel() else flat)


@settings(phases=[Phase.generate])
@given(chains())
def test_any_chain_gives_torchs_outputs_and_gradients_in_one_pass(drawn):
    with mock.patch.object(maps, "convolve", side_effect=AssertionError("a layer ran by itself")):
        assert_follows(*drawn)
        with torch.no_grad():
            assert_close([on_sites(*drawn)[0]], [drawn[0](*drawn[1:])])


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@settings(max_examples=80)
@given(networks())
def test_any_network_gives_torchs_outputs_and_gradients(drawn):
    network, batch = drawn
    record = assert_follows(network, batch)
    layers = [layer for layer in network if isinstance(layer, nn.Conv2d | nn.Linear)]
    assert len(record) == len(layers)  # so it was the twin that ran, all the way


def ones(x):
    return torch.ones(len(x), 3)


class Written(nn.Module):
    """`body` is a forward pass as somebody might write it."""

    def __init__(self, body):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.scale = body, nn.Parameter(torch.rand(1, 8, 1, 1))
        self.a, self.b = nn.Conv2d(2, 8, 4, 2, 1), nn.Conv2d(8, 8, 3, padding=1)
        self.norm, self.dense = nn.BatchNorm2d(8), nn.LazyLinear(5)
        self.eval()(screens(2))

    def forward(self, x):
        return self.body(self, x)


def residual(m, x):
    x = F.relu(m.a(x))
    out = m.norm(m.b(x))
    out += x
    return m.dense(F.dropout(out.relu_(), 0.5, m.training).flatten(1))


def changed_through_a_view(m, x):
    x = m.a(x)
    x.mul_(2)
    x.view(len(x), -1).relu_()
    return m.dense(x.reshape(x.size(0), -1))


def changed_by_unknown_code(m, x):
    x = m.a(x)
    x[:, :, 0] = 1
    return m.dense(m.b(x).flatten(1))


def motion(m, x):
    x = torch.stack([x[:, 1] - x[:, 0], (x[:, -1] > 0.5).float()], 1)
    return m.dense(torch.flatten(m.a(2 * x - 1) * m.scale, start_dim=1))


STYLES = {
    "view": (lambda m, x: m.dense(F.max_pool2d(F.relu(m.a(x / 255)), 2).view(-1, 288)), 2),
    "residual": (residual, 3),
    "joined": (lambda m, x: m.dense(torch.cat([ones(x), m.a(x).flatten(1)], -1)), 2),
    "motion": (motion, 2),
    "view changed": (changed_through_a_view, 2),
    "unknown change": (changed_by_unknown_code, 1),
    "unknown layer": (lambda m, x: m.dense(m.b(F.group_norm(m.a(x), 2)).mean((2, 3))), 1),
    "channels last": (lambda m, x: m.dense(m.a(x).permute(0, 2, 3, 1).reshape(len(x), -1)), 1),
    "maps out": (lambda m, x: m.b(m.a(x)) + 0 * m.dense(torch.ones(1)).sum(), 2),
}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("background", [0.0, 1.0])
def test_a_forward_is_followed_as_far_as_it_is_known(style, background):
    body, layers_on_sites = STYLES[style]
    assert len(assert_follows(Written(body), screens(background=background))) == layers_on_sites


@pytest.mark.parametrize(
    "body",
    [
        lambda m, x: m.dense(m.b(m.a(x).tanh()).sigmoid().flatten(1)),
        lambda m, x: m.dense(torch.cat([F.conv2d(x, m.a.weight).relu().flatten(1), ones(x)], 1)),
    ],
    ids=["layer by layer", "in one pass"],
)
def test_second_derivatives_are_torchs(body):
    module, batch = Written(body), screens()
    results = []
    for output in (on_sites(module, batch)[0], module(batch)):
        penalty = sum(g.square().sum() for g in gradients(output.sin(), module, create_graph=True))
        results.append(gradients(penalty, module))
    assert_close(*results)


def test_many_weights_and_any_number_of_threads_give_one_result():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(2, 24, 4, 2), nn.ReLU(), nn.Flatten(), nn.Linear(2904, 50))
    batch = screens(300)
    assert_follows(module, batch)
    one, three = (gradients(on_sites(module, batch, pool=ThreadPool(n))[0], module) for n in (1, 3))
    assert all(map(torch.equal, one, three))


def test_dead_units_of_a_wide_layer_get_no_gradient_and_the_others_torchs():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(2, 4, 4, 4, 1), nn.Flatten(), nn.Linear(144, 300), nn.ReLU())
    module[2].bias.data[torch.randperm(300)[:200]] = -99
    assert_follows(module, screens())


@torch.no_grad()
@pytest.mark.parametrize("count", [8, 21])
def test_a_few_samples_give_torchs_outputs(count):
    module, batch = Written(STYLES["view"][0]), screens(count)
    assert_close([on_sites(module, batch)[0]], [module(batch)])


@pytest.fixture
def convolved(monkeypatch):
    """A list that grows whenever a layer runs on sites."""
    calls, real = [], maps.convolve
    monkeypatch.setattr(maps, "convolve", lambda *given: calls.append(1) or real(*given))
    return calls


def test_accelerate_gives_the_same_module(convolved):
    module, batch = Written(residual), screens()
    fast = accelerate(module)
    state = torch.get_rng_state()
    assert_close(gradients(fast(batch), fast), gradients(module(batch), module))
    assert torch.equal(torch.get_rng_state(), state)
    assert isinstance(fast, Written)
    assert fast.state_dict().keys() == module.state_dict().keys()
    module.train()
    assert fast.training

    fast.eval()
    for other in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        other(batch), convolved.clear()
        assert_close([other(batch)], [module(batch)])
        assert convolved
        assert other.a.weight is not module.a.weight


def test_in_training_mode_it_keeps_statistics_and_draws_dropout_as_the_module_does():
    module, batch = Written(residual).train(), screens()
    fast = accelerate(copy.deepcopy(module))
    outputs = [torch.manual_seed(0) and one(batch) for one in (fast, module)]
    assert_close(outputs[:1], outputs[1:])
    assert_close([fast.norm.running_mean], [module.norm.running_mean])


@pytest.mark.parametrize(
    "batch",
    [screens(2), torch.rand(32, 2, 24, 24), screens().requires_grad_(), screens(0)],
    ids=["few", "full", "gradient of pixels", "empty"],
)
def test_the_module_runs_where_the_twin_would_lose_or_cannot_follow(batch, convolved):
    module = Written(STYLES["view"][0])
    assert torch.equal(accelerate(module)(batch), module(batch))
    assert not convolved


def test_hooks_and_transforms_see_the_module(convolved):
    module, batch, seen = Written(STYLES["view"][0]), screens(), []
    fast = accelerate(module)
    assert_close([torch.func.vmap(fast)(batch[None])[0]], [module(batch)])
    module.a.register_forward_hook(lambda *call: seen.append(type(call[2])))
    fast(batch)
    assert (seen, convolved) == ([torch.Tensor], [])


def test_a_network_that_keeps_an_activation_can_differentiate_by_it():
    class Keeping(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Conv2d(2, 4, 3), nn.Conv2d(4, 4, 3)

        def forward(self, x):
            self.maps = self.first(x)
            return self.last(self.maps.relu())

    module = Keeping()
    slopes = [
        torch.autograd.grad(one(screens()).square().sum(), one.maps)
        for one in (accelerate(copy.deepcopy(module)), module)
    ]
    assert_close(*slopes)


def test_an_activation_that_only_garbage_holds_does_not_cost_the_twin(caplog):
    class Littering(nn.Conv2d):
        def forward(self, x):
            cycle = [super().forward(x)]
            cycle.append(cycle)
            return cycle[0].relu()

    gc.disable()
    try:
        accelerate(Littering(2, 4, 3))(screens())
    finally:
        gc.enable()
    assert "without its compiled twin" not in caplog.text


@pytest.mark.parametrize("padding", [0, 1])
def test_a_batch_of_gradients_is_torchs(padding):
    layers = nn.Conv2d(2, 4, 4, 4, padding), nn.ReLU(), nn.Flatten(), nn.Linear(144, 16)
    module, batch = nn.Sequential(*layers), screens()
    ours, theirs = (
        torch.autograd.grad(y[:4, 0], module[0].weight, torch.eye(4), is_grads_batched=True)
        for y in (on_sites(module, batch)[0], module(batch))
    )
    assert_close(ours, theirs)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, upstream):
        return 2 * upstream


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda m, x: m.dense(Doubled.apply(m.a(x)).flatten(1)), "gradients differ"),
        (lambda m, x: m.dense(m.a(x).flatten(1)) * (type(x) is torch.Tensor), "outputs differ"),
        (lambda m, x: m.dense(m.a(x.flip(2)).flatten(1)), "no convolution"),
    ],
)
def test_a_twin_that_differs_or_gains_nothing_steps_aside_and_says_why(body, reason, caplog):
    module, batch = Written(body), screens()
    fast = accelerate(module)
    for _ in range(2):
        assert all(map(torch.equal, gradients(fast(batch), fast), gradients(module(batch), module)))
    assert caplog.text.count(reason) == 1
