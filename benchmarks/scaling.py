"""How a step of `train` would share out on more cores than this machine has.

The serial share is of one core's time: all but the kernels' own stretches on several threads, which
counts torch's ops as serial too. Tasks and threads are of each kernel call's longest stretch.
"""

import time
from contextlib import ExitStack
from functools import partial
from statistics import median
from unittest.mock import patch

import torch

from segtool.bench.steps import stepping, trainer_of
from segtool.bench.subject import choose_network, make_input
from segtool.cli.process import prepare_process
from segtool.ops.cpu.native import kernels
from segtool.training.timings import StepTimer

PRESETS = "default", "denoise", "segment", "segnet-basic", "segnet"
CONVOLUTIONS = "_conv", "_filter_grad", "_conv_backward"


def serial_share(step, cycle: int) -> float:
    torch.set_num_threads(2)
    step()
    kernels().take_census()
    start = time.perf_counter()
    for _ in range(cycle):
        step()
    shared = kernels().take_census()["shared_seconds"]
    serial = time.perf_counter() - start - shared
    return serial / (serial + 2 * shared)


def census(step, threads: int) -> list[dict]:
    """One for each convolution kernel that a step calls."""
    module, taken = kernels(), []

    def counted(kernel):
        def call(*arguments):
            module.take_census()
            kernel(*arguments)
            taken.append(module.take_census())

        return call

    torch.set_num_threads(threads)
    with ExitStack() as stack:
        for name in (name for name in dir(module) if name.endswith(CONVOLUTIONS)):
            stack.enter_context(patch.object(module, name, counted(getattr(module, name))))
        step()
    return taken


if __name__ == "__main__":
    prepare_process()
    row = "{:<13} {:>6} {:>8} {:>16} {:>16} {:>11}".format
    print(row("preset", "serial", "threads", "fewest, median", "fewest, median", "largest"))
    print(row("", "share", "given", "threads", "tasks", "scratch, MB"))
    for preset in PRESETS:
        network = choose_network(preset, None)
        picture = make_input(network, (1, 3, 512, 768), None, network.device)
        with trainer_of(network, picture) as leader:
            model = leader.model
            take = stepping(leader, model, model, torch.float32, False, print)
            step = partial(take, StepTimer(model, False))
            share = f"{serial_share(step, leader.learner.optimizer.cycle):.0%}"
            for threads in 2, 16, 64:
                calls = census(step, threads)
                counts = ([max(call[key], 1) for call in calls] for key in ("threads", "tasks"))
                cells = (f"{min(found)}, {median(found):.0f}" for found in counts)
                scratch = max(call["scratch_bytes"] for call in calls) / 1e6
                first = (preset, share) if threads == 2 else ("", "")
                print(row(*first, threads, *cells, f"{scratch:.1f}"), flush=True)
        torch.set_num_threads(2)
