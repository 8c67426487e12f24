"""Choosing a device, and what it can hold."""

import os

import torch

from segtool.errors import SegtoolError
from segtool.ops.cpu.native import kernels
from segtool.ops.registry import backend


def choose_device(name: str | None = None, threads: int | None = None) -> torch.device:
    """CUDA when present, unless `name` says otherwise. Fails now if its kernels are missing."""
    if threads is not None:
        torch.set_num_threads(threads)
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise SegtoolError(f"unknown device {name!r}: use cpu, cuda or cuda:N") from error
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    present = accelerator is not None and accelerator.type == device.type
    count = torch.accelerator.device_count() if present else 0
    if device.type != "cpu" and (device.index or 0) >= count:
        found = f"{count} such GPUs" if count else "no such GPU"
        raise SegtoolError(f"--device {device}: torch finds {found} here; try --device cpu")
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    kernels()
    backend(device.type)
    return device


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def training_precision(device: torch.device) -> torch.autocast:
    """bfloat16 on CUDA. The CPU's fused kernels are float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda")


def require_memory(device: torch.device, needed: float, what: str) -> None:
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
    else:
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > total:
        raise SegtoolError(
            f"{what} needs about {needed / 1e9:,.0f} GB of memory, and {device} has "
            f"{total / 1e9:,.0f} GB: ask for less"
        )
