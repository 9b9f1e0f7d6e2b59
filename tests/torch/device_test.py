"""What users of torch.cuda expect."""

import copy
import io
import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils import checkpoint, data

DEVICE = "backplane"


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 16), nn.LayerNorm(16), nn.ReLU(), nn.Linear(16, 2))


def test_devices_are_listed_and_kept_apart():
    assert torch.backplane.device_count() == 2
    assert torch.backplane.get_device_name(1).startswith("cpu:0")
    with torch.backplane.device(1):
        other = torch.ones(3, device=DEVICE)
    x = torch.ones(3, device=DEVICE)
    assert (str(x.device), str(other.device)) == ("backplane:0", "backplane:1")
    assert (x + other.to(x.device)).tolist() == [2, 2, 2]
    for mixed in (lambda: x + other, lambda: x + torch.ones(3), lambda: torch.igamma(x, x.cpu())):
        with pytest.raises(RuntimeError, match="same device"):
            mixed()
    with pytest.raises(RuntimeError, match="BACKPLANE_TORCH_DEVICES"):
        torch.ones(1, device="backplane:2")


def test_streams_and_events_order_work(no_fallback):
    side, x = torch.backplane.Stream(), torch.ones(512, 512, device=DEVICE)
    start, end = (torch.backplane.Event(enable_timing=True) for _ in range(2))
    side.wait_stream(torch.backplane.current_stream())
    with torch.backplane.stream(side):
        assert torch.backplane.current_stream() == side
        start.record()
        for _ in range(20):
            x = x @ x / 512
        end.record()
    assert torch.backplane.current_stream() == torch.backplane.default_stream() != side
    torch.backplane.current_stream().wait_event(end)
    assert x.sum().item() == 512 * 512
    torch.backplane.synchronize()
    assert end.query() and side.query() and start.elapsed_time(end) > 0


def test_seeds_and_random_state(no_fallback):
    torch.manual_seed(3)
    state, first = torch.backplane.get_rng_state(), torch.randn(5, device=DEVICE)
    assert not torch.equal(first, torch.randn(5, device=DEVICE))
    torch.backplane.set_rng_state(state)
    assert torch.equal(first, torch.randn(5, device=DEVICE))
    own = torch.Generator(DEVICE).manual_seed(3)
    assert torch.equal(first, torch.randn(5, device=DEVICE, generator=own))
    with pytest.raises(RuntimeError, match="generator"):
        torch.randn(5, device=DEVICE, generator=torch.Generator())


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (lambda x: x.uniform_(1, 3), 2, 1 / math.sqrt(3)),
        (lambda x: x.normal_(1, 2), 1, 2),
        (lambda x: x.bernoulli_(0.2), 0.2, 0.4),
        (lambda x: torch.bernoulli(x.fill_(0.2)), 0.2, 0.4),
        (lambda x: x.exponential_(2), 0.5, 0.5),
        (lambda x: x.geometric_(0.5), 2, math.sqrt(2)),
        (lambda x: x.log_normal_(1, 2).log(), 1, 2),
        (lambda x: x.cauchy_().atan(), 0, math.pi / math.sqrt(12)),
        (lambda x: x.random_(-2, 3), 0, math.sqrt(2)),
        (lambda x: torch.normal(x.fill_(4), 3), 4, 3),
        (lambda x: nn.functional.dropout(x.fill_(1), 0.2), 1, 0.5),
        (lambda x: torch.multinomial(x.new_tensor([4, 0, 1]), len(x), True), 0.4, 0.8),
        (lambda x: torch.multinomial(x.new_tensor([4, 0, 1]).expand(len(x), 3), 1), 0.4, 0.8),
        (lambda x: torch.randperm(len(x), device=DEVICE).diff() / len(x), 0, 1 / math.sqrt(6)),
    ],
)
def test_distributions(draw, mean, deviation, no_fallback):
    torch.manual_seed(0)
    found = torch.std_mean(draw(torch.empty(100_000, device=DEVICE)).cpu().double())
    assert [x.item() for x in found] == pytest.approx([deviation, mean], abs=0.02 * deviation)


def test_memory_figures():
    torch.backplane.empty_cache()
    torch.backplane.reset_peak_memory_stats()
    before = torch.backplane.memory_allocated()
    x = torch.empty(1 << 26, dtype=torch.uint8, device=DEVICE)
    assert torch.backplane.memory_allocated() == before + (1 << 26)
    del x
    assert torch.backplane.memory_allocated() == before
    assert torch.backplane.max_memory_allocated() == before + (1 << 26)
    reserved = torch.backplane.memory_reserved()
    torch.backplane.empty_cache()
    assert torch.backplane.memory_reserved() <= reserved - (1 << 26)
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(torch.backplane.mem_get_info()[1], device=DEVICE)
    assert torch.ones(2, device=DEVICE).sum().item() == 2


