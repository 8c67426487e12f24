"""An accelerated model stays the model that its Python code describes."""

import copy
import io
import random
import threading

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

from segtool import accelerate
from segtool.acceleration.views import report

X = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
KEPT = []


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


def block():
    return nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU())


class Net(nn.Module):
    def __init__(self, body=lambda self, x: x):
        super().__init__()
        self.blocks, self.body = nn.ModuleList([block()]), body
        self.scale, self.calls, self.seen = 2.0, 0, []
        self.register_buffer("steps", torch.zeros(()))
        self.register_buffer("unsaved", torch.ones(()), persistent=False)
        self.unused = nn.Linear(1, 1)

    def forward(self, x, mask=None, *, twice=False):
        for each in self.blocks:
            x = each(x)
        if mask is not None:
            x = x * mask
        x = F.dropout(self.body(self, x), 1.0, self.training and twice)
        return {"out": x * self.scale * self.unsaved, "twice": twice}

    def describe(self):
        return f"scale {self.scale}"


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, grad):
        return -grad


def count(self, x):
    self.calls += 1
    return x * self.calls


def remember(self, x):
    self.seen.append(x.detach())
    return x * len(self.seen)


def keep(self, x):
    KEPT.append(x)
    return x


def half_frozen(self, x):
    with torch.no_grad():
        frozen = x * 2
    return x * frozen


def write_through_a_view(self, x):
    x = x + 1
    x.view(-1).mul_(2)
    return x


def swallow(self, x):
    try:
        return x if x.sum() < 0 else x + 1
    except Exception:
        return x


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda self, x: x if x.mean() > 9 else -x, "it branches on a tensor or its size"),
        (swallow, "it branches on a tensor or its size"),
        (lambda self, x: sum(x), "it loops over a tensor or its size"),
        (lambda self, x: x * len(x), "fx cannot follow it"),
        (lambda self, x: x * random.random(), "it draws random numbers"),
        (lambda self, x: x * torch.rand(1), "it makes a tensor of its own"),
        (lambda self, x: x if isinstance(x, torch.Tensor) else -x, "it asks for a value's type"),
        (lambda self, x: x if torch.is_tensor(x) else -x, "it asks for a value's type"),
        (lambda self, x: Reversed.apply(x), "it has a gradient of its own"),
        (lambda self, x: checkpoint(torch.sin, x, use_reentrant=False), ""),
        (half_frozen, "it changes the gradient mode"),
        (write_through_a_view, "it writes through a view"),
        (count, "it changes an attribute"),
        (remember, "it changes an attribute"),
        (keep, "it keeps a tensor for later"),
    ],
)
def test_code_that_a_graph_would_miss_still_runs_and_its_blocks_are_fused(body, reason):
    stock = copy.deepcopy(model := Net(body))
    fast = accelerate(model, quiet=True)
    for seed in range(2):
        results = []
        for each in fast, stock:
            random.seed(seed), torch.manual_seed(seed)
            out = each(x := X.clone().requires_grad_())["out"]
            results.append([out, torch.autograd.grad(out.square().sum(), x), each.calls])
        close(*results)
    found = report(fast)
    assert found.left[""].startswith(reason)
    assert [*found.chains.values()] == [["blocks.0.0", "blocks.0.1", "blocks.0.2"]]
    assert "isinstance" not in globals()


def test_a_buffer_that_the_code_updates_is_updated_once_a_call():
    fast = accelerate(Net(lambda self, x: x * self.steps.add_(1)), quiet=True)
    fast(X), fast(X)
    assert fast.steps == 2 and not report(fast).left


def test_arguments_modes_and_later_changes_are_followed():
    fast = accelerate(model := Net(), quiet=True)
    changes = [
        lambda: None,
        model.eval,
        fast.train,
        lambda: setattr(model, "scale", 3.0),
        lambda: setattr(fast, "unsaved", torch.tensor(5.0)),
        lambda: model.blocks.append(block()),
        lambda: fast.blocks.__setitem__(0, block()),
        lambda: setattr(model.blocks[0][0], "padding_mode", "circular"),
    ]
    for change in changes:
        change()
        close(fast(X), model(X))
        assert report(fast).chains and "" not in report(fast).left
        close(fast(X, X > 0, twice=True), model(X, X > 0, twice=True))
    model.double()
    close(fast(X.double()), model(X.double()))


