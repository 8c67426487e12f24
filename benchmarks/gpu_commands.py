"""Whole commands on a GPU: `gpu_commands.py FOLDER`, which it fills with its pictures and models.

The commands run in this process, so the times leave out starting Python and importing torch.
"""

import io
import json
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median

import numpy as np
import tifffile
from PIL import Image

from segtool.cli import main

SAMPLES = Path(__file__).parents[1] / "sample_images"
PHOTOS, PLANES = 24, 400


def segtool(*arguments):
    start, printed = time.perf_counter(), io.StringIO()
    try:
        with redirect_stdout(printed):
            main([*map(str, arguments), "--json"])
    except SystemExit as stop:
        assert not stop.code, arguments
    return json.loads(printed.getvalue()), time.perf_counter() - start


def make_pictures(folder):
    photo = np.asarray(Image.open(SAMPLES / "coffee.png").convert("RGB"))
    large = np.pad(photo, [(0, 3000 - 400), (0, 4000 - 600), (0, 0)], "symmetric")
    (folder / "photos").mkdir(parents=True)
    for number in range(PHOTOS):
        Image.fromarray(np.roll(large, 37 * number, 0)).save(
            folder / "photos" / f"{number}.jpg", quality=92
        )
    light = np.stack([large[i : i + 512, :512, 1] for i in range(PLANES)])
    tifffile.imwrite(
        folder / "stack.tif", np.uint16(100 + 8 * np.random.default_rng(0).poisson(light))
    )


if __name__ == "__main__":
    make_pictures(folder := Path(sys.argv[1]))
    strokes = SAMPLES / "coffee.png", "--masks", SAMPLES.parent / "examples" / "coffee-strokes.png"
    trainings = {
        "default": (SAMPLES,),
        "denoise": (SAMPLES, "--config", "denoise"),
        "self-denoise": (folder / "stack.tif", "--config", "self-denoise"),
        "segment": strokes,
    }
    for name, given in trainings.items():
        run, seconds = segtool("train", *given, "--out", folder / name, "--minutes", 0.1)
        print(
            f"train {name}: {run['steps']} steps in {run['seconds']:.1f} s; {seconds:.1f} s in all",
            flush=True,
        )
    for verb, model, source in [
        ("reconstruct", "default", "photos/0.jpg"),
        ("reconstruct", "default", "photos"),
        ("reconstruct", "denoise", "photos"),
        ("reconstruct", "self-denoise", "stack.tif"),
        ("segment", "segment", "photos"),
    ]:
        command = verb, folder / source, "--model", folder / model, "--out"
        segtool(
            *command[:1],
            folder / ("photos/1.jpg" if "photos" in source else source),
            *command[2:],
            folder / "warm",
            "--force",
        )
        result, seconds = segtool(*command, folder / "out", "--force")
        ms = median(each["model_ms"] / each["planes"] for each in result["images"])
        print(
            f"{verb} {source} with {model}: {seconds:.2f} s, model {ms:.1f} ms a plane", flush=True
        )
