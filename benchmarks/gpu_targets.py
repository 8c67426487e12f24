"""`bench model` for each preset on a GPU, against the figures that an H100 must reach.

`gpu_targets.py FILE.json [--no-compile]` exits 1 if one is missed. torch.compile is slow, so each
race has a process of its own. All compile at once, and then they take turns at the card.
"""

import json
import multiprocessing
import os
import sys
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from unittest.mock import patch

import torch

from segtool.bench import model as bench
from segtool.bench.subject import choose_network, make_input
from segtool.devices import choose_device, hardware

SIDE, SECONDS = 2048, 1.5
SPEEDUPS = {"default": 8, "denoise": 5.5, "segment": 3, "segnet-basic": 5, "segnet": 3.5}
STEP_MS = {"default": 1.6, "denoise": 3, "self-denoise": 3, "segment": None}


def race(kind, preset, compiled, ready, turn):
    device, compile_now = choose_device("cuda"), bench._compile_now
    network = choose_network(preset, None).to(device)
    with ExitStack() as stack:

        def compile_and_wait(*arguments):
            compile_now(*arguments)
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
            ready.wait()
            stack.enter_context(turn)

        stack.enter_context(patch.object(bench, "_compile_now", compile_and_wait))
        stack.callback(torch.cuda.empty_cache)
        try:
            if kind == "inference":
                x = make_input(network, (1, 3, SIDE, SIDE), None, device)
                return asdict(bench.bench_inference(network, x, SECONDS, compiled, False, print))
            picture = make_input(network, (1, 3, 512, 768), None, device)
            return asdict(bench.bench_training(network, picture, (), SECONDS, compiled, print))
        except Exception:
            ready.abort()
            raise


def verdict(kind, preset, result):
    times = {each["name"]: each["ms"] for each in result["contenders"]}
    ours, stock = times[bench.OURS], min(times[bench.PLANAR], times[bench.CHANNELS_LAST])
    target = (SPEEDUPS if kind == "inference" else STEP_MS)[preset]
    met = target is None or (stock / ours >= target if kind == "inference" else ours <= target)
    others = (f"{ms:7.2f}{ms / ours:6.1f}x" for ms in (stock, times.get(bench.HALF_GRAPH, 0)))
    aim = f"{target}{'x' if kind == 'inference' else ' ms'} {'met' if met else 'MISSED'}"
    print(f"{kind:10}{preset:13}{ours:7.2f}", *others, aim if target else "")
    return met


if __name__ == "__main__":
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "2")
    jobs = [("inference", name) for name in SPEEDUPS] + [("training", name) for name in STEP_MS]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as shared, context.Pool(len(jobs)) as pool:
        terms = "--no-compile" not in sys.argv, shared.Barrier(len(jobs)), shared.Lock()
        results = pool.starmap(race, [(*job, *terms) for job in jobs], 1)
    races = {" ".join(job): result for job, result in zip(jobs, results, strict=True)}
    Path(sys.argv[1]).write_text(json.dumps({"hardware": hardware(torch.device("cuda"))} | races))
    print(f"{'ms':23}{'ours':>7}{'stock':>8}{'compiled':>15}")
    verdicts = [verdict(*job, result) for job, result in zip(jobs, results, strict=True)]
    sys.exit(not all(verdicts))
