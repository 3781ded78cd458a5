"""The compiler, held equal to torch itself: on any network, and whatever is done around a call."""

import copy
import pickle
import random
import threading
from typing import NamedTuple

import pytest
import torch
from hypothesis import Phase, given, settings, strategies as st
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from pong_pg import accelerate
from pong_pg.fast.plan.run import Run
from pong_pg.fast.threads import ThreadPool
from pong_pg.fast.twins import Twin
from pong_pg.support import internals

POOL = ThreadPool(2)


def screens(count=32, channels=2, size=(24, 24), background=0.0, seed=0):
    """A few boxes on a background, at the edges too. The first sample is nothing but that."""
    rng = torch.Generator().manual_seed(seed)
    usual = background * torch.rand(1, channels, *size, generator=rng)
    batch = usual.repeat(count, 1, 1, 1)
    for sample in batch[1:]:
        for _ in range(3):
            channel, y, x = (torch.randint(n, (), generator=rng) for n in sample.shape)
            box = sample[channel, max(y - 2, 0) : y + 1, max(x - 1, 0) : x + 1]
            box.copy_(torch.rand(box.shape, generator=rng))
    return batch


def program_of(module, *inputs):
    return Twin(POOL).program_for(type(module).forward, (module, *inputs), {})


def planned(module, *inputs, pool=POOL, first_order=False):
    """The output, or an error: nothing falls back on torch."""
    return program_of(module, *inputs)(inputs, pool, first_order)


def left_to_torch(module, *inputs):
    program = program_of(module, *inputs)
    return [call.name for call in (*program.before, *program.after)]


def gradients(output, module, **options):
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    parameters = [p for p in module.parameters() if p.requires_grad]
    return torch.autograd.grad(output, parameters, upstream, allow_unused=True, **options)


def assert_close(ours, theirs):
    floor = 1e-5 * max(tensor.norm() for tensor in theirs if tensor is not None)
    for a, b in zip(ours, theirs, strict=True):
        assert (a is None) == (b is None)
        if b is not None:
            assert (a.shape, a.requires_grad) == (b.shape, b.requires_grad)
            assert (a - b).norm() <= 1e-3 * b.norm() + floor


def assert_follows(module, *inputs):
    expected, output = module(*inputs), planned(module, *inputs)
    assert_close([output], [expected])
    assert_close(gradients(output, module), gradients(expected, module))


@pytest.fixture
def runs(monkeypatch):
    """A list that grows whenever a plan runs."""
    calls, real = [], Run.forward
    monkeypatch.setattr(Run, "forward", lambda *a, **k: calls.append(1) or real(*a, **k))
    return calls


def two(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x):
        return x + self.conv(x.relu())


def batch_norm(channels):
    layer = nn.BatchNorm2d(channels).eval()
    layer.running_mean.normal_(), layer.running_var.uniform_(0.5, 2)
    return layer


ACTIVATIONS = st.sampled_from(
    [nn.ReLU, nn.LeakyReLU, nn.ELU, nn.Tanh, nn.Sigmoid, nn.SiLU, nn.GELU, nn.Identity]
    + [lambda: nn.ReLU(inplace=True)] * 3
)


@st.composite
def convolutions(draw, channels):
    outputs = draw(st.sampled_from([1, 4, 6, 16, 20, 32]))
    groups = draw(st.sampled_from([1, 1, 2])) if channels % 2 == outputs % 2 == 0 else 1
    padding = draw(st.sampled_from([0, "same"]) | two(0, 3))
    stride = 1 if padding == "same" else draw(two(1, 3))
    options = dict(dilation=draw(st.sampled_from([1, 1, 2])), bias=draw(st.booleans()))
    return nn.Conv2d(channels, outputs, draw(two(1, 5)), stride, padding, groups=groups, **options)


def after_a_convolution(channels):
    sizes = two(2, 3), two(1, 3), two(0, 1)
    return st.one_of(
        st.builds(nn.MaxPool2d, *sizes, ceil_mode=st.booleans()),
        st.builds(nn.AvgPool2d, *sizes),
        st.builds(nn.AdaptiveAvgPool2d, st.just(1)),
        st.builds(nn.ZeroPad2d, st.tuples(*[st.integers(0, 2)] * 4)),
        st.builds(Residual, st.just(channels)),
        st.builds(batch_norm, st.just(channels)),
        st.builds(nn.Identity),
    )


