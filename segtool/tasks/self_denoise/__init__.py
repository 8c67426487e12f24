"""Learning to denoise from noisy pictures alone.

Each picture's noise is measured, and more like it is added to stand-ins for clean pictures. At
first these are the built-in model's results, and then the model's own, shrunk less and less:
shrinking gives back the sharpness that denoising took.
"""

from typing import Any

from segtool.images.sheet import Panel
from segtool.model.network import Network
from segtool.tasks.denoise.head import DenoiserHead
from segtool.tasks.denoise.objective import DenoiserObjective
from segtool.tasks.parts import Metric, Model, Task
from segtool.tasks.self_denoise.fitting import NoiseFitting
from segtool.tasks.self_denoise.sampler import SceneSampler


class _Objective(DenoiserObjective):
    metric = Metric("psnr", "simulated PSNR", "dB", ranks=False)
    shift = 60.0  # Its stand-ins are few, and their brightness is not to be learnt.
    longest_stride = 700  # Further on, it learns to tell the simulated noise from the real.

    def validate(self, model: Model, held_out: list[Any]) -> float:
        return super().validate(model, [simulated for _, simulated in held_out])

    def fault(self, network: Network, held_out: list[Any], settled: bool) -> str | None:
        return super().fault(network, [real for real, _ in held_out], settled)

    def preview(self, model: Model, whole: Any) -> list[Panel]:
        return super().preview(model, whole[0])


TASK = Task(NoiseFitting, SceneSampler, _Objective, DenoiserHead, ready_made="builtin:denoise")
