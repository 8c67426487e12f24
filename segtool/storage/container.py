"""The safetensors file that models, checkpoints and codes are all stored in.

Its one metadata key, "segtool", holds JSON: the kind of file, its format version, a header, and a
SHA-256 of all that and the tensors.
"""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from segtool.errors import SegtoolError, first_line
from segtool.files import write_file
from segtool.storage.kinds import DAMAGE, label_of, require_file
from segtool.storage.migrations import Migration

Header = TypeVar("Header", bound=BaseModel)


class Format(NamedTuple):
    kind: str
    migrations: tuple[Migration, ...] = ()
    """From version 1 to 2, from 2 to 3, and so on."""

    @property
    def version(self) -> int:
        return len(self.migrations) + 1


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
    """As the latest version would hold it."""
    require_file(path, format.kind)
    try:
        label = label_of(path)
        check_format(path, label["kind"], label["format_version"], format)
        tensors = load(path.read_bytes())  # `safe_open` takes only UTF-8 names, and maps the file.
        recorded = label.pop("sha256")
        if recorded != digest(label, tensors):
            raise SegtoolError(f"{path} is damaged: its checksum does not match")
        header = dict(label["header"])
        for migrate in format.migrations[label["format_version"] - 1 :]:
            header = migrate(header, tensors)
    except (SafetensorError, *DAMAGE) as error:
        raise SegtoolError(f"{path} is damaged, or is not a segtool {format.kind} file") from error
    except OSError as error:
        raise SegtoolError(f"cannot read {path}: {first_line(error)}") from error
    return Stored(header, tensors, recorded)


def parse_header(path: Path, kind: type[Header], header: dict[str, Any]) -> Header:
    try:
        return kind.model_validate_json(json.dumps(header))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        raise SegtoolError(f"{path} is damaged: {key}: {problem['msg']}") from error
    except SegtoolError as error:
        raise SegtoolError(f"{path}: {error}") from error


def digest(label: dict[str, Any], tensors: dict[str, Tensor]) -> str:
    sha = hashlib.sha256(json.dumps(label, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        sha.update(json.dumps([name, str(tensor.dtype), list(tensor.shape)]).encode())
        sha.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return sha.hexdigest()


def check_format(path: Path, kind: str, version: int, wanted: Format) -> None:
    if kind != wanted.kind:
        raise SegtoolError(f"{path} is a {kind} file, not a {wanted.kind} file")
    if version > wanted.version:
        raise SegtoolError(
            f"{path} has format version {version}, and this segtool reads up to "
            f"{wanted.version}: upgrade segtool"
        )
    if version < 1:
        raise ValueError(version)
