"""Bringing the headers and tensors of older files up to date, one version at a time."""

import base64
from collections.abc import Callable
from typing import Any

from torch import Tensor

from segtool.ops.reference.soap import rotated

Header = dict[str, Any]
Migration = Callable[[Header, dict[str, Tensor]], Header]
"""It may change the tensors in place."""


def model_from_1(header: Header, tensors: dict[str, Tensor]) -> Header:
    """Version 1 scaled each 16-bit picture by its own bit depth, and recorded no output type."""
    config = header["config"] | {"input": {"white_levels": True}}
    train = config.get("train", {})
    for section, key in ("train", "neighbours"), ("train", "consistency"), ("noise", "clipped"):
        config.get(section, {}).pop(key, None)  # They steered training only.
    if train.get("task") == "pairs" and (bits := train.get("target_bits")):
        # It also wrote 16 for targets that had 8 bits, so only fewer prove a 16-bit target.
        ranges = {"uint16": [0.0, 2.0**bits - 1]}
        config["output"] = {"ranges": ranges, "dtype": "uint16" if bits < 16 else None}
    return header | {"config": config}


def checkpoint_from_1(header: Header, tensors: dict[str, Tensor]) -> Header:
    def record(old: Header) -> Header:
        return {key.removesuffix("_psnr"): value for key, value in old.items()}

    header = model_from_1(header, tensors)
    if header["config"]["train"]["task"] == "self-denoise":  # It goes on as its own teacher.
        weights = {name: t for name, t in tensors.items() if name.startswith("model.")}
        tensors |= {name.replace("model", "teacher", 1): t.clone() for name, t in weights.items()}
    history, best = [*map(record, header["history"])], header["best"] and record(header["best"])
    return header | {"cache": header.pop("pool"), "history": history, "best": best}


def model_from_2(header: Header, tensors: dict[str, Tensor]) -> Header:
    """Version 2's config lacks the keys that segmenters brought. Their defaults suit it."""
    return header


def model_from_3(header: Header, tensors: dict[str, Tensor]) -> Header:
    """Version 3's config lacks `masks.sparse`, whose default is how it was trained."""
    return header


def model_from_4(header: Header, tensors: dict[str, Tensor]) -> Header:
    """Version 4's config lacks the keys that codecs brought. Their defaults suit it."""
    return header


def checkpoint_from_2(header: Header, tensors: dict[str, Tensor]) -> Header:
    """Version 2 kept the optimiser's means and covariances outside its bases."""
    for number in {name.split(".")[2] for name in tensors if name.startswith("optimizer.basis.")}:
        bases = [tensors[f"optimizer.basis.{number}.{dim}"] for dim in range(3)]
        name = f"optimizer.mean.{number}"
        tensors[name] = rotated(tensors[name], bases)
        for dim, basis in enumerate(bases):
            name = f"optimizer.covariance.{number}.{dim}"
            tensors[name] = basis.T @ tensors[name] @ basis
    return header


def checkpoint_from_3(header: Header, tensors: dict[str, Tensor]) -> Header:
    """Version 3 added other noise to its held-out pictures, so its best score is taken again."""
    return header | {"pictures": "", "stage": len(header["history"])}


def code_from_1(header: Header, tensors: dict[str, Tensor]) -> Header:
    """Version 1 held one grey or RGB picture, scaled from zero to `white`."""

    def text(data: bytes) -> str:
        return base64.urlsafe_b64encode(data).decode()

    channels, trips = header["channels"], len(tensors["latent"])
    shared = {"dtype": header["dtype"], "colour": channels == 3}
    series = {key: header[key] for key in ("height", "width", "channels")} | shared
    series["png_colour"] = {k: text(bytes.fromhex(v)) for k, v in header["png_colour"].items()}
    if "profile" in tensors:
        series["profile"] = text(tensors.pop("profile").numpy().tobytes())
    if "alpha" in tensors:
        series["alpha"], tensors["alpha"] = True, tensors["alpha"][None]
    step = channels // trips
    passes = [[[i * step, (i + 1) * step, [0, header["white"]]]] * 2 for i in range(trips)]
    conversion = shared | {"passes": passes, "headroom": 0}
    return {"model": header["model"], "parts": [{"series": series, "conversion": conversion}]}


def code_from_2(header: Header, tensors: dict[str, Tensor]) -> Header:
    """Version 2 lacks some facts about TIFFs, whose defaults suit it, and the values under
    transparent pixels."""
    return header
