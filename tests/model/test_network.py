import pytest
import torch
from pictures import PLAIN, ROUNDED, random_model
from torch.utils.checkpoint import checkpoint

from segtool import build_model, ops
from segtool.bench.costs import saved_for_backward
from segtool.config.file import load_config, preset_names

SMALL_SEGNET = "segnet", "model.encoder=[[8, 8], [24, 24]]", "model.decoder=[[24, 8], [8]]"
VARIANTS = [
    *((name,) for name in preset_names() if name != "segnet"),
    (ROUNDED,),
    SMALL_SEGNET,
    ("self-denoise", "model.batch_norm=true", "model.channels=1"),
    ("self-denoise", "model.pooling=average"),
    ("denoise", "model.smooth=true", "model.shrink=2"),
    (
        *SMALL_SEGNET,
        "model.smooth=true",
        "model.means=[0.1, 0.5, 0.6]",
        "model.spreads=[1, 2, 0.5]",
    ),
]


def without_odds(model):
    return [p for name, p in model.named_parameters() if not name.startswith("odds.")]


def test_the_presets_are_all_there_and_default_keeps_its_limits():
    expected = {
        "default",
        "segnet-basic",
        "segnet",
        "bottleneck",
        "denoise",
        "self-denoise",
        "compact",
        "segment",
        "objects",
    }
    assert set(preset_names()) == expected
    default = load_config("default").model
    assert len(default.encoder) >= 3 and not default.skips and default.latent_per_pixel <= 1
    assert len(load_config("segnet").model.blocks) == 26


@pytest.mark.parametrize("preset", preset_names())
def test_any_size_comes_back_in_its_own_layout(preset):
    arch = (model := build_model(preset)).config.model
    assert sum(p.numel() for p in without_odds(model)) == arch.parameters
    for size in (1, 1), (1, 7), (33, 18):
        for layout in torch.contiguous_format, torch.channels_last:
            out = model(torch.rand(1, arch.channels, *size).contiguous(memory_format=layout))
            assert out.shape == (1, arch.output_channels, *size)
            assert out.is_contiguous(memory_format=layout)


@pytest.mark.parametrize("variant", VARIANTS, ids=" ".join)
@pytest.mark.parametrize("training", [False, True])
def test_outputs_and_gradients_match_the_stock_model(instruction_set, variant, training):
    model = random_model(*variant).train(training)
    stock = model.stock().double()
    x = torch.rand(2, model.config.model.channels, 19, 25, requires_grad=True)
    seed = torch.randn(2, model.config.model.output_channels, 19, 25)
    results = []
    for network, given in (model, x), (stock, x.double()):
        out = network(given)
        grads = torch.autograd.grad(out, [x, *without_odds(network)], seed.to(out))
        results.append([out, *grads, *network.buffers()])
    for ours, exact in zip(*results, strict=True):
        assert (ours - exact).abs().max() <= 1e-4 * max(exact.abs().max(), 1)


@pytest.mark.parametrize(
    "variant",
    [
        ("default",),
        ("denoise",),
        ("denoise", "model.encoder=[[8], [12]]", "model.decoder=[[8], []]", "model.rounds=2"),
        ("denoise", "model.encoder=[[3, 4], [9]]", "model.decoder=[[4], [3, 2]]"),
        ("default", "model.decoder_relu=false", "model.linear_learns=true", "model.bias=true"),
        ("default", "model.kernel=1", "model.output_kernel=5"),
    ],
    ids=" ".join,
)
def test_a_round_as_one_node_gives_the_same_gradients(fused_backend, variant):
    model, x = random_model(*variant).train(), torch.rand(2, 3, 21, 26, requires_grad=True)

    def results():
        with saved_for_backward(model, (sizes := []).append):
            out = model(x)
        return sum(sizes), [out, *torch.autograd.grad(out.square().sum(), [x, *model.parameters()])]

    kept, by_layers = results()
    model.chain()
    kept_now, chained = results()
    assert kept_now < kept  # It needs no gates.
    torch.testing.assert_close(chained, by_layers, rtol=1e-4, atol=1e-4)


def test_the_stock_model_has_only_stock_layers_and_folds_to_the_same_result():
    stock, x = random_model(*SMALL_SEGNET).stock(), torch.rand(1, 3, 9, 9)
    leaves = [module for module in stock.modules() if not list(module.children())]
    assert all(type(module).__module__.startswith("torch.nn") for module in leaves)
    expected = stock(x)
    for block in stock.blocks():
        block.fold()
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in stock.modules())
    torch.testing.assert_close(stock(x), expected)


