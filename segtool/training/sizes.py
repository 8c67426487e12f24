"""The crop and batch that suit a network and a device."""

import torch

from segtool.config.tables import Config
from segtool.devices import memory_of
from segtool.model import costs
from segtool.tasks import task_of

# Below about this many pixels, a GPU's step is all launches.
_GPU_CROP, _GPU_PIXELS, _GPU_PIXELS_OF_MASKS = 128, 1 << 19, 1 << 18
_CPU_CROP, _CPU_PIXELS, _CPU_PIXELS_OF_MASKS = 64, 1 << 14, 3 << 14
# Of the pooling grid. In a smaller crop, all that the deepest layers see is edge.
_FEWEST_CELLS = 4


def sized_for(device: torch.device, config: Config, chosen: set[str], inherited: bool) -> Config:
    """With a crop and a batch that suit the network and the device, unless `chosen`.

    Presets suit a CPU. Sizes that are `inherited` from a model may be a GPU's.
    """
    crop, batch = config.train.crop, config.train.batch
    segments = task_of(config).guide == "masks"  # Its crop follows from its classes' shapes.
    keeps_crop = segments or "crop" in chosen
    if not (keeps_crop or inherited) and crop < (least := _FEWEST_CELLS * config.model.grid):
        crop, batch = least, max(batch * crop**2 // least**2, 2)
    if device.type != "cpu":
        crop = crop if keeps_crop else max(crop, _GPU_CROP)
        wanted = (_GPU_PIXELS_OF_MASKS if segments else _GPU_PIXELS) // crop**2
        fitting = memory_of(device) // 3 // costs.memory(config.model, 1, crop, crop, training=True)
        batch = max(batch, min(wanted, fitting, 256))
    elif inherited and batch * crop**2 >= _GPU_PIXELS_OF_MASKS // 2:
        crop = crop if keeps_crop else min(crop, max(_CPU_CROP, _FEWEST_CELLS * config.model.grid))
        batch = max((_CPU_PIXELS_OF_MASKS if segments else _CPU_PIXELS) // crop**2, 2)
    return config.changed("train", crop=crop, **({} if "batch" in chosen else {"batch": batch}))
