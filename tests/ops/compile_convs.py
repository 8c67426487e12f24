"""Compiles the presets' convolutions for a GPU that need not be here.

`compile_convs.py SM SHARED_KB [WORD ...]` prints a JSON record of each kernel's resources and
instructions, for all layers or for those whose name holds a WORD.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from preset_layers import layers
from stub_driver import install
from triton import knobs
from triton.runtime.cache import _base32

from segtool.ops import records

COUNTED = {
    "wgmma": r"wgmma\.mma",
    "mma": r"mma\.sync",
    "async": r"cp\.async\.(c[ag]|bulk)",
    "wide_loads": r"ld\.global\.v[24]",
    "narrow_loads": r"ld\.global\.[bfu]",
    "atomics": r"\b(atom|red)\.",
}


def launcher(source, metadata):
    if source.name not in ("_conv", "_filter_grad"):
        return lambda *_: None
    folder = Path(knobs.cache.dir, _base32(metadata.hash))
    dump = knobs.nvidia.cuobjdump.path, "-res-usage", next(folder.glob("*.cubin"))
    registers, spilt = re.search(
        r"REG:(\d+) STACK:(\d+)", subprocess.check_output(dump).decode()
    ).groups()
    ptx = next(folder.glob("*.ptx")).read_text()
    record = {"registers": int(registers), "spilt": int(spilt), "shared": metadata.shared}
    record |= {name: len(re.findall(pattern, ptx)) for name, pattern in COUNTED.items()}
    return lambda *_: print(json.dumps({"layer": str(layer)} | record), flush=True)


install(int(sys.argv[1]), launcher, int(sys.argv[2]))
records.BACKENDS["meta"] = "cuda"
for layer in layers():
    if any(word in str(layer) for word in sys.argv[3:] or [""]):
        layer.launcher("meta")()
