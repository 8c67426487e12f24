"""Max unpooling."""

from torch import Tensor

from segtool.ops.geometry import batched, is_channels_last
from segtool.ops.registry import define_pair
from segtool.ops.switches import Switches

# Where windows name one position, `last_wins` gives it to the last. Otherwise they add up, as max
# pooling's gradients do.
gather, scatter = define_pair("gather", "scatter", "Tensor switches", "bool last_wins")


def max_unpool2d(values: Tensor, switches: Switches) -> Tensor:
    """Put each value where its switch says, in zeros of the pooled input's size."""
    x = batched("max_unpool2d", values)
    if not isinstance(switches, Switches):
        raise TypeError(
            f"max_unpool2d: switches must come from max_pool2d or Switches.from_indices, "
            f"got {type(switches).__name__}"
        )
    # One channel or one pixel is in both layouts at once, so the pooled input's layout stands.
    either = x.shape[1] == 1 or x.shape[2] * x.shape[3] == 1
    channels_last = switches.geometry.channels_last if either else is_channels_last(values)
    switches = switches.fitted("max_unpool2d", values, channels_last)
    out: Tensor = scatter(x, list(switches.geometry), switches.packed, True)
    return out if values.dim() == 4 else out.squeeze(0)
