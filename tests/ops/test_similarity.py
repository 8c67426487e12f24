import pytest
import torch
from skimage.metrics import structural_similarity

from segtool.ops.similarity import similarity


@pytest.mark.parametrize("shape", [(1, 3, 7, 7), (2, 1, 9, 40), (1, 5, 70, 61)])
def test_each_window_scores_as_in_scikit_image(any_device, shape):
    x = torch.rand(shape)
    y = x + 0.1 * torch.randn(shape)
    planes = (t.flatten(0, 1).double().numpy() for t in (x, y))
    wanted = structural_similarity(*planes, data_range=1, channel_axis=0, full=True)[1]
    found = similarity(x.to(any_device), y.to(any_device), (7, 7)).flatten(0, 1).cpu()
    torch.testing.assert_close(found, torch.from_numpy(wanted[:, 3:-3, 3:-3]).float())


def test_a_window_must_fit():
    with pytest.raises(ValueError, match="hold windows"):
        similarity(torch.ones(1, 1, 6, 9), torch.ones(1, 1, 6, 9), (7, 7))