def test_an_index_out_of_range_is_an_error():
    x, far = torch.zeros(3, 2, device=DEVICE), torch.tensor([1, 3], device=DEVICE)
    for call in (
        lambda: x[far],
        lambda: x[-far - 1],
        lambda: x.index_put_((far,), x[0, 0].clone()),
        lambda: x.index_select(0, -far),
        lambda: x.gather(0, far[None]),
        lambda: x.scatter(0, far[None], 1.0),
        lambda: x.index_add(0, far, x[:2]),
        lambda: nn.functional.embedding(far, x),
        lambda: nn.functional.cross_entropy(x[:2], far),
    ):
        with pytest.raises(IndexError):
            call()
    assert x[far - 1].tolist() == [[0, 0], [0, 0]]


def test_wrong_options_are_refused():
    x = torch.ones(2, 2, device=DEVICE)
    with pytest.raises(RuntimeError, match="none or tanh"):
        nn.functional.gelu(x, approximate="cubic")
    with pytest.raises(RuntimeError, match="has 2 axes"):
        torch.ops.aten.max_unpool2d(x, x.long(), [4, 4])


def test_a_bound_keeps_its_value_and_its_kind(no_fallback):
    clamped = torch.arange(5, device=DEVICE).clamp(1, 3)
    assert (clamped.dtype, clamped.tolist()) == (torch.long, [1, 1, 2, 3, 3])


def test_a_fallback_warns_once_and_is_counted(python):
    script = """
        import torch, torch_backplane
        x = torch.eye(2, device="backplane")
        assert torch.igamma(x, x).device == torch.igamma(x, x).device == x.device
        print(torch.backplane.fallbacks())
        torch.backplane.reset_fallbacks()
        assert torch.backplane.fallbacks() == {}
    """
    output = python(script)
    assert output.count("runs on the CPU") == 1 and "{'aten::igamma.out': 2}" in output
    assert "NotImplementedError: aten::igamma" in python(script, 'op_fallback = "error"', status=1)


def test_moving_a_model_keeps_its_weights_tied():
    model = nn.Sequential(nn.Embedding(4, 2), nn.Linear(2, 4))
    model[1].weight = model[0].weight
    assert model.to(DEVICE)[1].weight is model[0].weight
    assert model.cpu()[1].weight is model[0].weight


def test_odd_tensors(no_fallback):
    assert (torch.tensor(1e-3, dtype=torch.half, device=DEVICE) * 1e5).item() == pytest.approx(
        100, 1e-2
    )
    assert torch.zeros(1, device=DEVICE).expand(3).fill_(2).tolist() == [2, 2, 2]
    assert torch.tensor([-1.5, 300], device=DEVICE).byte().tolist() == [255, 44]
    x = torch.arange(2.0**10).view([2] * 10).permute(*range(9, -1, -1))
    assert_close((x.to(DEVICE).contiguous() + x.to(DEVICE)).cpu(), 2 * x)
    grown = torch.arange(3, device=DEVICE).resize_(100)
    assert grown[:3].tolist() == [0, 1, 2]
    z = torch.tensor([[1 + 2j, 3], [4j, 5]])
    assert_close(z.to(DEVICE).t().contiguous().cpu(), z.t())
    assert "device='backplane:0'" in repr(torch.rand(3, device=DEVICE))


@pytest.mark.filterwarnings("ignore:.*runs on the CPU")
def test_conjugate_and_negative_views():
    z = torch.tensor([1 + 2j, 3 - 1j])
    assert_close(z.to(DEVICE).conj().cpu(), z.conj())
    assert_close(z.conj().to(DEVICE).cpu(), z.conj())
    assert_close(z.to(DEVICE).conj().imag.clone().cpu(), -z.imag)


def test_outputs_may_be_given_or_be_inputs(no_fallback):
    x = torch.arange(6.0).view(2, 3)
    for op in (torch.exp, torch.tril, torch.nan_to_num, torch.logit):
        out = torch.empty(0, device=DEVICE)
        assert op(x.to(DEVICE), out=out) is out
        assert_close(out.cpu(), op(x), equal_nan=True)
        assert_close(getattr(x.to(DEVICE), f"{op.__name__}_")().cpu(), op(x), equal_nan=True)
    with pytest.raises(RuntimeError, match="can't be cast"):
        torch.ones(2, dtype=torch.long, device=DEVICE).mul_(0.5)


