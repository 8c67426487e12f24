"""The safetensors file that models, checkpoints and codes are all stored in.

Its one metadata key, "segtool", holds JSON: the kind of file, its format version, a header, and a
SHA-256 of all that and the tensors.
"""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from segtool.errors import SegtoolError, first_line
from segtool.files import write_file


class Format(NamedTuple):
    kind: str
    version: int


class Stored(NamedTuple):
    header: dict[str, Any]
    tensors: dict[str, Tensor]
    digest: str


def write_container(
    path: Path, format: Format, header: dict[str, Any], tensors: dict[str, Tensor]
) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    label = {"kind": format.kind, "format_version": format.version, "header": header}
    label["sha256"] = digest(label, tensors)
    write_file(path, save(tensors, {"segtool": json.dumps(label)}))


def read_container(path: Path, format: Format) -> Stored:
    if not path.is_file():
        raise SegtoolError(f"{path}: no such {format.kind} file")
    try:
        with safe_open(path, "pt") as file:
            label = json.loads((file.metadata() or {})["segtool"])
            _check_format(path, Format(label["kind"], label["format_version"]), format)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        recorded = label.pop("sha256")
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise SegtoolError(f"{path} is damaged, or is not a segtool {format.kind} file") from error
    except OSError as error:
        raise SegtoolError(f"cannot read {path}: {first_line(error)}") from error
    if recorded != digest(label, tensors):
        raise SegtoolError(f"{path} is damaged: its checksum does not match")
    return Stored(label["header"], tensors, recorded)


def digest(label: dict[str, Any], tensors: dict[str, Tensor]) -> str:
    sha = hashlib.sha256(json.dumps(label, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        sha.update(json.dumps([name, str(tensor.dtype), list(tensor.shape)]).encode())
        sha.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return sha.hexdigest()


def _check_format(path: Path, found: Format, wanted: Format) -> None:
    if found.kind != wanted.kind:
        raise SegtoolError(f"{path} is a {found.kind} file, not a {wanted.kind} file")
    if found.version > wanted.version:
        raise SegtoolError(
            f"{path} has format version {found.version}, and this segtool reads up to "
            f"{wanted.version}: upgrade segtool"
        )