def test_hooks_run_whenever_they_were_added():
    fast, seen = accelerate(model := Net(), quiet=True), []
    fast(X)
    hook = model.blocks[0][0].register_forward_hook(lambda _, x, out: seen.append(out) or -out)
    close(fast(X), model(X))
    close(*seen)
    assert report(fast).left["blocks.0.0"] == "it has hooks"
    hook.remove()
    fast(X)
    assert not report(fast).left


def test_what_a_child_leaves_in_an_attribute_is_never_stale():
    class Noting(nn.Module):
        loss = 0

        def forward(self, x):
            self.loss = x.mean() if x.dim() == 4 else 0
            return x

    model = Net(lambda self, x: self.child(x) + self.child.loss).eval()
    model.child = Noting()
    fast = accelerate(model, quiet=True)
    for x in X, X + 1:
        close(fast(x), model(x))


def test_it_is_still_the_model():
    fast = accelerate(model := Net().eval(), quiet=True)
    assert isinstance(fast, Net) and fast.describe() == "scale 2.0" and repr(fast) == repr(model)
    assert [*fast.state_dict()] == [*model.state_dict()]
    assert all(a is b for a, b in zip(fast.parameters(), model.parameters(), strict=True))
    assert type(model) is Net and type(model.blocks[0]) is nn.Sequential
    fast(X)
    fast.load_state_dict((other := Net().eval()).state_dict(), assign=True)
    close(fast(X), other(X))
    close(fast.blocks[0][:2](X), other.blocks[0][:2](X))
    close(accelerate(fast, quiet=True)(X), other(X))


def test_a_copy_is_accelerated_and_a_saved_model_is_stock():
    fast = accelerate(block().eval(), quiet=True)
    expected, other, file = fast(X), copy.deepcopy(fast), io.BytesIO()
    torch.save(fast, file)
    nn.init.zeros_(fast[0].weight)
    assert torch.equal(other(X), expected) and report(other).chains
    assert b"segtool" not in file.getvalue()
    close(torch.load(io.BytesIO(file.getvalue()), weights_only=False)(X), expected)


def test_code_that_asks_for_exact_types_sees_the_stock_ones():
    class Picking(nn.Sequential):
        def forward(self, x):
            return next(layer for layer in self if type(layer) is nn.Conv2d)(x if len(x) else -x)

    fast, seen = accelerate(model := Picking(*block()), quiet=True), []
    assert torch.equal(fast(X), model(X))
    fast.apply(lambda module: seen.append(type(module)))
    assert nn.Conv2d in seen and [*fast.modules()] == [*model.modules()]


def test_a_list_that_is_passed_in_is_filled_and_a_generator_is_drawn_from():
    class Filling(nn.Sequential):
        def forward(self, x, skips):
            skips.append(self[0](x))

    fast, skips = accelerate(Filling(block()), quiet=True), []
    fast(X, skips), fast(X, skips)
    assert len(skips) == 2
    model = Net(lambda self, x: x * self.dice.random())
    model.dice = random.Random(0)
    fast = accelerate(model, quiet=True)
    assert not torch.equal(fast(X)["out"], fast(X)["out"])


@pytest.mark.filterwarnings("ignore")
def test_other_tools_see_the_stock_model():
    fast = accelerate(model := block().eval(), quiet=True)
    exported = torch.export.export(fast, (X,))
    assert "ops.segtool" not in str(exported.graph)
    assert "segtool::" not in str(torch.jit.trace(fast, X).inlined_graph)
    close(exported.module()(X), model(X))
    close(torch.func.vmap(fast)(X[:, None]), model(X)[:, None])
    with torch.autocast("cpu"):
        assert torch.equal(fast(X), model(X))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: nn.Sequential(nn.LazyConv2d(3, 3, padding=1), nn.ReLU()), "lazy layers"),
        (lambda: nn.Sequential(nn.utils.weight_norm(block()[0]), block()), "it has hooks: 0"),
        (lambda: nn.Sequential(parametrizations.weight_norm(block()[0]), block()), "changed"),
        (lambda: torch.jit.script(block()), "TorchScript"),
        (lambda: nn.Linear(8, 2), "no plain nn.Conv2d"),
    ],
)
def test_unusual_layers_work_and_are_named(make, said, capsys):
    fast = accelerate(model := make())
    assert said in capsys.readouterr().err
    for _ in range(2):
        close(fast(X), model(X))


def test_another_thread_can_run_a_model_while_this_one_is_read():
    other, results = block().eval(), []

    def body(self, x):
        thread = threading.Thread(target=lambda: results.append(other(X)))
        thread.start(), thread.join()
        return x

    accelerate(Net(body))
    assert torch.equal(results[0], other(X))
