"""Seconds and peak memory of each whole command, for each file or folder that is named.

python benchmarks/commands.py RUN_FOLDER PICTURES...

The run is `default`'s. It needs Linux.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMANDS = [
    "train {given} --steps 1 --out {out}/run",
    "reconstruct {given} --model {model} --out {out}/same",
    "evaluate {given} --model {model}",
    "denoise {given} --steps 0 --out {out}/clean",
    "segment {given} --model builtin:nuclei --channel 1 --out {out}/labels --measure {out}/a.csv",
    "encode {given} --psnr 36 --out {out}/lossy",
    "decode {out}/lossy --out {out}/near",
    "encode {given} --out {out}/exact",
    "decode {out}/exact --out {out}/back",
]


def timed(words: list[str]) -> str:
    start, quiet = time.monotonic(), dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
    process = subprocess.Popen([sys.executable, "-P", "-m", "segtool", *words], **quiet)
    _, failed, used = os.wait4(process.pid, 0)
    seconds, gigabytes = time.monotonic() - start, used.ru_maxrss * 1024 / 1e9
    return "failed" if failed else f"{seconds:.1f} s, {gigabytes:.1f} GB"


def main(model: str, *inputs: str) -> None:
    with tempfile.TemporaryDirectory() as work:
        for command in COMMANDS:
            cells = (
                timed(
                    [
                        w.format(given=given, model=model, out=Path(work, str(n)))
                        for w in command.split()
                    ]
                )
                for n, given in enumerate(inputs)
            )
            print(command, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
