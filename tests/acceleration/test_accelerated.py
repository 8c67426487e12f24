"""An accelerated model stays the model that its Python code describes."""

import copy
import inspect
import io
import random
import threading
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pictures import torchscript
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

from segtool import accelerate
from segtool.acceleration.accelerated import report

X = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
KEPT, SCALE = [], [1.0]


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


def block():
    return nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU())


class Net(nn.Module):
    def __init__(self, body=lambda self, x: x):
        super().__init__()
        self.blocks, self.body = nn.ModuleList([block()]), body
        self.scale, self.calls, self.seen = 2.0, 0, []
        self.recent, self.array = deque([1], maxlen=2), np.ones(2)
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


def queue(self, x):
    self.recent.append(len(self.recent) + 1)
    return x * sum(self.recent)


def count_in_numpy(self, x):
    self.array += 1
    return x * self.array[0]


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


def write_through_another_name(self, x):
    other = F.dropout((x + 1).mul_(2), training=False)
    same = other.add_(-3)
    other.flatten(1).clamp_(max=0.1)
    return same


def constrain(self, x):
    weight = self.blocks[0][0].weight
    weight.data = weight.data.renorm(2, 0, 0.25)
    return self.blocks[0](x)


def leave_a_loop(self, x):
    for _ in range(3):
        if (x := self.blocks[0](x)).mean() > 9:
            break
    return x


def viewing_gradient(self, x):
    class Viewing(Reversed):
        @staticmethod
        def backward(ctx, grad):
            return grad.view(-1).flip(0).view(grad.shape)

    return self.blocks[0](Viewing.apply(x))


def recover(self, x):
    try:
        return x * torch.linalg.cholesky(-x[0, 0].abs() - 1).sum()
    except RuntimeError:
        return x


def checkpointed(self, x):
    return checkpoint(lambda x: F.dropout(self.blocks[0](x)), x, use_reentrant=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "body",
    [
        lambda self, x: x if x.mean() > 9 else -x,
        lambda self, x: sum(x),
        lambda self, x: x * random.random() * torch.rand(1) * np.random.rand(),
        lambda self, x: x * torch.randn_like(x),
        lambda self, x: x if type(x) is torch.Tensor and type(self) is Net else -x,
        lambda self, x: x * x.detach().numpy().ravel("K")[5],
        lambda self, x: Reversed.apply(x),
        lambda self, x: torch.vmap(torch.sin)(x),
        lambda self, x: x * self.steps.add_(1),
        lambda self, x: x * random.sample(range(1, 9), 2)[0],
        lambda self, x: x * next(self.numbers),
        queue,
        count_in_numpy,
        swallow,
        half_frozen,
        write_through_a_view,
        write_through_another_name,
        count,
        remember,
        keep,
        constrain,
        leave_a_loop,
        viewing_gradient,
        checkpointed,
        lambda self, x: checkpoint(self.blocks[0], x, use_reentrant=False),
        lambda self, x: (x * torch.ones(2, 1, 1, 1, 1)).view(-1),
        recover,
    ],
)
def test_whatever_the_code_does_it_does_on_each_call_and_its_blocks_are_fused(body):
    stock = copy.deepcopy(model := Net(body))
    fast = accelerate(model, quiet=True)
    for each in model, stock:
        each.numbers = (n for n in range(1, 9))
    for seed in range(3):
        results = []
        for each in fast, stock:
            random.seed(seed), torch.manual_seed(seed), np.random.seed(seed)
            out = each(x := X.clone().requires_grad_())["out"]
            gradient = torch.autograd.grad(out.square().sum(), x)
            results.append([out, gradient, each.calls, each.seen, each.state_dict()])
        close(*results)
    assert {chain.summary for chain in report(fast).chains} == {"conv + norm + relu"}
    assert not any("_compiled_call_impl" in vars(module) for module in model.modules())


def test_a_hooked_activation_has_its_gradient():
    model, found = nn.Sequential(block(), block()), []
    model[0].register_forward_hook(lambda _, x, out: found.append(out))
    fast = accelerate(model, quiet=True)
    close(*(torch.autograd.grad(each(X).square().sum(), found[-1]) for each in (fast, model)))


