"""The crop and batch that suit a network and a device."""

import torch

from segtool.config.draft import Draft
from segtool.devices import memory_of
from segtool.model import costs
from segtool.tasks import task_of

_GPU_CROP, _CPU_CROP, _CPU_PIXELS = 128, 64, 1 << 14
_MOST_CPU_PIXELS = 1 << 17
# Of the pooling grid. In a smaller crop, all that the deepest layers see is edge.
_FEWEST_CELLS = 4


def fit_sizes(draft: Draft, device: torch.device, inherited: bool) -> None:
    """Presets suit a CPU. Sizes that are `inherited` from a model may be a GPU's."""
    config, least = draft.config, _FEWEST_CELLS * draft.config.model.grid
    crop, batch = config.train.crop, config.train.batch
    keeps_crop = draft.chose("train", "crop") or ("train", "crop") in draft.fitted
    if not (keeps_crop or inherited) and crop < least:
        crop, batch = least, max(batch * crop**2 // least**2, 2)
    if device.type != "cpu":
        crop = crop if keeps_crop else max(crop, _GPU_CROP)
        fitting = memory_of(device) // 3 // costs.memory(config.model, 1, crop, crop, training=True)
        batch = max(batch, min(task_of(config).sampler.gpu_pixels // crop**2, fitting, 256))
    elif inherited and batch * crop**2 >= _MOST_CPU_PIXELS:
        crop = crop if keeps_crop else min(crop, max(_CPU_CROP, least))
        batch = max(_CPU_PIXELS // crop**2, 2)
    draft.fit("train", crop=crop, batch=batch)
