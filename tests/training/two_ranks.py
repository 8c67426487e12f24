"""What each process runs under torchrun. It records its first gradients and every step it makes."""

import os
import signal
import sys
from pathlib import Path

from safetensors.torch import save_file

from segtool.cli import main
from segtool.training.optimizer import Optimizer

notes, stop_at, rank = Path(sys.argv[1]), int(sys.argv[2]), os.environ["RANK"]
update, tidy = Optimizer.update, Optimizer.tidy


def recorded(self, *given):
    Optimizer.update = update
    save_file(
        {str(i): p.grad.clone() for i, p in enumerate(self.parameters)}, notes / f"grads{rank}"
    )
    update(self, *given)


def watched(self, number, rate):
    tidy(self, number, rate)
    (notes / f"step{rank}").write_text(str(number))
    if number == stop_at and rank == "1":
        signal.raise_signal(signal.SIGTERM)


Optimizer.update, Optimizer.tidy = recorded, watched
main(sys.argv[3:])