def test_a_patched_class_is_obeyed_and_a_failure_leaves_gradients_on(monkeypatch):
    fast = accelerate(model := block().eval(), quiet=True)
    fast(X)
    monkeypatch.setattr(nn.ReLU, "forward", lambda self, x: x.tanh())
    close(fast(X), model(X))
    with pytest.raises(RuntimeError, match="positive-definite"):
        accelerate(Net(torch.no_grad()(lambda self, x: torch.linalg.cholesky(-x))))(X)
    assert torch.is_grad_enabled()


def test_settings_are_followed_wherever_they_are_kept():
    model = Net(lambda self, x: x / self.config.options["head"][0] * SCALE[0]).eval()
    model.config = SimpleNamespace(options={"head": [1.0]})
    fast = accelerate(model, quiet=True)
    for value in 1.0, 2.0, 3.0:
        for holder in model.config.options["head"], SCALE:
            holder[0] = value
            close(fast(X), model(X))


def test_a_wrapped_forward_and_a_hook_on_all_modules_are_obeyed():
    stock = copy.deepcopy(model := block().eval())
    fast = accelerate(model, quiet=True)
    fast(X)
    with nn.modules.module.register_module_forward_hook(lambda _, x, out: out + 1):
        close(fast(X), stock(X))
    for pick in lambda m: m[0], lambda m: m:
        for each in pick(fast), pick(stock):
            each.forward = lambda x, inner=each.forward: 2 * inner(x)
        close(fast(X), stock(X))
        assert report(fast).chains


def test_a_call_that_fails_raises_the_models_own_error_and_the_next_is_fused():
    fast = accelerate(model := Net(), quiet=True)
    with pytest.raises(RuntimeError, match="to have 3 channels, but got 2"):
        fast(X[:, :2])
    close(fast(X), model(X))
    assert report(fast).chains


def test_it_is_a_backend_of_torch_compile():
    model = block().eval()
    compiled, expected = torch.compile(model, backend="segtool", dynamic=True), model(X)
    compiled(X)
    with torch.profiler.profile() as seen:
        close(compiled(X), expected)
    assert not {"aten::conv2d", "aten::batch_norm"} & {event.name for event in seen.events()}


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
    hook.remove()
    close(fast(X), model(X))
    assert len(seen) == 2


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
    assert inspect.signature(fast.forward) == inspect.signature(model.forward)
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
    assert vars(copy.copy(fast)) is not vars(fast)
    assert torch.equal(other(X), expected) and report(other).chains
    assert b"segtool" not in file.getvalue()
    close(torch.load(io.BytesIO(file.getvalue()), weights_only=False)(X), expected)


def test_code_that_asks_for_exact_types_sees_the_stock_ones():
    class Picking(nn.Sequential):
        def forward(self, x):
            return next(layer for layer in self if type(layer) is nn.Conv2d)(x if len(x) else -x)

    fast, seen = accelerate(model := Picking(*block()), quiet=True), []
    close(fast(X), model(X))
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
    close(exported.module()(X), model(X))
    close(torch.func.vmap(fast)(X[:, None]), model(X)[:, None])
    with torch.autocast("cpu"):
        assert torch.equal(fast(X), model(X))


@pytest.mark.filterwarnings("ignore")
def test_a_trace_is_of_the_stock_model():
    traced = torchscript("trace")(accelerate(block().eval(), quiet=True), X)
    assert "segtool::" not in str(traced.inlined_graph)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: nn.Sequential(nn.LazyConv2d(3, 3, padding=1), nn.ReLU()), "lazy layers"),
        (
            lambda: nn.Sequential(nn.utils.weight_norm(block()[0]), block()),
            "1 x conv, 1 x conv-norm-relu",
        ),
        (
            lambda: nn.Sequential(parametrizations.weight_norm(block()[0]), block()),
            "1 x conv, 1 x conv-norm-relu",
        ),
        (lambda: torchscript("script")(block()), "TorchScript"),
        (lambda: nn.Linear(8, 2), "no nn.Conv2d"),
    ],
)
def test_unusual_layers_work_and_are_named(make, said, capsys):
    fast = accelerate(model := make())
    for _ in range(2):
        close(fast(X), model(X))
    assert said in capsys.readouterr().err


def test_another_thread_can_run_a_model_while_this_one_is_read():
    other, results = block().eval(), []

    def body(self, x):
        thread = threading.Thread(target=lambda: results.append(other(X)))
        thread.start(), thread.join()
        return x

    accelerate(Net(body))(X)
    assert torch.equal(results[0], other(X))
