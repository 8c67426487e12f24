"""Facts about this installation, a model or a code."""

import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch

from segtool.config.file import preset_names
from segtool.devices import hardware
from segtool.model.network import Network
from segtool.ops.cpu.native import instruction_sets
from segtool.storage.kinds import builtin_names
from segtool.storage.model_file import fingerprint
from segtool.storage.stream_file import StreamFile


def describe_installation() -> dict[str, Any]:
    machine = hardware(torch.device("cpu"))
    gpus = {f"cuda:{i}": torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())}
    packages = "segtool", "torch", "triton", "astropy", "onnx", "pillow-heif"
    return {
        "versions": {"python": platform.python_version()} | {n: _version(n) for n in packages},
        "instruction_set": machine["instruction_set"],
        "instruction_sets": instruction_sets(),
        "threads": machine["threads"],
        "devices": {"cpu": machine["device"]} | gpus,
        "presets": preset_names(),
        "models": builtin_names(),
    }


def describe_model(model: Network) -> dict[str, Any]:
    arch = model.config.model
    return {
        "fingerprint": fingerprint(model),
        "config": model.config.model_dump(exclude_none=True),
        "parameters": arch.parameters + sum(w.numel() for w in model.odds.parameters()),
        "is_codec": bool(arch.odds),
        "has_code": arch.has_code,
        "input_channels": arch.channels,
        "output_channels": arch.output_channels,
        "latent_channels": arch.latent_channels,
        "latent_stride": arch.grid,
        "latent_values_per_pixel": arch.latent_per_pixel,
        "switch_bits_per_pixel": arch.switch_bits_per_pixel,
        "code_bits_per_pixel": (
            None
            if arch.latent_step or not arch.has_code
            else 32 * arch.latent_per_pixel + arch.switch_bits_per_pixel
        ),
    }


def describe_code(path: Path) -> dict[str, Any]:
    """By its first series."""
    file = StreamFile(path)
    series, planes = file.header.series[0], sum(each.planes for each in file.header.series)
    picture = {key: getattr(series, key) for key in ("width", "height", "channels", "dtype")}
    return {
        "model": file.model,
        "bytes": path.stat().st_size,
        **picture,
        "planes": planes,
        "psnr": file.header.psnr,
        "max_error": file.header.max_error,
    }


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None