class Drawn(nn.Module):
    def __init__(self, maps, dense, width):
        super().__init__()
        self.maps, self.dense = maps, dense
        self.first, self.second = nn.Linear(width, 5), nn.Linear(width, 1)

    def forward(self, x, extras):
        flat = self.maps(x - 0.25).flatten(1)
        hidden = self.dense(torch.cat([flat, extras], 1) if extras.shape[1] else flat)
        return self.first(hidden), self.second(hidden)


class Keeping(Drawn):
    def forward(self, x, extras):
        self.kept = super().forward(x, extras)[0] if self.is_late else self.maps(x)
        return super().forward(x, extras)


@st.composite
def networks(draw):
    """A network, and the sizes of its screens and of the numbers that it joins to them."""
    torch.manual_seed(draw(st.integers(0, 999)))
    shape = draw(st.integers(1, 4)), draw(two(17, 26))
    maps, seen = nn.Sequential(), screens(1, *shape)
    for _ in range(draw(st.integers(0, 3))):
        first = draw(convolutions(seen.shape[1]))
        for layer in (first, draw(ACTIVATIONS)(), draw(after_a_convolution(first.out_channels))):
            if min(seen.shape[2:]) >= 9:  # the largest window fits
                seen = maps.append(layer)[-1](seen)
    extras = draw(st.sampled_from([0, 5]))
    dense, width = nn.Sequential(), seen.numel() + extras
    for outputs in draw(st.lists(st.sampled_from([7, 16, 48]), min_size=1, max_size=2)):
        dense.append(nn.Linear(width, width := outputs, bias=draw(st.booleans())))
        if draw(st.booleans()):
            dense.append(nn.LayerNorm(width, 0.1, draw(st.booleans())))
        dense.append(draw(ACTIVATIONS)())
    for parameter in dense.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    return Drawn(maps, dense, width), shape, extras


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@settings(max_examples=40, phases=[Phase.generate])
@given(networks(), st.sampled_from([32, 45, 150]), st.sampled_from([0.0, 1.0]))
def test_any_network_is_held_whole_and_gives_torchs_derivatives(drawn, count, background):
    network, shape, extras = drawn
    inputs = screens(count, *shape, background), torch.rand(count, extras)
    assert set(left_to_torch(network, *inputs)) <= {"norm_gain", "norm_shift"}
    results = []
    for outputs in (planned(network, *inputs, first_order=True), network(*inputs)):
        output = torch.cat(outputs, 1)
        slopes = gradients(output, network, retain_graph=True)
        # As in TRPO, this has a slope of 0, so its curvature needs no second derivative of a layer.
        flat = gradients((output - output.detach()).square().sum(), network, create_graph=True)
        along = sum((slope * slope.new_ones(slope.shape).cumsum(0).sin()).sum() for slope in flat)
        results.append(([output], slopes, gradients(along, network)))
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs)


def _step(module):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.mul_(1.1)


