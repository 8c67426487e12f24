"""A codec's time for each picture of a folder, in passes of the `denoise` network.

python benchmarks/codec_speed.py PICTURES [MODEL]
"""

import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean

import torch

import segtool
from segtool.cli.process import prepare_process
from segtool.codec.plane import PlaneCoder
from segtool.config.aim import Aim
from segtool.images.formats.read import ImageFile
from segtool.images.picture import as_tensor
from segtool.images.values.levels import BYTE
from segtool.model.runner import Runner


def main(folder: Path, model: str = "builtin:compact") -> None:
    prepare_process()
    coder, denoiser = (
        PlaneCoder(segtool.load(model), "auto"),
        Runner(segtool.load("builtin:denoise")),
    )
    times = defaultdict(list)

    def timed(name, work, *arguments):
        start, result = time.perf_counter(), work(*arguments)
        times[name].append(1000 * (time.perf_counter() - start))
        return result

    paths = sorted(folder.iterdir())
    for path in [paths[0], *paths]:
        file = ImageFile(path)
        picture, series = file.read(), file.series[0]
        for psnr in 30, 36, 42, None:
            denoiser(x := as_tensor(picture.pixels.copy()) / 255)  # Its caches are then warm.
            timed(("denoise", psnr), denoiser, x)
            coded = timed(("encode", psnr), coder.encode, picture, series, BYTE, Aim(psnr))
            timed(("decode", psnr), coder.decode, coded.data, series)
    print(f"{torch.get_num_threads()} threads; mean ms, and passes")
    for psnr in 30, 36, 42, None:
        one, *ours = (mean(times[name, psnr][1:]) for name in ("denoise", "encode", "decode"))
        print(f"{psnr or 'exact':>5}  a pass {one:.0f}", end="")
        print(
            "  encode {:.0f} ({:.1f})  decode {:.0f} ({:.1f})".format(
                *(n for ms in ours for n in (ms, ms / one))
            )
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
