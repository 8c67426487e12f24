"""From the network's two outputs to numbered objects."""

import numpy as np
import torch
from torch import Tensor

from segtool.images.values.tensors import received


def maps_of(scores: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Of a batch of one: what is inside an object, and its depth from 0 to 255."""
    inside, depth = scores[0].float()
    return received(inside > 0), received(depth.sigmoid().mul_(255).round_().to(torch.uint8))