BETWEEN = {
    "nothing": lambda module, inputs: None,
    "the screens change": lambda module, inputs: inputs[0].zero_(),
    "the joined numbers change": lambda module, inputs: inputs[1].numpy().fill(3),
    "another call": lambda module, inputs: module(inputs[0].flip(0), inputs[1]),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@settings(max_examples=30, phases=[Phase.generate])
@given(networks(), st.sampled_from([None, None, False, True]), st.data())
def test_any_series_of_calls_goes_as_in_torch(drawn, keeps_late, data):
    plain, shape, extras = drawn
    if keeps_late is not None:
        plain.__class__, plain.is_late = Keeping, keeps_late
    modules = accelerate(copy.deepcopy(plain)), plain
    for seed in range(3):
        count, between = (
            data.draw(st.sampled_from([3, 16, 70])),
            data.draw(st.sampled_from([*BETWEEN])),
        )
        learns = [data.draw(st.booleans()) for _ in plain.parameters()]
        used, numbers = data.draw(st.sampled_from([[0], [1], [0, 1]])), torch.rand(count, extras)
        results = []
        for module in modules:
            for parameter, is_learned in zip(module.parameters(), learns, strict=True):
                parameter.requires_grad_(is_learned).grad = None
            inputs = screens(count, *shape, seed=seed), numbers.clone()
            outputs = module(*inputs)
            kept = getattr(module, "kept", outputs[0])
            BETWEEN[between](module, inputs)
            loss = sum(outputs[number].sin().sum() for number in used)
            if loss.requires_grad:
                loss.backward()
            _step(module)
            results.append((outputs, [kept], [loss, *(p.grad for p in module.parameters())]))
        for ours, theirs in zip(*results, strict=True):
            assert_close(ours, theirs)


class Written(nn.Module):
    """`body` is a forward pass as somebody might write it."""

    def __init__(self, body):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.scale = body, nn.Parameter(torch.rand(1, 8, 1, 1))
        self.a, self.b = nn.Conv2d(2, 8, 4, 2, 1), nn.Conv2d(8, 8, 3, padding=1)
        self.norm, self.dense = nn.BatchNorm2d(8), nn.LazyLinear(5)
        self.factor, self.log = 1.0, []
        self.eval()(screens(2))
        self.dense.cpu() if self.dense.in_features else delattr(self, "dense")

    def forward(self, x):
        return self.body(self, x)


def usual(m, x):
    return m.dense(F.max_pool2d(F.relu(m.a(x / 255)), 2).view(-1, 288))


def residual(m, x):
    x = F.relu(m.a(x))
    out = m.norm(m.b(x))
    out += x
    return m.dense(F.dropout(out.relu_(), 0.5, m.training).view(x.size(0), -1))


def motion(m, x):
    x = torch.stack([x[:, 1] * 2, (x[:, -1] > 0.5).float()], 1)
    return m.dense(torch.flatten(m.a(2 * x - 1) * m.scale, start_dim=1))


def joined_maps(m, x):
    x = m.a(x)
    return m.dense(torch.cat([x, m.b(x).tanh()], 1)[:, 3:, 1:].flatten(1))


STYLES = {
    "usual": (usual, []),
    "residual": (residual, ["norm_gain", "norm_shift"]),
    "motion": (motion, []),
    "joined maps": (joined_maps, []),
    "flat screens": (lambda m, x: m.dense(x.flatten(1)).relu(), []),
    "crop": (lambda m, x: m.a(x[..., 2:, ::2]), []),
    "channels last": (lambda m, x: m.dense(m.a(x).permute(0, 2, 3, 1).reshape(len(x), -1)), []),
    "norm of channels": (lambda m, x: F.layer_norm(m.a(x).movedim(1, -1), [8]), []),
    "mean of maps": (lambda m, x: m.dense(m.a(x).relu().mean((2, 3))), []),
    "difference": (lambda m, x: m.a(x - x.flip(1)), ["flip", "sub"]),
    "unknown layer": (lambda m, x: m.b(F.group_norm(m.a(x), 2)), ["group_norm", "conv2d"]),
    "across the batch": (lambda m, x: m.a(x).relu()[:5].mean(0), ["getitem", "mean"]),
    "learned kernel": (lambda m, x: F.conv2d(x, m.a.weight.tanh() + m.a.weight), ["tanh", "add"]),
}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("background", [0.0, 1.0])
def test_a_forward_is_followed_as_far_as_it_is_known(style, background):
    body, unknown = STYLES[style]
    module, batch = Written(body), screens(background=background)
    assert left_to_torch(module, batch) == unknown
    assert_follows(module, batch)


@pytest.mark.parametrize("style", ["residual", "joined maps", "learned kernel"])
def test_second_derivatives_are_torchs(style):
    module, batch, results = Written(STYLES[style][0]), screens(), []
    for output in (planned(module, batch), module(batch)):
        slopes = gradients(output.sin(), module, create_graph=True)
        results.append(gradients(sum(g.square().sum() for g in slopes if g is not None), module))
    assert_close(*results)


def test_a_batch_of_gradients_is_torchs():
    module, batch = Written(usual), screens()
    ours, theirs = (
        torch.autograd.grad(y[:4, 0], module.a.weight, torch.eye(4), is_grads_batched=True)
        for y in (planned(module, batch), module(batch))
    )
    assert_close(ours, theirs)


def test_a_weight_that_changes_before_the_backward_pass_is_an_error_as_in_torch():
    module = Written(usual)
    output = planned(module, screens())
    _step(module)
    with pytest.raises(RuntimeError, match="inplace"):
        output.sum().backward()


def test_any_number_of_threads_gives_one_result():
    module, batch = Written(residual), screens(300)
    one, three = (gradients(planned(module, batch, pool=ThreadPool(n)), module) for n in (1, 3))
    assert all(a is b or torch.equal(a, b) for a, b in zip(one, three, strict=True))


def test_a_relu_on_dark_pixels_is_at_its_corner_though_most_samples_are_lit_there():
    module, batch = Written(lambda m, x: m.b(m.a(x).relu()).relu()), screens(40)
    batch[1:-1, :, 5:9, 5:9] = torch.rand(2, 4, 4)
    nn.init.zeros_(module.a.bias), nn.init.zeros_(module.b.bias)
    assert_follows(module, batch)


@pytest.mark.parametrize("wild", [torch.nan, torch.inf, 1e30])
def test_a_wild_number_in_most_samples_does_not_reach_the_others(wild):
    module, batch = Written(usual), screens()
    batch[3:, 0, 7, 7] = wild
    assert_close([planned(module, batch)[:3]], [module(batch)[:3]])


def test_accelerate_gives_the_same_module(runs):
    module, batch = Written(residual), screens()
    fast, state = accelerate(module), torch.get_rng_state()
    assert_close(gradients(fast(batch), fast), gradients(module(batch), module))
    assert torch.equal(torch.get_rng_state(), state)
    assert isinstance(fast, Written)
    assert fast.state_dict().keys() == module.state_dict().keys()
    for other in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert_close([other(batch)], [module(batch)])
        assert other.a.weight is not module.a.weight
    assert len(runs) == 3


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        self.eyes = nn.Sequential(nn.Conv2d(2, 4, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 3))

    def value(self, seen):
        return self.eyes(seen)

    def packed(self, both):
        return self.eyes(both[0]["screens"].permute(0, 3, 1, 2)) * both[1]

    def act(self, seen):
        chances = torch.distributions.Categorical(logits=self.eyes(seen))
        return chances.log_prob(chances.sample())

    def distribution(self, seen):
        return torch.distributions.Categorical(logits=self.eyes(seen))

    def counted(self, seen):
        self.calls = getattr(self, "calls", 0) + 1
        return self.eyes(seen) * self.calls


CALLS = {
    "a named method": lambda m, x: m.value(seen=x),
    "a tuple and a dict": lambda m, x: m.packed(({"screens": x.permute(0, 2, 3, 1)}, 2.0)),
    "a sample": lambda m, x: m.act(x),
    "a distribution": lambda m, x: m.distribution(x).entropy(),
    "a part of a method with effects": lambda m, x: m.counted(x),
}


@pytest.mark.parametrize("call", CALLS)
def test_screens_are_found_wherever_they_enter(call, runs, caplog):
    plain, results = Named(), []
    for module in (accelerate(copy.deepcopy(plain)), plain):
        torch.manual_seed(0)
        output = CALLS[call](module, screens()) + CALLS[call](module, screens(seed=1))
        results.append([output, *gradients(output, module)])
    assert_close(*results)
    assert (len(runs), caplog.text) == (2, "")


SCALE = [1.0]


class Rate:
    def __float__(self):
        return SCALE[0]


RATE = Rate()


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, upstream):
        return 2 * upstream


