"""What every op promises, from its record."""

import pytest
import torch

from segtool.ops.records import OPS, launchers


@pytest.mark.parametrize("name", [name for name in OPS if name != "soap"])
def test_an_ops_samples_give_torchs_results_and_gradients(name, any_device):
    picture = torch.randn(2, 5, 8, 10, device=any_device).to(memory_format=torch.channels_last)
    samples = list(OPS[name].samples(picture))
    assert samples
    for sample in samples:
        x = sample.x.detach().requires_grad_()
        ours, right = sample.ours(x), sample.stock(x)
        torch.testing.assert_close(ours, right, rtol=1e-4, atol=1e-4)
        # Torch gives a gradient to an overwritten value too, and a wrong one on CUDA to an average.
        if ours.requires_grad and "3x3/2" not in sample.name:
            seed = torch.randn_like(ours)
            grads = (torch.autograd.grad(out, x, seed)[0] for out in (ours, right))
            torch.testing.assert_close(*grads, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", OPS)
def test_an_op_has_its_launchers_in_the_reference_and_in_each_backend(name):
    op = OPS[name]
    for folder in "reference", *op.backends:
        if folder == "cuda":
            pytest.importorskip("triton")
        for launcher in op.launchers:
            assert getattr(launchers(folder), launcher).__name__ == launcher
