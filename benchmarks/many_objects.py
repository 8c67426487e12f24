"""The time and memory that 100,000 nuclei in 100 megapixels take, stage by stage.

python benchmarks/many_objects.py
"""

import resource
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from segtool.cli import main
from segtool.inference.tiles import TiledRunner
from segtool.model.runner import Runner
from segtool.tasks.objects import counts, head

seconds = Counter()


def watch(owner, name, stage):
    work = getattr(owner, name)

    def timed(*arguments):
        start, result = time.perf_counter(), work(*arguments)
        seconds[stage] += time.perf_counter() - start
        return result

    setattr(owner, name, timed)


watch(TiledRunner, "input", "network")
watch(Runner, "__call__", "network")
watch(head, "separated", "separating")
watch(counts, "measured", "measuring")
with tempfile.TemporaryDirectory() as name:
    picture = np.array(
        Image.open(Path(__file__).parents[1] / "examples" / "nuclei.png").resize((352, 352))
    )
    folder = Path(name)
    tifffile.imwrite(folder / "in.tif", np.tile(picture, (29, 29))[:10_000, :10_000])
    outputs, start = (
        ["--out", f"{folder}/out.tif", "--measure", f"{folder}/out.csv"],
        time.perf_counter(),
    )
    try:
        main(["segment", f"{folder}/in.tif", "--model", "builtin:nuclei", *outputs])
    finally:
        seconds["all"] = time.perf_counter() - start
        print(", ".join(f"{stage} {s:.1f} s" for stage, s in seconds.items()))
        print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")