def appending(m, x):
    m.log.append(len(x))
    return usual(m, x) * len(m.log)


def changed_through_a_view(m, x):
    x = m.a(x)
    x.view(len(x), -1).relu_()
    return m.dense(x.flatten(1))


def changed_across_the_batch(m, x):
    x = m.a(x)
    x.flatten(0, 1).relu_()
    return m.dense(x.flatten(1))


class Scaled(NamedTuple):
    numbers: torch.Tensor

    def result(self):
        return self.numbers * SCALE[0]


def changed_in_part(m, x):
    x = m.a(x).sin()
    x[:, :, 0] = 1
    return m.dense(m.b(x).flatten(1))


def partly_detached(m, x):
    x = m.a(x)
    with torch.no_grad():
        other = m.b(x)
    return m.dense((x + other).flatten(1))


PATHS = {
    "an attribute": lambda m, x: usual(m, x) * m.factor,
    "a global": lambda m, x: usual(m, x) * SCALE[0],
    "the mode": residual,
    "the batch's size": lambda m, x: usual(m, x) * (2 if len(x) > 35 else 1),
    "the data": lambda m, x: usual(m, x) * (2 if x[1:].sum() > 250 else 1),
    "a mask": lambda m, x: usual(m, x) * len(x[x > 0.5]),
    "Python's random numbers": lambda m, x: usual(m, x) * random.random(),
    "a list": appending,
    "a view across the batch": changed_across_the_batch,
    "a size from the data": lambda m, x: usual(m, x) / len(torch.arange(x.sum().long() + 1)),
    "a named tuple's method": lambda m, x: Scaled(usual(m, x)).result(),
    "noise that fills the screens": lambda m, x: usual(m, x + torch.randn_like(x)),
    "an operator": lambda m, x: usual(m, x) * float(RATE),
    "an unseen tensor": lambda m, x: m.dense(torch.Tensor(m.a(x)).flatten(1)),
    "one bias for all": lambda m, x: F.linear(
        x.flatten(1), m.a.weight.repeat(1, 36, 1, 1).flatten(1), m.a.bias[:1]
    ),
    "an autograd function": lambda m, x: m.dense(Doubled.apply(m.a(x)).flatten(1)),
    "a view": changed_through_a_view,
    "an assignment": changed_in_part,
    "no_grad": partly_detached,
    "a checkpoint": lambda m, x: checkpoint(usual, m, x, use_reentrant=False),
}


