import pytest
import torch
from pictures import ROUNDED, random_model

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


@pytest.mark.parametrize(
    "variant",
    [
        ("default",),
        ("segnet-basic",),
        ("bottleneck",),
        (ROUNDED,),
        ("segment", "model.shrink=2", "model.means=[0.1, 0.5, 0.6]", "model.spreads=[1, 2, 3]"),
        ("denoise", "model.smooth=true", "model.batch_norm=true"),
        (
            "denoise",
            "model.pooling=average",
            "model.channels=5",
            "model.outputs=2",
            "model.residual=false",
        ),
        ("denoise", "model.channels=1"),
        *[
            ("default", "model.linear=0", "model.bias=true", f"model.output_kernel={kernel}")
            for kernel in (1, 5, 7)
        ],
        ("self-denoise", "model.batch_norm=true", "model.clamp_input=true"),
    ],
    ids=" ".join,
)
def test_onnx_runtime_matches_at_any_batch_and_size(variant):
    from segtool.model.onnx_graph import to_onnx

    model = random_model(*variant)
    graph = to_onnx(model)
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(graph)
    for batch, *size in (1, 1, 1), (2, 37, 21), (3, 16, 32):
        x = torch.rand(batch, model.config.model.channels, *size) * 1.2 - 0.1
        (out,) = session.run(["output"], {"image": x.numpy()})
        torch.testing.assert_close(torch.from_numpy(out), model(x), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "variant", [("default",), ("bottleneck",), ("segment", "model.shrink=4")], ids=" ".join
)
def test_both_runtimes_match_at_odd_and_tiny_sizes(variant):
    from segtool.bench.runtimes import runtimes

    model = random_model(*variant)
    for size in (3, 1), (37, 21):
        runs = runtimes(model, x := torch.rand(1, 3, *size))
        assert len(runs) == 2
        for run in runs.values():
            torch.testing.assert_close(run(), model(x), rtol=0, atol=1e-4)


@pytest.mark.parametrize("preset", ["default", "denoise"])
def test_both_runtimes_break_the_ties_of_flat_areas_and_stripes_as_the_model_does(preset):
    """Behind a linear branch, it is that branch's rounding that would break them."""
    from segtool.bench.runtimes import runtimes

    model, x = random_model(preset, "model.linear=0"), torch.full((1, 3, 97, 99), 0.8)
    x[..., :40, ::2], x[..., 61::2, 50:] = 0.1, 0.3
    for run in runtimes(model, x).values():
        assert (run() - model(x)).abs().max() < 1e-4
