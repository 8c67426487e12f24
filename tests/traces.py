"""What stands in for CUDA graphs on a CPU: torch's ops, recorded once and replayed on the same
memory. As on a GPU, a number from Python stays as it was, and reading a tensor is an error."""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

HOST_READS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "is_nonzero"}


class _Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.overloadpacket.__name__ in HOST_READS:
            raise RuntimeError(f"{op} waits for the device")
        given = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}))
        result = op(*args, **(kwargs or {}))
        if torch.Tag.inplace_view not in op.tags:
            self.calls.append((op, given, tree_map_only(torch.Tensor, torch.Tensor.detach, result)))
        return result


class Traces:
    """Has the methods of `Graphs`."""

    rehearsal = staticmethod(nullcontext)

    def __init__(self, device):
        pass

    def close(self):
        pass

    def capture(self, work):
        with _Recording() as recording:
            result = work()

        @torch.inference_mode()
        def replay():
            for op, (args, kwargs), kept in recording.calls:
                made = tree_leaves(op(*args, **kwargs))
                for old, new in zip(tree_leaves(kept), made, strict=True):
                    if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)

        return replay, result