@pytest.mark.parametrize("path", PATHS)
def test_no_call_is_taken_for_one_that_goes_another_way(path):
    plain, results = Written(PATHS[path]), []
    for module in (accelerate(copy.deepcopy(plain)), plain):
        results.append([]), random.seed(0), torch.manual_seed(0)
        for step, count in enumerate([32, 32, 40, 32]):
            module.factor = SCALE[0] = 1.0 + step // 2
            output = module.train(step == 3)(screens(count, seed=step))
            results[-1].append([output, *gradients(output, module), module.norm.running_mean + 0])
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs)


def test_maps_that_are_returned_get_all_of_their_gradient():
    def body(m, x):
        maps = m.a(x).relu()
        return m.dense(maps.flatten(1)), maps

    module = Written(body)
    outputs = planned(module, screens()), module(screens())
    assert_close(*(torch.autograd.grad(logits.sum(), maps) for logits, maps in outputs))


def test_hooks_and_transforms_see_the_module(runs):
    module, batch, seen = Written(usual), screens(), []
    fast = accelerate(module)
    assert_close([torch.func.vmap(fast)(batch[None])[0]], [module(batch)])
    checked = checkpoint(fast, batch, use_reentrant=False)
    assert_close(gradients(checked, module), gradients(module(batch), module))
    assert not runs
    fast(batch)
    module.a.register_forward_hook(lambda *call: seen.append((call[0], type(call[2]))))
    fast(batch)
    assert seen == [(module.a, torch.Tensor)]


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_it_can_be_scripted():
    module, batch = Named().eyes, screens()
    assert torch.equal(torch.jit.script(accelerate(module))(batch), module(batch))


def test_threads_may_share_it(runs):
    module, batch, outputs = Written(usual), screens(), []
    fast = accelerate(module)
    threads = [threading.Thread(target=lambda: outputs.append(fast(batch))) for _ in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert_close(outputs, [module(batch)] * 3)
    assert len(runs) == 3


@pytest.mark.parametrize(
    ("batch", "reason"),
    [
        (screens(2), "fewer than 8 screens"),
        (torch.rand(32, 2, 24, 24), "too many of its screens' pixels"),
        (screens().requires_grad_(), "the gradient of its screens"),
        (screens(0), "a batch of screens"),
    ],
)
def test_where_it_can_do_nothing_it_says_why_once(batch, reason, runs, caplog):
    module = Written(usual)
    fast = accelerate(module)
    assert all(torch.equal(fast(batch), module(batch)) for _ in range(2))
    assert (caplog.text.count("without its compiled twin"), runs) == (1, [])
    assert reason in caplog.text


def test_a_private_name_of_torchs_that_has_gone_leaves_the_module_to_run(monkeypatch, caplog):
    module, batch = Written(usual), screens()
    monkeypatch.delattr(torch._C, "_len_torch_dispatch_stack")
    internals.torch_obstacle.cache_clear()
    try:
        assert torch.equal(accelerate(module)(batch), module(batch))
    finally:
        internals.torch_obstacle.cache_clear()
    assert "has changed inside" in caplog.text