@pytest.mark.parametrize(
    ("preset", "limit"), [("default", 0.205), ("segnet-basic", 0.425), ("segnet", 0.445)]
)
def test_less_is_kept_for_backward(preset, limit):
    model, kept = build_model(preset), []
    for network in model, model.stock():
        sizes = []
        with saved_for_backward(network, sizes.append):
            network(torch.rand(2, 3, 64, 64))
        kept.append(sum(sizes))
    assert kept[0] <= limit * kept[1]


def test_a_batch_norm_output_changed_in_place_is_kept_and_not_made_again():
    norm, weight = torch.nn.BatchNorm2d(8), torch.randn(8, 8, 3, 3, requires_grad=True)
    x = torch.randn(2, 8, 6, 6)
    changed = ops.batch_norm2d(x, norm)
    changed.detach().fill_(1)
    grads = (torch.autograd.grad(ops.conv2d(y, weight).sum(), weight) for y in (changed, x * 0 + 1))
    torch.testing.assert_close(*grads)


@pytest.mark.parametrize("variant", [("default",), SMALL_SEGNET])
def test_the_fused_model_survives_torch_compile_and_autocast(variant):
    model, x = random_model(*variant).train(), torch.rand(2, 3, 16, 16)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    grads = (torch.autograd.grad(f(x).sum(), model.parameters()) for f in (compiled, model))
    torch.testing.assert_close(*grads)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = model(x)
    assert rounded.dtype == torch.float32 and not torch.equal(rounded, model(x))


def test_activation_checkpointing_gives_the_same_gradients():
    model, x = random_model(*SMALL_SEGNET).train(), torch.rand(2, 3, 9, 9)
    outputs = model(x), checkpoint(model, x, use_reentrant=False)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), model.parameters()) for y in outputs))


def test_a_network_with_other_channels_adopts_weights_and_sees_grey_alike():
    colour, grey = (
        random_model("default", *PLAIN, *more)
        for more in ((), ("model.channels=1", "model.outputs=2"))
    )
    grey.adopt(colour)
    x = torch.rand(1, 1, 16, 16)
    expected = colour(x.expand(-1, 3, -1, -1)).mean(1, keepdim=True).expand(-1, 2, -1, -1)
    torch.testing.assert_close(grey(x), expected)


@pytest.mark.parametrize("preset", ["default", ROUNDED, "bottleneck"])
def test_the_code_is_all_that_the_decoder_needs(preset):
    model, x = random_model(preset), torch.rand(2, 3, 21, 26)
    code, shape = model.encode(x), model.architecture
    assert code.latent.shape == (2, 64 * shape.latent_per_pixel, 3, 4)
    assert len(code.bridges) == 3 * shape.rounds and all(b.skip is None for b in code.bridges)
    bits = sum(8 * b.switches.nbytes for b in code.bridges if b.switches)
    assert bits == pytest.approx(2 * 21 * 26 * shape.switch_bits_per_pixel, rel=0.15)
    assert torch.equal(model.decode(code), model(x))


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_a_flat_colour_comes_back_exactly_at_any_size_whatever_the_weights(channels):
    model = random_model("default", f"model.channels={channels}")
    x = torch.rand(2, channels, 1, 1).round().expand(-1, -1, 19, 26)
    torch.testing.assert_close(model(x), x, rtol=0, atol=1e-4)


def test_a_full_linear_branch_loses_nothing_and_overlap_starts_as_none():
    x = torch.rand(1, 3, 16, 24)
    torch.testing.assert_close(
        build_model(load_config("default", ["model.linear=3"]))(x, rounds=0), x
    )
    plain, lapped = (random_model("bottleneck", f"model.linear_overlap={n}") for n in (0, 4))
    torch.testing.assert_close(lapped(x, rounds=0), plain(x, rounds=0))


def test_a_latent_from_elsewhere_gets_a_gradient_at_its_zeros():
    model = random_model()
    code = model.encode(torch.rand(1, 3, 16, 16))
    latent = code.latent.detach().requires_grad_()
    model.decode(code._replace(latent=latent)).sum().backward()
    assert latent.grad[latent == 0].abs().max() > 0
