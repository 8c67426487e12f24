import torch
from torch.nn import functional as F

from segtool.tasks.segment.loss import mask_loss


def test_the_written_gradient_is_autograds():
    scores = (3 * torch.randn(2, 4, 9, 7)).requires_grad_()
    labels, shares = torch.randint(0, 4, (2, 9, 7)), torch.tensor([0.5, 0.3, 0.15, 0.05])
    loss = mask_loss(scores, labels, tuple(shares.tolist()))

    truth = F.one_hot(labels, 5)[..., 1:].movedim(3, 1)
    chances = scores.softmax(1) * (labels > 0)[:, None]
    steady = 0.3 * shares * truth.sum() + 1
    dice = (2 * (chances * truth).sum((0, 2, 3)) + steady) / (
        (chances + truth).sum((0, 2, 3)) + steady
    )
    entropy = F.cross_entropy(scores, labels - 1, shares**-0.4, ignore_index=-1)
    ours, plain = (
        (objective, torch.autograd.grad(100 * objective, scores))
        for objective in (loss.objective, entropy + 1 - dice.mean())
    )
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(loss.total / loss.terms, entropy)
