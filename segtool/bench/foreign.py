"""Anyone's module: making it and its inputs from the command line's words, and copying it."""

import ast
import copy
import importlib
import io
import math
import re
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from segtool.devices import require_memory
from segtool.errors import SegtoolError, UsageError, first_line

_REFERENCE = re.compile(r"(?P<source>.+?):(?P<name>[\w.]+)(?P<call>\(.*\))?", re.DOTALL)
_INPUT = re.compile(r"((?P<name>\w+)=)?(?P<shape>\d+(x\d+)*)(:(?P<dtype>\w+))?")


def import_module(reference: str) -> tuple[nn.Module, Path | None]:
    """What "SOURCE:NAME(ARGUMENTS)" makes, and the file that it came from."""
    if not (parts := _REFERENCE.fullmatch(reference.strip())):
        raise UsageError(f"--module takes package:Name or file.py:Name, not {reference!r}")
    try:
        call: Any = ast.parse("f" + (parts["call"] or "()"), mode="eval").body
        args = [*map(ast.literal_eval, call.args)]
        kwargs = {word.arg: ast.literal_eval(word.value) for word in call.keywords}
    except (SyntaxError, ValueError) as error:
        raise UsageError(
            f"--module {reference}: arguments must be Python literals, as in Net(3, kind='wide')"
        ) from error
    try:
        made: Any = (source := _load(parts["source"]))
        for name in parts["name"].split("."):
            made = getattr(made, name)
        made = made if isinstance(made, nn.Module) else made(*args, **kwargs)
    except (Exception, SystemExit) as error:  # This runs the user's own code.
        raise SegtoolError(f"--module {reference}: {first_line(error)}") from error
    if not isinstance(made, nn.Module):
        raise SegtoolError(f"--module {reference} gave a {type(made).__name__}, not an nn.Module")
    file = getattr(source, "__file__", None)
    return made, Path(file) if file else None


def _load(source: str) -> ModuleType:
    """A file finds its neighbours, as it would if it were run."""
    sys.path.append(str(Path.cwd()))
    if not source.endswith(".py"):
        return importlib.import_module(source)
    path = Path(source).expanduser().resolve(strict=True)
    sys.path.insert(0, str(path.parent))
    spec = spec_from_file_location(f"_profiled_{path.stem}", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def make_inputs(
    words: list[str], device: torch.device
) -> tuple[tuple[Tensor, ...], dict[str, Tensor]]:
    """For each "[NAME=]SHAPE[:DTYPE]": random values in 0..1, or ones if they are not floats."""
    args, kwargs, generator = [], {}, torch.Generator().manual_seed(0)
    for word in words:
        parts = _INPUT.fullmatch(word)
        dtype = getattr(torch, parts["dtype"] or "float32", None) if parts else None
        if not (parts and isinstance(dtype, torch.dtype)):
            raise UsageError(f"--input takes 4x3x64x64, 4x16:int64 or mask=4x16:bool, not {word!r}")
        shape = [*map(int, parts["shape"].split("x"))]
        require_memory(device, 16 * math.prod(shape), f"--input {word}")
        x = torch.rand(shape, generator=generator) if dtype.is_floating_point else torch.ones(shape)
        if parts["name"]:
            kwargs[parts["name"]] = x.to(device, dtype)
        else:
            args.append(x.to(device, dtype))
    return tuple(args), kwargs


def copy_of(model: nn.Module) -> nn.Module:
    """`deepcopy` alone refuses a weight that a hook works out and a lazy buffer, and it ties a
    TorchScript copy's gradients to the original."""
    made: dict[int, Any] = {}
    inside: set[nn.Module] = set()
    for module in model.modules():
        if isinstance(module, torch.jit.ScriptModule) and module not in inside:
            inside |= {*module.modules()}
            torch.jit.save(module, file := io.BytesIO())
            made[id(module)] = torch.jit.load(io.BytesIO(file.getvalue()))
        for value in *vars(module).values(), *module.buffers(recurse=False):
            if isinstance(value, Tensor) and is_lazy(value):
                kind: Any = type(value)
                made[id(value)] = kind(device=value.device, dtype=value.dtype)
            elif isinstance(value, Tensor) and not value.is_leaf:
                made[id(value)] = value.detach().clone()
    return copy.deepcopy(model, made)
