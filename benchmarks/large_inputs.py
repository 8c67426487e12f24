"""Time and memory on huge pictures and a huge folder.

python benchmarks/large_inputs.py RUN_FOLDER
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

SAMPLES = Path(__file__).parent.parent / "sample_images"


def mosaic(path: Path, width: int, height: int) -> Path:
    """Repeated rather than enlarged, so that it is as hard to decode as a real photograph, and
    staggered, so that no row repeats within a compressor's reach."""
    tile, picture = Image.open(SAMPLES / "coffee.png"), Image.new("RGB", (width, height))
    for column, left in enumerate(range(0, width, tile.width)):
        for top in range(-37 * column, height, tile.height):
            picture.paste(tile, (left, top))
    picture.save(path, quality=92)
    return path


def segtool(*arguments: object) -> tuple[dict, float, float, float]:
    """Its JSON, the seconds to its first progress line and to its end, and its peak in GB."""
    command = [sys.executable, "-m", "segtool", *map(str, arguments), "--json", "--device", "cpu"]
    start = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stderr.readline()
    first = time.monotonic() - start
    result = json.load(process.stdout)
    peak = os.wait4(process.pid, 0)[2].ru_maxrss * 1024 / 1e9
    return result, first, time.monotonic() - start, peak


def main(model: str, work: Path) -> None:
    for megapixels in 10, 30, 100:
        height = round((megapixels * 1e6 / 1.5) ** 0.5)
        source = mosaic(work / f"{megapixels}.jpg", height * 3 // 2, height)
        *_, seconds, peak = segtool("reconstruct", source, "--model", model, "--out", work / "out")
        print(f"reconstruct {megapixels} megapixels: {seconds:.1f} s, {peak:.2f} GB", flush=True)

    photo = mosaic(work / "photo.jpg", 4000, 3000)
    (work / "folder").mkdir()
    for i in range(24):
        shutil.copy(photo, work / "folder" / f"{i}.jpg")
    result, _, seconds, _ = segtool(
        "reconstruct", work / "folder", "--model", model, "--out", work / "all"
    )
    own = sum(image["model_ms"] for image in result["images"]) / 1000
    print(f"reconstruct 24 of 12 megapixels: {seconds:.1f} s, {seconds / own:.2f} x the model's")

    for name, count in ("cached", 4), ("streamed", 2000):
        (work / name).mkdir()
        for i in range(count):
            shutil.copy(photo, work / name / f"{i}.jpg")  # Links would count as one picture.
        result, first, _, peak = segtool(
            "train", work / name, "--out", work / f"{name}-run", "--minutes", 1
        )
        rate = result["images_per_second"]
        print(
            f"train on {count} JPEGs of 12 megapixels: first step after {first:.1f} s, "
            f"{rate:.0f} crops/s, {peak:.2f} GB"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