def test_saving_and_loading():
    file, model = io.BytesIO(), network().to(DEVICE)
    torch.save(model.state_dict(), file)
    for place in (None, "cpu", "backplane:1"):
        loaded = torch.load(io.BytesIO(file.getvalue()), map_location=place)
        assert str(loaded["0.weight"].device) == (place or "backplane:0")
        assert_close(loaded, network().state_dict(), check_device=False)


def test_workers_feed_pinned_memory():
    rows = data.TensorDataset(torch.arange(12.0))
    batches = [x for (x,) in data.DataLoader(rows, 4, num_workers=2, pin_memory=True)]
    assert all(x.is_pinned() for x in batches) and not rows.tensors[0].is_pinned()
    assert sum(x.to(DEVICE, non_blocking=True).sum() for x in batches).item() == 66


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_draws_the_same_dropout_again(reentrant, no_fallback):
    x = torch.ones(100, device=DEVICE, requires_grad=True)
    y = checkpoint.checkpoint(nn.functional.dropout, x, use_reentrant=reentrant)
    y.sum().backward()
    assert_close(x.grad, y.detach())


@pytest.mark.parametrize("way", ["foreach", "fused"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.AdamW, {}),
        (torch.optim.Adam, {"amsgrad": True, "weight_decay": 0.1, "maximize": True}),
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        (torch.optim.SGD, {}),
    ],
)
def test_optimizers_with_a_scaler(kind, options, way, no_fallback):
    def train(device, **how):
        model, x = network().to(device), torch.randn(5, 6).to(device)
        optimizer = kind(model.parameters(), lr=0.01, **options, **how)
        scaler = torch.amp.GradScaler(device, growth_interval=2)
        for step in range(5):
            optimizer.zero_grad()
            scaler.scale(model(x).square().mean() * (math.inf if step == 1 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
        return [*model.parameters(), scaler.get_scale()]

    assert_close(train(DEVICE, **{way: True}), train("cpu"), check_device=False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(dtype, no_fallback):
    model, x = network().to(DEVICE), torch.randn(5, 6).to(DEVICE)
    with torch.autocast(DEVICE, dtype):
        y = model(x)
        assert (y.dtype, y.softmax(1).dtype) == (dtype, torch.float32)
    y.sum().backward()
    assert model[0].weight.grad.dtype == torch.float32
    assert_close(y.float(), model(x), atol=0.03, rtol=0)


@pytest.mark.parametrize("causal", [False, True])
def test_fused_attention_and_its_gradient(causal, no_fallback, monkeypatch):
    monkeypatch.setattr("torch_backplane._attention.MOST_SCORES", 500)
    torch.manual_seed(0)
    given = [torch.randn(2, heads, 20, 8) for heads in (4, 2, 2)]
    mask = (torch.rand(20, 20) < 0.7).index_fill(0, torch.tensor([3]), False)

    def run(device):
        inputs = [x.to(device).requires_grad_() for x in copy.deepcopy(given)]
        y = nn.functional.scaled_dot_product_attention(
            *inputs, None if causal else mask.to(device), is_causal=causal, enable_gqa=True
        )
        assert device == "cpu" or "Overrideable" in y.grad_fn.name()
        return y, torch.autograd.grad(y.sin().sum(), inputs)

    assert_close(run(DEVICE), run("cpu"), check_device=False)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers(kind, no_fallback):
    def run(device):
        torch.manual_seed(0)
        layer = kind(4, 5, num_layers=2, bidirectional=True).to(device)
        y = layer(torch.randn(6, 3, 4).to(device))[0]
        return y, torch.autograd.grad(y.sum(), list(layer.parameters()))

    assert_close(run(DEVICE), run("cpu"), check_device=False)


def test_compiling_with_aot_eager(no_fallback):
    def forward(model, x):
        heads = x.view(1, 1, 5, 6)
        return model(nn.functional.scaled_dot_product_attention(heads, heads, heads)).sum()

    def run(device, function):
        model, x = network().to(device), torch.randn(5, 6).to(device).requires_grad_()
        return torch.autograd.grad(function(model, x), [x, *model.parameters()])

    compiled = torch.compile(forward, backend="aot_eager", fullgraph=True)
    assert_close(run(DEVICE, compiled), run("cpu", forward), check_device=False)


def test_a_script_may_end_right_after_backward(python):
    script = """
        import sys, torch, torch_backplane
        sys.setswitchinterval(2)
        x = torch.ones(3, device="backplane", requires_grad=True)
        (x * x).sum().backward()
    """
    assert python(script) == ""


def test_another_pytorch_is_refused_with_the_cure(python):
    output = python("import torch; torch.__version__ = '1.0'; import torch_backplane", status=1)
    assert "but this is 1.0" in output and "pip install --force-reinstall" in output
