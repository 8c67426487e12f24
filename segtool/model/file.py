"""The model file: weights and the config that rebuilds the network."""

import os
from pathlib import Path

import torch

from segtool.errors import SegtoolError
from segtool.model.config_file import parse_config
from segtool.model.container import Format, digest, read_container, write_container
from segtool.model.network import Backend, Network

MODEL_FILE = "model.safetensors"
FORMAT = Format("model", 1)


def model_path(path: str | os.PathLike[str]) -> Path:
    return Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)


def save(model: Network, path: Path) -> None:
    write_container(path, FORMAT, {"config": model.config.model_dump()}, model.state_dict())


def load(path: str | os.PathLike[str], backend: Backend = "segtool") -> Network:
    """The model in a run folder or model file, on the CPU and in eval mode."""
    file = model_path(path)
    stored = read_container(file, FORMAT)
    config = parse_config(stored.header.get("config"), str(file))
    with torch.random.fork_rng(devices=[]):  # Loading must not disturb the caller's random numbers.
        model = Network(config, backend)
    try:
        model.load_state_dict(stored.tensors)
    except RuntimeError as error:
        raise SegtoolError(f"{file} is damaged: its weights do not fit its config") from error
    return model.eval()


def fingerprint(model: Network) -> str:
    """Names a model by its weights alone, so that it holds when later releases add config keys."""
    return digest({}, model.state_dict())
