"""Jobs that are broken off, repeated or run side by side."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pictures import TINY_OPTIONS, mask_folder, read, save, save_tiff

import segtool as library
from segtool.errors import SegtoolError
from segtool.files import write_file, writing
from segtool.inference.predictor import Predictor


def damaged_for_now(path):
    whole = path.read_bytes()
    path.write_bytes(whole[:20])
    return lambda: path.write_bytes(whole)


def test_a_table_from_an_unfinished_job_is_written_again(segtool, run, photos):
    command = "segment", photos, "--model", run(photos, masks=mask_folder(photos)).run
    command += "--out", "out", "--csv", "a.csv"
    mend = damaged_for_now(photos / "2.png")
    assert segtool(*command).code == 1
    mend()
    assert segtool(*command).code == 0 and "2.png" in Path("a.csv").read_text()
    assert segtool(*command, "--out", "other").fails_with("a.csv exists")


def test_every_result_of_denoise_is_from_the_model_that_it_names(segtool, photos):
    command, mend = (
        ("denoise", photos, "--out", "out", "--minutes", 0.01),
        damaged_for_now(photos / "2.png"),
    )
    assert segtool(*command).code == 1
    mend()
    model = segtool(*command, "--json").json["model"]
    wanted = library.predict(model, read(photos / "0.png").pixels)
    np.testing.assert_array_equal(read(Path("out/0.png")).pixels, wanted)


@pytest.mark.parametrize(
    ("names", "message"), [(["0", "1"], "another process"), (["1", "2"], None)]
)
def test_a_second_job_never_replaces_the_firsts_results(
    segtool, photos, model_file, monkeypatch, names, message
):
    options, write, second = ("--model", model_file, "--out", "out"), Predictor.write, []

    def meanwhile(*given):
        monkeypatch.setattr(Predictor, "write", write)
        if not second:
            second.append(segtool("reconstruct", *(photos / f"{n}.png" for n in names), *options))
        return write(*given)

    monkeypatch.setattr(Predictor, "write", meanwhile)
    first = segtool("reconstruct", photos, *options)
    assert second[0].fails_with(message) if message else first.err.count("exists") == 2
    assert (first.code, second[0].code) == ((0, 1) if message else (1, 0))
    assert not list(Path("out").glob("*.lock"))


@pytest.mark.skipif(sys.platform != "win32", reason="elsewhere, an open file can be removed")
def test_on_windows_the_first_of_two_writers_wins_and_a_killed_one_is_cleared(tmp_path):
    with writing(tmp_path / "a") as first:
        first.write(b"first")
        with pytest.raises(SegtoolError, match="cannot write"):
            write_file(tmp_path / "a", b"second")
    assert (tmp_path / "a").read_bytes() == b"first"
    Path(first.name).write_bytes(b"half")
    write_file(tmp_path / "a", b"whole")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"whole"]


@pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be removed there")
def test_what_a_killed_writer_left_is_cleared_and_never_published(tmp_path):
    killed = writing(tmp_path / "a")
    killed.__enter__().write(b"half")
    write_file(tmp_path / "a", b"whole")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"whole"]
    with pytest.raises(SegtoolError, match="another process"):
        killed.__exit__(None, None, None)
    assert (tmp_path / "a").read_bytes() == b"whole"


def test_results_never_become_the_next_jobs_inputs(segtool, model_file):
    save(Path("p/a.jpg")), save(Path("p/old/b.jpg"))
    command = "reconstruct", "p", "--model", model_file, "--force", "--json", "--out"
    for out in "p", "p/old":
        assert segtool(*command, out).fails_with("new folder")
    assert [len(segtool(*command, "p/new").json["images"]) for _ in range(2)] == [2, 2]


@pytest.mark.parametrize("name", ["9.41\u202fAM".encode(), b"caf\xe9"])
def test_a_folder_whose_name_is_not_printable_or_not_utf_8(segtool, tmp_path, name):
    if name == b"caf\xe9" and sys.platform != "linux":
        pytest.skip("names are Unicode here")
    folder = save(tmp_path / os.fsdecode(name) / "in" / "a.png").parent
    command = "train", folder, "--out", folder.with_name("run"), "--json", "--steps"
    assert segtool(*command, 1, "--masks", mask_folder(folder), *TINY_OPTIONS).json["finished"]
    assert segtool(*command, 2, "--resume").json["steps"] == 2
    done = segtool("segment", folder, "--model", folder.with_name("run"), "--out", "out", "--json")
    assert len(done.json["images"]) == 1


def test_a_file_with_no_data_has_no_score(segtool, model_file):
    save(Path("in/land.png")), save_tiff(Path("in/sea.tif"), np.full((9, 9), np.nan, np.float32))
    done = segtool("evaluate", "in", "--model", model_file, "--json")
    assert [each["name"] for each in done.json["images"]] == ["land.png"] and "sea.tif" in done.err
    command = "reconstruct", "in", "--model", model_file, "--out"
    assert segtool(*command, "a", "--json").json["images"][1]["psnr"] is None
    assert "100.00" not in segtool(*command, "b").out


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("train a.png --set train.corp=3", "unknown key"),
        ("train a.png --config nothing", "not a file or a preset"),
        ("train a.png --steps 1 --minutes 1", "not both"),
        ("train a.png --out run", "already holds a run"),
        ("train none", "none"),
        ("reconstruct a.png --model none --out c.png", "no such model"),
        ("reconstruct a.png --model run --out b.png", "exists"),
        ("denoise a.png --out out --format doc", "the choices are"),
        ("segment a.png --model run --out a.png", "is an input"),
    ],
)
def test_plain_faults_are_refused_before_torch_is_imported(tmp_path, command, said):
    for name in "a.png", "b.png", "run/model.safetensors":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    script = "import sys; sys.modules['torch'] = None; from segtool.cli import main; main()"
    arguments = sys.executable, "-c", script, *command.split()
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr.startswith("error: ") and said in done.stderr
