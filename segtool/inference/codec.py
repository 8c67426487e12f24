"""The two halves of a model on their own, with the code between them in a file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from segtool.devices import require_memory
from segtool.errors import SegtoolError
from segtool.files import require_suffix
from segtool.images.picture import Picture
from segtool.images.read import read_picture
from segtool.images.write import WRITABLE, write_picture
from segtool.inference.jobs import Job
from segtool.inference.tiles import Tile, cut, keep, model_input, output_white
from segtool.model.container import Format, read_container, write_container
from segtool.model.file import fingerprint
from segtool.model.layers import Bridge
from segtool.model.network import Code, Network
from segtool.ops import Switches
from segtool.ops.geometry import as_channels_last, halving

CODE, LATENT = Format("code", 1), Format("latent", 1)


@dataclass(frozen=True)
class Encoding:
    input: Path
    output: Path
    latent_shape: tuple[int, ...]
    bits_per_pixel: dict[str, float]
    """Of the latent, the switches and the whole file."""


def require_code(model: Network) -> None:
    if model.config.model.skips:
        raise SegtoolError(
            "this model has skip connections that go around its latent, so it has no code: "
            "use `segtool reconstruct`"
        )


def encode(model: Network, job: Job, latent_only: bool = False) -> Encoding:
    require_code(model)
    picture = read_picture(job.source)
    tensors = _encode_tiles(model, picture, latent_only)
    height, width = picture.size
    header: dict[str, object] = {"model": fingerprint(model), "height": height, "width": width}
    if not latent_only:
        header |= {
            "channels": picture.channels,
            "dtype": picture.pixels.dtype.name,
            "white": output_white(model, picture),
            "png_colour": {name: content.hex() for name, content in picture.png_colour.items()},
        }
        if picture.alpha is not None:
            tensors["alpha"] = torch.from_numpy(picture.alpha)
        if picture.profile:
            tensors["profile"] = torch.frombuffer(bytearray(picture.profile), dtype=torch.uint8)
    write_container(job.output, LATENT if latent_only else CODE, header, tensors)
    sizes = {
        "latent": tensors["latent"].nbytes,
        "switches": sum(t.nbytes for name, t in tensors.items() if name.startswith("switches")),
        "file": job.output.stat().st_size,
    }
    rates = {name: 8 * size / (height * width) for name, size in sizes.items()}
    return Encoding(job.source, job.output, tuple(tensors["latent"].shape), rates)


@torch.inference_mode()
def decode(model: Network, job: Job) -> Picture:
    require_code(model)
    require_suffix(job.output, *WRITABLE)
    header, tensors, _ = read_container(job.source, CODE)
    if header["model"] != fingerprint(model):
        raise SegtoolError(
            f"{job.source} was encoded by another model: {header['model'][:12]}, "
            f"not {fingerprint(model)[:12]}"
        )
    size = header["height"], header["width"]
    out = np.empty((*size, header["channels"]), header["dtype"])
    for tile in cut(model, size):
        keep(out, tile, model.decode(_code_of_tile(model, tensors, tile)), header["white"])
    picture = Picture(
        out,
        tensors["alpha"].numpy() if "alpha" in tensors else None,
        tensors["profile"].numpy().tobytes() if "profile" in tensors else None,
        {name: bytes.fromhex(text) for name, text in header["png_colour"].items()},
    )
    write_picture(job.output, picture)
    return picture


@torch.inference_mode()
def _encode_tiles(model: Network, picture: Picture, latent_only: bool) -> dict[str, Tensor]:
    shape, (height, width) = model.config.model, picture.size
    per_pixel = 4 * shape.latent_per_pixel + shape.switch_bits_per_pixel / 8
    require_memory(torch.device("cpu"), 3 * per_pixel * height * width, "this picture's code")
    white, tensors = picture.white(model.config.train.input_bits), {}

    def store(name: str, part: Tensor, tile: Tile, level: int) -> None:
        """`part` is (N, H, W, channels or bytes)."""
        if name not in tensors:
            size = -(-height >> level), -(-width >> level)
            tensors[name] = torch.empty(len(part), *size, part.shape[3], dtype=part.dtype)
        tile = tile.pooled(level)
        tensors[name][:, *tile.kept] = part[:, *tile.kept_within_seen].cpu()

    for tile in cut(model, picture.size):
        code = model.encode(model_input(model, picture.pixels[tile.seen], white))
        store("latent", code.latent.permute(0, 2, 3, 1), tile, len(code.bridges))
        for stage, bridge in enumerate(code.bridges, 1):
            if bridge.switches is not None and not latent_only:
                store(f"switches.{stage}", bridge.switches.in_layout(1).packed, tile, stage)
    return tensors | {"latent": tensors["latent"].permute(0, 3, 1, 2)}


def _code_of_tile(model: Network, tensors: dict[str, Tensor], tile: Tile) -> Code:
    bridges = []
    for level, widths in enumerate(model.config.model.encoder):
        rows, columns = tile.pooled(level).seen
        g, switches = halving(rows.stop - rows.start, columns.stop - columns.start), None
        if model.config.model.pooling == "max":
            packed = tensors[f"switches.{level + 1}"][:, *tile.pooled(level + 1).seen]
            shape = len(packed), widths[-1], g.out_height, g.out_width
            switches = Switches(packed.contiguous().to(model.device), g, shape)
        bridges.append(Bridge((g.height, g.width), switches))
    latent = tensors["latent"][..., *tile.pooled(len(bridges)).seen]
    return Code(as_channels_last(latent.to(model.device)), bridges)
