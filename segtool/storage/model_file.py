"""The model file: weights and the config that rebuilds the network."""

import os

import torch

from segtool.config.file import parse_config
from segtool.errors import SegtoolError
from segtool.files import destination
from segtool.model.network import Backend, Network
from segtool.storage.container import Format, digest, read_container, write_container
from segtool.storage.kinds import BUILTIN, builtin_names, kind_of, model_path
from segtool.storage.migrations import model_from_1, model_from_2, model_from_3, model_from_4

MODEL = Format("model", (model_from_1, model_from_2, model_from_3, model_from_4))


def save(model: Network, path: str | os.PathLike[str]) -> None:
    """To a file, or to a folder's model file. It replaces a model, but no other kind of file."""
    if str(path).startswith(BUILTIN):
        raise SegtoolError(f"{path} names a built-in model: save to a path")
    file = model_path(path)
    if destination(file).exists() and kind_of(destination(file)) != MODEL.kind:
        raise SegtoolError(f"{file} exists and is not a model, so it is not replaced: move it away")
    weights = model.state_dict()
    if model.architecture.odds:  # A copy goes with its codes, and half the bits lose nothing there.
        weights = {name: t.half() if t.is_floating_point() else t for name, t in weights.items()}
    write_container(file, MODEL, {"config": model.config.model_dump()}, weights)


def load(path: str | os.PathLike[str], backend: Backend = "segtool") -> Network:
    """The model in a run folder or model file, or "builtin:NAME", on the CPU and in eval mode."""
    file = model_path(path)
    stored = read_container(file, MODEL)
    config = parse_config(stored.header.get("config"), str(file))
    with torch.random.fork_rng(devices=[]):  # Loading must not disturb the caller's random numbers.
        model = Network(config, backend)
    try:
        model.load_state_dict(stored.tensors)
    except RuntimeError as error:
        raise SegtoolError(f"{file} is damaged: its weights do not fit its config") from error
    return model.eval()


def identify(model: Network) -> str:
    """Differs between any two models that could give different results."""
    return digest(model.config.model_dump(), model.state_dict())


def fingerprint(model: Network) -> str:
    """Names a model by its weights alone, so that it holds when later releases add config keys."""
    return digest({}, model.state_dict())


def builtin_with(start: str) -> str | None:
    """The name of the built-in model whose fingerprint starts so."""
    return next((n for n in builtin_names() if fingerprint(load(n)).startswith(start)), None)


def copy_name(start: str) -> str:
    """Of the copy of a user's codec that lies beside its codes, from its fingerprint's start."""
    return f"model-{start}.safetensors"
