import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import TINY_OPTIONS, photo, random_model, save
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from segtool.cli.process import explain
from segtool.inference.predictor import Predictor
from segtool.storage import model_file as file


def names(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("[!.]*.*"))


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "segtool", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "reconstruct" in result.stdout and "typer" in imported
    assert not imported & {"torch", "numpy", "pydantic"}


def test_train_then_the_command_that_it_suggests(segtool, photos):
    trained = segtool("train", photos, "--steps", "5", "--timings", *TINY_OPTIONS)
    assert trained.code == 0 and "optimiser" in trained.out and "encoder.1" in trained.out
    assert "crops/s" in trained.err
    words = shlex.split(trained.out.splitlines()[-1], posix=sys.platform != "win32")
    result = segtool(*(word.strip('"') for word in words[1:]), "--timings")
    assert result.code == 0 and "PSNR" in result.out and "decoder.out" in result.out
    assert len(names("runs/photos/try")) == 2


def test_the_reported_psnr_is_that_of_the_written_file(segtool, model_file):
    save(Path("a.png"))
    (result,) = segtool(
        "reconstruct", "a.png", "--model", model_file, "--out", "b.png", "--json"
    ).json["images"]
    expected = peak_signal_noise_ratio(photo(), np.asarray(Image.open("b.png")))
    assert result["psnr"] == pytest.approx(expected, abs=1e-4)


def test_libpngs_remarks_stay_off_the_terminal(segtool, model_file):
    source = save(Path("a.png"), icc_profile=b"too short")
    result = segtool("reconstruct", source, "--model", model_file, "--out", "b.png")
    assert (result.code, result.err) == (0, "")


def test_a_denoiser_gets_no_score_against_its_input(segtool):
    file.save(random_model("denoise"), Path("m"))
    command = "reconstruct", save(Path("a.png")), "--model", "m", "--out", "b.png", "--force"
    assert "PSNR" not in segtool(*command).out
    assert segtool(*command, "--json").json["images"][0]["psnr"] is None


def test_a_batch_mirrors_the_tree_gives_each_its_own_name_and_outlives_damage(segtool, model_file):
    for name in "a.jpg", "a.png", "A.png", "a.compare.png", "sub/[bold]é.bmp", "sub/b.tif":
        save(Path("in", name))
    Path("in/bad.jpg").write_text("no")
    command = "reconstruct", "in", "--model", model_file, "--out", "in/out", "--compare"
    result = segtool(*command)
    assert result.code == 1 and "bad.jpg" in result.err and "[bold]é" in result.out
    written = names("in/out")
    one_file = Path("in/a.png").samefile("in/A.png")  # As on Windows and macOS.
    assert len({name.lower() for name in written}) == (10 if one_file else 12)
    assert {"a.jpg.png", "sub/b.tif", "sub/[bold]é.png"} <= set(written)
    segtool(*command, "--force")
    assert names("in/out") == written, "outputs must not be found as inputs"


def test_files_of_one_name_from_two_folders(segtool, model_file):
    segtool(
        "reconstruct",
        save(Path("x/a.png")),
        save(Path("y/a.png")),
        "--model",
        model_file,
        "--out",
        "o",
    )
    assert names("o") == ["x/a.png", "y/a.png"]


def test_an_output_needs_force_and_an_input_is_never_replaced(segtool, model_file):
    source = save(Path("in/a.png"))
    before = source.read_bytes()
    Path("hard.png").hardlink_to(source)
    # Windows lets few users make a symbolic link.
    (Path.hardlink_to if sys.platform == "win32" else Path.symlink_to)(Path("link.png"), source)
    command = "reconstruct", source, "--model", model_file, "--out"
    for out in source, "link.png", "hard.png", "in", "new/../in", "new/../in/a.png", "in/new/..":
        assert segtool(*command, out, "--force").fails_with("never replaced")
    assert segtool(*command, save(Path("b.png"))).fails_with("--force")
    assert segtool(*command, "b.png", "--force").code == 0
    assert segtool("encode", source, "--model", "run", "--out", model_file, "--force").fails_with(
        "never"
    )
    assert source.read_bytes() == before and not Path("new").exists()


@pytest.mark.parametrize("name", ["model.safetensors", "checkpoint.safetensors", "metrics.json"])
def test_no_command_replaces_a_part_of_a_run(segtool, photos, run, name):
    path = run(photos).run / name
    before, common = path.read_bytes(), ("--model", "run", "--force")
    for out in path, f"new/../run/{name}":
        assert segtool("encode", photos / "0.png", *common, "--out", out).fails_with("never")
        assert segtool("bench", "layers", *common, "--trace", out).fails_with("never")
    assert path.read_bytes() == before
    assert segtool("bench", "layers", "--csv", "a", "--trace", "./a").fails_with("two outputs")


