"""Each convolution of the presets, as calls of the CUDA launchers on tensors that hold anything."""

from typing import NamedTuple

import torch

from segtool.config.file import load_config
from segtool.config.steps import Block
from segtool.ops import records
from segtool.ops.arguments import Conv, Finish
from segtool.ops.fused_conv import launch_backward
from segtool.ops.geometry import halving, new_image

cuda = records.launchers("cuda")
USES = {
    "infer": (torch.float16, 1, 2048, ["default", "denoise", "segment", "segnet-basic", "segnet"]),
    "train": (torch.bfloat16, 32, 128, ["default", "denoise"]),
}


class Layer(NamedTuple):
    use: str
    way: str
    spec: Block

    def __str__(self):
        s = self.spec
        ends = "unpool " * ("unpool" in s.steps) + "{}" + " pool" * ("max_pool" in s.steps)
        shape = f"{s.inputs}>{s.outputs} {s.kernel}x{s.kernel}"
        return f"{self.use} {self.way} {ends.format(shape)}"

    def conv(self, batch=None):
        s, (dtype, usual, side, _) = self.spec, USES[self.use]
        side >>= s.level + ("bilinear" in s.steps)
        return Conv(batch or usual, side, side, s.inputs, s.outputs, s.kernel, False, dtype)

    def launcher(self, device, batch=None):
        s, c = self.spec, self.conv(batch)
        g, up, down = halving(c.height, c.width), "unpool" in s.steps, "max_pool" in s.steps

        def image(channels, small):
            like = torch.empty(c.batch, device=device, dtype=c.dtype if channels > 3 else None)
            return new_image(like, channels, *(g[3:5] if small else g[1:3]), 1).normal_()

        x, out = image(s.inputs, up), image(s.outputs, down)
        switches = g.new_switches(x if up else out).random_()
        weight = torch.randn(s.outputs, s.inputs, s.kernel, s.kernel, device=device)
        if self.way == "forward":
            adds = s.grows and (s.skip or s.outputs == 3)
            scale = weight.new_ones(s.outputs) if "norm" in s.steps else None
            shift = weight.new_ones(s.outputs) if s.bias or "norm" in s.steps else None
            terms = out.clone() if adds else None, scale, shift, "relu" in s.steps
            finish = Finish(out, *terms, switches if down else None)
            if up:
                return lambda: cuda.sparse_conv(c, x, switches, weight, finish)
            return lambda: cuda.dense_conv(c, x, weight, finish)
        finish = Finish(x.clone(), gate=x if s.inputs > 3 else None)
        wanted = (finish, None) if self.way == "input" else (None, weight.clone())
        ends = switches if up else None, switches if down else None
        return lambda: launch_backward(c, x, weight, *ends, out, *wanted)


def layers():
    found = {}
    for use, (*_, presets) in USES.items():
        for preset in presets:
            blocks = load_config(preset).model.blocks
            if preset == "segnet-basic":  # As its last two layers are merged.
                blocks.append(blocks[-2]._replace(outputs=3, steps=("unpool", "conv"), bias=True))
            for spec in blocks:
                for way in ["forward", "input", "filter"][: 1 if use == "infer" else 3]:
                    found.setdefault(str(layer := Layer(use, way, spec)), layer)
    return [*found.values()]
