"""What differs on Windows and macOS, as far as any system can check it."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import tifffile
import torch
from pictures import FIXTURES, ROOT, TINY, photo, save, save_tiff

import segtool as library
from segtool import ops
from segtool.bench.baseline import read_profile
from segtool.cli.process import explain
from segtool.data.find import find_named, namer
from segtool.files import for_shell, write_file
from segtool.images.formats.read import ImageFile
from segtool.images.formats.write import write_image
from segtool.ops import records
from segtool.ops.cpu import _kernels_baseline


def test_files_on_two_drives_keep_their_names_apart():
    folders = [*map(PureWindowsPath, [r"C:\a\one", r"c:\A\two", r"D:\one", r"\\lab\share\one"])]
    names = [namer(folders)(folder / "x.png").as_posix().lower() for folder in folders]
    assert names == ["c/one/x.png", "c/two/x.png", "d/x.png", "lab/share/x.png"]
    assert namer(folders[:2])(folders[0] / "x.png") == Path("one/x.png")


@pytest.mark.parametrize(
    ("system", "line"),
    [("win32", r'a\b.png "my files" "#f00"'), ("darwin", r"'a\b.png' 'my files' '#f00'")],
)
def test_commands_are_quoted_for_the_systems_shell(monkeypatch, system, line):
    monkeypatch.setattr(sys, "platform", system)
    assert for_shell(r"a\b.png", "my files", "#f00") == line


def test_the_package_has_no_links():
    assert not [path for path in (ROOT / "segtool").rglob("*") if path.is_symlink()]


def test_the_kernels_need_no_newer_libgcc_than_torch():
    assert b"GCC_12" not in Path(_kernels_baseline.__file__).read_bytes()


def test_every_float16_is_widened_and_rounded_as_torch_does(instruction_set):
    every = torch.arange(-32768, 32768).short().view(torch.float16).view(1, 1, 256, 256)
    for x in every, every.mT.contiguous():
        ours, theirs = ops.avg_pool2d(x, (1, 2)), torch.nn.functional.avg_pool2d(x.float(), (1, 2))
        torch.testing.assert_close(ours, theirs.half(), rtol=0, atol=0, equal_nan=True)


def test_a_device_with_none_of_our_kernels_trains_and_predicts(monkeypatch, tmp_path):
    """As a GPU does on Windows, with no Triton."""
    monkeypatch.delitem(records.BACKENDS, "cpu")
    monkeypatch.delitem(records.SUPPORT, "cpu")
    overrides = {key: json.loads(value) for key, value in (each.split("=") for each in TINY)}
    model = library.train(photo(), tmp_path, overrides=overrides, steps=3, device="cpu")
    composed = library.predict(model, photo(), precision="float32")
    monkeypatch.undo()
    np.testing.assert_allclose(
        composed, library.predict(model, photo(), precision="float32"), atol=1
    )


def test_a_device_that_cannot_train_is_refused(segtool, photos):
    assert segtool("train", photos, "--device", "mps").fails_with("no kernels for mps")


@pytest.mark.parametrize("letter", "ilqILQ")
def test_a_tiff_takes_either_of_numpys_types_for_one_integer(tmp_path, letter):
    values = np.arange(35).astype(letter).reshape(5, 7)
    file = ImageFile(save_tiff(tmp_path / "a.tif", values))
    picture = replace(file.read(), pixels=values[..., None])
    write_image(tmp_path / "b.tif", file.described(), [picture])
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "b.tif"), values, strict=True)


def renumbered(status, number):
    times = {"st_mtime_ns": status.st_mtime_ns}
    return os.stat_result((status.st_mode, number, *status[2:]), times)


def test_a_drive_that_numbers_no_files(segtool, model_file, monkeypatch):
    save(Path("in/a.png")), save(Path("in/sub/b.png"))
    for owner, name in (Path, "stat"), (os, "fstat"):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, real=real, **k: renumbered(real(*a, **k), 0))
    command = "reconstruct", "in", "--model", model_file, "--json", "--force", "--out"
    assert [len(segtool(*command, "out").json["images"]) for _ in range(2)] == [2, 2]
    assert segtool(*command, "in").fails_with("never replaced")


def test_a_drive_that_renumbers_a_file_at_its_first_write(tmp_path, monkeypatch):
    real = os.fstat
    monkeypatch.setattr(
        os, "fstat", lambda n: real(n) if real(n).st_size else renumbered(real(n), 7)
    )
    write_file(tmp_path / "a", b"whole")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"whole"]


def test_a_write_waits_for_a_file_that_windows_has_open(tmp_path, monkeypatch):
    real, refusals = Path.replace, [PermissionError()] * 2

    def replace(path, target):
        if refusals:
            raise refusals.pop()
        real(path, target)

    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(sys, "platform", "win32")
    write_file(tmp_path / "a", b"whole")
    assert (tmp_path / "a").read_bytes() == b"whole"


def test_running_out_of_memory_on_windows_is_one_line():
    error = RuntimeError("[enforce fail] DefaultCPUAllocator: not enough memory: you tried")
    assert explain(error).startswith("out of memory")


def test_a_profile_that_powershell_saved_is_read(tmp_path):
    saved = next(FIXTURES.glob("v1/profile*.json"))
    (tmp_path / "a.json").write_text(saved.read_text(), "utf-16")
    assert read_profile(tmp_path / "a.json") == read_profile(saved)


@pytest.mark.skipif(sys.platform == "win32", reason="that names a server")
def test_a_path_may_start_with_two_slashes(tmp_path):
    paths = [Path(f"/{save(tmp_path / 'a.png')}"), save(tmp_path / "b.png")]
    assert [*find_named(paths, pytest.fail)] == [Path("a.png"), Path("b.png")]
