import subprocess
import sys

SCRIPT = """
import signal, torch, segtool
from segtool.bench.runtimes import runtimes

model, x = segtool.build_model().eval(), torch.rand(1, 3, 8, 8)
first, second = runtimes(model, x), runtimes(model, x)
del first, second
signal.signal(signal.SIGINT, lambda *_: print("caught"))
signal.raise_signal(signal.SIGINT)
"""


def test_a_signal_is_still_caught_after_runtimes_are_freed_out_of_turn():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "caught\n"), done.stderr
