"""What `train --timings` adds to the passes of a step, with and without it in turn."""

import torch

from segtool import build_model
from segtool.bench.timing import race
from segtool.cli.process import prepare_process
from segtool.training.timings import StepTimer

STEPS = 16  # One of every 16 has hooks on its layers.

if __name__ == "__main__":
    prepare_process()
    model = build_model()
    x = torch.rand(8, 3, 48, 48).contiguous(memory_format=torch.channels_last)

    def steps(timer: StepTimer) -> None:
        for _ in range(STEPS):
            with timer.phase("data"), timer.phase("optimiser"):
                model.zero_grad()
            with timer.layers():
                with timer.phase("forward"):
                    loss = (model(x) - x).square().sum()
                with timer.phase("backward"):
                    loss.backward()
        timer.collect()

    timers = {enabled: StepTimer(model, enabled) for enabled in (False, True)}
    times = race({key: lambda t=timer: steps(t) for key, timer in timers.items()}, x.device, 10)
    print(f"{times[True].ms / times[False].ms - 1:+.1%} on {times[False].ms / STEPS:.1f} ms")
