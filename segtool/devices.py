"""Choosing a device, and what it can hold."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import torch

from segtool.errors import SegtoolError, remark
from segtool.limits import usable_memory, usable_processors
from segtool.ops.cpu.native import instruction_set, kernels
from segtool.ops.max_pool import max_pool2d
from segtool.ops.records import BACKENDS

CPU = torch.device("cpu")
_OLDEST_CARD = 70  # Triton's.


def choose_device(name: str | None = None, threads: int | None = None) -> torch.device:
    """CUDA when present, unless `name` says otherwise: under torchrun, this process's own card.

    Fails now if its kernels do not run.
    """
    if threads is not None:
        torch.set_num_threads(threads)
    elif (allowed := usable_processors()) and allowed < torch.get_num_threads():
        torch.set_num_threads(allowed)
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise SegtoolError(f"unknown device {name!r}: use cpu, cuda or cuda:N") from error
    if device.type not in ("cpu", "cuda"):
        raise SegtoolError(f"segtool has no kernels for {device.type}: use --device cpu or cuda")
    if device.type == "cuda" and device.index is None and "LOCAL_RANK" in os.environ:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    present = accelerator is not None and accelerator.type == device.type
    count = torch.accelerator.device_count() if present else 0
    if device.type != "cpu" and (device.index or 0) >= count:
        found = f"{count} such GPUs" if count else "no such GPU"
        raise SegtoolError(f"--device {device}: torch finds {found} here; try --device cpu")
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    kernels()
    if device.type == "cuda":
        _prepare_gpu(device)
    return device


def _prepare_gpu(device: torch.device) -> None:
    major, minor = torch.cuda.get_device_capability(device)
    built = [int(n) for name in torch.cuda.get_arch_list() for n in re.findall(r"sm_(\d+)", name)]
    if 10 * major + minor < (oldest := max(_OLDEST_CARD, min(built, default=0))):
        raise SegtoolError(
            f"the {torch.cuda.get_device_name(device)} has compute capability {major}.{minor}, and "
            f"this torch and Triton need {oldest / 10}: use --device cpu"
        )
    if "cuda" not in BACKENDS:
        remark(
            "with no Triton, the GPU runs torch's layers, which are slower than segtool's: "
            "pip install triton-windows, in the version that suits your torch"
        )
    max_pool2d(torch.empty(1, 1, 2, 2, device=device), 2)


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def memory_of(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return usable_memory()


def require_memory(device: torch.device, needed: float, what: str) -> None:
    if needed > (total := memory_of(device)):
        raise SegtoolError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {device} has "
            f"{total / 1e9:,.1f} GB to spare: ask for less"
        )


def hardware(device: torch.device) -> dict[str, str | int]:
    """What a figure depends on."""
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else _processor(),
        "threads": torch.get_num_threads(),
        "instruction_set": instruction_set(),
        "torch": str(torch.__version__),
        "segtool": version("segtool"),
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
