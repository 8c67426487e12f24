import json
import os
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import pytest
import torch
from hypothesis import HealthCheck, settings
from pictures import TINY, photo_folder, random_model

from segtool.cli import main
from segtool.ops import records
from segtool.ops.cpu import native
from segtool.storage.model_file import save
from segtool.training.request import Request
from segtool.training.train import train

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("brief", settings.get_profile("seeded"), max_examples=15)
settings.load_profile("seeded")


if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Read when the kernels are first imported.

INSTRUCTION_SETS = native.instruction_sets()
TRITON = ["cuda" if torch.cuda.is_available() else "interpreter"] if find_spec("triton") else []
HALVES = [torch.float16] + [torch.bfloat16] * (TRITON == ["cuda"])  # The interpreter has only one.


@contextmanager
def running_on(target):
    with pytest.MonkeyPatch.context() as patch:
        if target in INSTRUCTION_SETS:
            patch.setenv("SEGTOOL_ISA", target)
        elif target == "reference":
            patch.setitem(records.BACKENDS, "cpu", "reference")
        elif target == "emulated":  # The ops that CUDA has, and its types, in plain torch.
            patch.setitem(records.BACKENDS, "cpu", "reference")
            patch.setitem(records.SUPPORT, "cpu", "cuda")
        elif target == "interpreter":
            patch.setitem(records.BACKENDS, "cpu", "cuda")
            patch.setitem(records.SUPPORT, "cpu", "cuda")
            # The interpreter's time goes by the number of programs, so it gets larger blocks.
            patch.setattr("segtool.ops.cuda.blocks._BLOCK_BYTES", 1 << 16)
            import_module("segtool.ops.cuda.blocks")._launch.cache_clear()
        native.kernels.cache_clear()
        yield "cuda" if target == "cuda" else "cpu"
    native.kernels.cache_clear()


def hold_pictures(patch):
    """Has a CPU keep its training pictures as a GPU does."""
    for module in "data.stocking", "tasks.self_denoise.sampler":
        patch.setattr(f"segtool.{module}.holds_pictures", lambda device: True)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


class Finished(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def fails_with(self, text, code=1):
        """One line on stderr that holds `text`, and nothing on stdout."""
        assert (self.code, self.out, self.err.count("\n")) == (code, "", 1), self
        assert text in self.err
        return True


@pytest.fixture
def segtool(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Finished(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def run(tmp_path):
    """Trains a tiny model. `problems` collects what was skipped."""

    def run(folder, *overrides, out="run", report=lambda progress: None, **options):
        options = {"steps": 6, "overrides": (*TINY, *overrides)} | options
        request = Request((folder,), tmp_path / out, **options)
        return train(request, torch.device("cpu"), report, run.problems.append)

    run.problems = []
    return run


@pytest.fixture
def photos(tmp_path):
    return photo_folder(tmp_path / "photos")


@pytest.fixture
def model_file(tmp_path):
    save(random_model("default", *TINY), tmp_path / "run" / "model.safetensors")
    return tmp_path / "run" / "model.safetensors"


@pytest.fixture(params=INSTRUCTION_SETS + TRITON)
def device(request):
    """One set of op tests runs on each instruction set, and on CUDA or Triton's interpreter."""
    with running_on(request.param) as name:
        yield name


@pytest.fixture(params=[*INSTRUCTION_SETS, "reference"])
def fused_backend(request):
    with running_on(request.param):
        yield request.param


@pytest.fixture(params=[*INSTRUCTION_SETS, "reference", *TRITON])
def any_device(request):
    with running_on(request.param) as name:
        yield name


@pytest.fixture(params=INSTRUCTION_SETS)
def instruction_set(request):
    with running_on(request.param):
        yield request.param