def test_an_interrupted_folder_job_carries_on(segtool, photos, model_file, monkeypatch):
    command = "reconstruct", photos, "--model", model_file, "--out", "out", "--json", "--compare"
    work, done = Predictor.write, []

    def interrupted(predictor, job, *rest):
        result = work(predictor, job, *rest)
        done.append(job.source.name)
        if len(done) == 2:  # Its files are written, but not yet recorded.
            raise KeyboardInterrupt
        return result

    monkeypatch.setattr(Predictor, "write", interrupted)
    assert segtool(*command).code != 0
    file.save(random_model("bottleneck"), "other")
    assert segtool(*command, "--model", "other").fails_with("--force")
    carried_on = segtool(*command).json["images"]
    assert done == ["0.png", "1.png", "1.png", "2.png", "3.png"]
    assert segtool(*command).fails_with("--force"), "a finished job is not carried on"
    again = segtool(*command, "--force").json["images"]
    assert [r["psnr"] for r in carried_on] == [r["psnr"] for r in again]


def test_carrying_on_spares_a_result_that_was_edited(segtool, photos, model_file):
    (photos / "bad.png").write_text("no")
    command = "reconstruct", photos, "--model", model_file, "--out", "out"
    assert segtool(*command).code == 1
    save(Path("out/0.png"), photo(5, 5))
    assert segtool(*command).fails_with("0.png exists")


def test_format_and_quality(segtool, photos, model_file):
    command = "reconstruct", photos, "--model", model_file, "--out"
    for quality in 10, 90:
        assert segtool(*command, quality, "--format", ".JPG", "--quality", quality).code == 0
    assert Image.open("10/0.jpg").format == "JPEG"
    assert Path("10/0.jpg").stat().st_size < Path("90/0.jpg").stat().st_size
    assert segtool(*command, "a", "--quality", 50).fails_with("add --format", 2)
    assert segtool(*command, "a", "--format", "doc").fails_with("the choices are", 2)
    single = "reconstruct", photos / "0.png", "--model", model_file, "--format", "jpeg", "--out"
    assert segtool(*single, "a.png").fails_with("contradicts", 2)
    assert segtool(*single, "a.jpg").code == 0 and not Path("a").exists()


def test_evaluate_encode_decode_export_and_info(segtool, photos, model_file):
    model = "--model", model_file
    save(photos / "=1+1.png")
    scores = segtool("evaluate", photos, *model, "--json", "--csv", "s.csv").json
    assert len(scores["images"]) == 5 and set(scores["mean"]) == {"psnr", "ssim", "bits_per_pixel"}
    assert "\n'=1+1.png," in Path("s.csv").read_text()
    assert "mean of 5" in segtool("evaluate", photos, *model).out
    assert "switches" in segtool("encode", photos / "0.png", *model, "--out", "c.safetensors").out
    assert (
        segtool("decode", "c.safetensors", *model, "--out", "c.png", "--json").json["width"] == 48
    )
    assert segtool("encode", photos, *model, "--out", "features", "--latent-only").code == 0
    assert len(names("features")) == 5
    assert segtool("export", *model, "--out", "m.onnx", "--json").json["channels"] == 3
    assert segtool("info", model_file, "--json").json["model"]["switch_bits_per_pixel"] == 5
    assert "segnet-basic" in segtool("info").out and "model.encoder" in segtool("info", "run").out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train nowhere", "nowhere: no such file or folder"),
        ("train empty", "no images here"),
        ("train photos --config nothing", "not a file or a preset"),
        ("train photos --set train.task=paint", "the choices are reconstruct,"),
        ("train photos --init text.png", "damaged"),
        ("train photos --device abacus", "unknown device"),
        ("train photos --out text.png/run", "cannot write"),
        ("reconstruct nowhere.png --model run --out a.png", "no such file"),
        ("reconstruct text.png --model run --out a.png", "not an image"),
        ("reconstruct photos/0.png --model text.png --out a.png", "damaged"),
        ("reconstruct photos/0.png --model empty --out a.png", "no such model file"),
        ("reconstruct photos/0.png --model run --out a.xyz", "must end in .png"),
        ("reconstruct photos --model run --out a.png", "must be a folder"),
        ("decode text.png --model run --out a.png", "damaged"),
        ("bench layers --baseline text.png", "bench layers --json"),
        ("info nowhere", "no such model file"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(segtool, photos, model_file, command, message):
    Path("empty").mkdir()
    Path("text.png").write_text("hello")
    before = set(Path().rglob("*"))
    assert segtool(*command.split()).fails_with(message)
    assert set(Path().rglob("*")) == before


def test_wrong_usage_exits_2(segtool, photos):
    assert segtool("train", photos, "--steps", "1", "--minutes", "1").fails_with("not both", 2)
    assert segtool("train", photos, "--minutes", "nan").code == 2


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_no_gpu_and_no_gpu_memory_are_clear_lines(segtool, photos):
    assert segtool("train", photos, "--device", "cuda").fails_with("try --device cpu")
    assert "GPU ran out of memory" in explain(torch.OutOfMemoryError("CUDA out of memory."))
