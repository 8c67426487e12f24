"""Compressing and decoding files, as a user would."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from pictures import SMALL_CODEC, cells, photo, read, save, save_tiff
from PIL import Image, PngImagePlugin
from safetensors.numpy import load_file

import segtool as library
from segtool.images.series import Series
from segtool.storage.stream_file import StreamFile, StreamHeader, write_stream

BUILTIN = "--model", "builtin:compact"
SMALL = [word for setting in SMALL_CODEC for word in ("--set", setting)]


@pytest.fixture
def frames():
    light = np.stack([cells(seed, 40) for seed in range(6)]).reshape(3, 2, 40, 40)
    return np.random.default_rng(0).poisson(100 + 900 * light).astype(np.uint16)


def test_a_folder_comes_back_whole_with_its_names_and_metadata(segtool, frames):
    tags = {"exif": b"Exif\0\0II*\0\x08\0\0\0\1\0\x0f\1\2\0\4\0\0\0Acm\0\0\0\0\0"}
    (
        save(Path("in/a.png"), **tags),
        save(Path("in/a.jpg")),
        save(Path("in/deep/b.png"), photo()[..., 0]),
    )
    save_tiff(Path("in/c.tif"), frames, imagej=True, metadata={"axes": "TCYX", "finterval": 2.5})
    reports = segtool("encode", "in", "--out", "codes", "--json").json["images"]
    for report in reports:
        size = Path(report["output"]).stat().st_size
        assert report["bytes"] == size and report["psnr"] is None and report["model"] is None
        assert report["bits_per_pixel"] == 8 * size / (
            report["width"] * report["height"] * report["planes"]
        )
        assert [*report["other_formats"]] == ["PNG", "JPEG XL"]
        assert len(load_file(report["output"])) == 1
    assert "4 pictures" in segtool("decode", "codes", "--out", "out").out
    for source, result in ("a.png", "a.png"), ("a.jpg", "a.jpg.png"), ("deep/b.png", "deep/b.png"):
        np.testing.assert_array_equal(Image.open(f"out/{result}"), Image.open(f"in/{source}"))
    assert b"Acm" in Path("out/a.png").read_bytes()
    with tifffile.TiffFile("out/c.tif") as tiff:
        np.testing.assert_array_equal(tiff.asarray(), frames, strict=True)
        assert tiff.imagej_metadata["finterval"] == 2.5


@pytest.mark.parametrize(
    "dialect", [{"imagej": True}, {"ome": True}, {"photometric": "minisblack"}]
)
def test_one_plane_decodes_alone(segtool, frames, dialect):
    source = save_tiff(Path("a.tif"), frames, metadata={"axes": "TCYX"}, **dialect)
    segtool("encode", source, "--out", code := Path("a.safetensors"), "--max-error", "2")
    data = bytearray(code.read_bytes())
    data[-50] ^= 1  # In the last plane.
    code.write_bytes(data)
    assert segtool("decode", code, "--out", "b.tif", "--plane", "2", "--json").json["planes"] == 1
    assert np.abs(tifffile.imread("b.tif") - frames[1].astype(int)).max() == 2
    assert segtool("decode", code, "--out", "c.tif").fails_with("checksum")
    assert segtool("decode", code, "--out", "c.tif", "--plane", "4").fails_with("its last is 3")
    assert not Path("c.tif").exists()


def test_reconstruct_evaluate_and_predict_agree_with_the_file(segtool):
    source, aim = save(Path("a.png"), photo(90, 100)), ("--psnr", "34")
    (stored,) = segtool("encode", source, "--out", "a.code", *aim, "--json").json["images"]
    segtool("decode", "a.code", "--out", "decoded.png")
    (made,) = segtool(
        "reconstruct", source, *BUILTIN, *aim, "--out", "b.png", "--compare", "--json"
    ).json["images"]
    scored = segtool(
        "evaluate", source, *BUILTIN, *aim, "--csv", "a.csv", "--plot", "a.svg", "--json"
    ).json
    assert Path("decoded.png").read_bytes() == Path("b.png").read_bytes()
    predicted = library.predict("builtin:compact", photo(90, 100), psnr=34)
    np.testing.assert_array_equal(predicted, read(Path("b.png")).pixels)
    for other in made, scored["images"][0]:
        assert other["psnr"] == pytest.approx(stored["psnr"], abs=1e-3)
        assert all(other[key] == stored[key] for key in ("bits_per_pixel", "other_formats"))
    (row,) = csv.DictReader(Path("a.csv").read_text().splitlines())
    assert float(row["AVIF bits_per_pixel"]) == stored["other_formats"]["AVIF"]
    assert all(name in Path("a.svg").read_text() for name in ("segtool", "AVIF", "WebP", "JPEG"))


def test_any_damage_is_one_line_and_no_picture(segtool):
    segtool("encode", save(Path("a.png"), photo(9, 9)), "--out", code := Path("a.code"))
    good, places = code.read_bytes(), np.linspace(0, code.stat().st_size - 1, 40).astype(int)
    flipped = (good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :] for at in places)
    for data in *flipped, *(good[:at] for at in places[::4]), good + b"more":
        code.write_bytes(data)
        if (done := segtool("decode", code, "--out", "b.png")).code:
            assert done.fails_with("a.code") and not Path("b.png").exists()
        else:  # The tensor's type and size are there only for other programs.
            np.testing.assert_array_equal(read(Path("b.png")).pixels, photo(9, 9))
            Path("b.png").unlink()


@pytest.mark.parametrize(
    "claim",
    [
        {"height": 1 << 20, "width": 1 << 20},
        {"channels": 1 << 30},
        {"height": 20_000, "width": 20_000},
    ],
)
def test_a_header_that_asks_for_too_much_is_refused(segtool, claim):
    segtool("encode", save(Path("a.png"), photo(9, 9)), "--out", code := Path("a.code"))
    file = StreamFile(code)
    series = Series.model_construct(**vars(file.header.series[0]) | claim)
    header = StreamHeader.model_construct(suffix=".png", series=[series])
    write_stream(code, file.model, header, [file.plane(0)])
    assert segtool("decode", code, "--out", "b.tif").fails_with("a.code")


def test_a_users_own_model_learns_and_is_kept_with_its_codes(segtool, frames):
    source, sizes = save_tiff(Path("a.tif"), frames[:, 0], photometric="minisblack"), []
    for steps in 1, 60:
        segtool(
            "train", source, "--config", "compact", *SMALL, "--steps", steps, "--out", f"run{steps}"
        )
        done = segtool(
            "encode", source, "--model", f"run{steps}", "--out", f"codes{steps}", "--json"
        )
        sizes.append(done.json["images"][0]["bytes"])
    assert sizes[1] < 0.97 * sizes[0]
    assert segtool(
        "decode", "codes60/a.safetensors", "--model", "run1", "--out", "b.tif"
    ).fails_with("another model")
    shutil.rmtree("run60")
    assert segtool("decode", "codes60", "--out", "out").code == 0
    np.testing.assert_array_equal(tifffile.imread("out/a.tif"), frames[:, 0])
    (copy := Path(done.json["images"][0]["model"])).unlink()
    assert segtool("decode", "codes60/a.safetensors", "--out", "b.tif").fails_with(copy.name)


def test_fitting_starts_from_the_built_in_model(segtool, photos):
    command = (
        "train",
        photos,
        "--config",
        "compact",
        "--steps",
        "1",
        "--set",
        "train.crop=32",
        "--json",
    )
    fitted, fresh = (
        segtool(*command, "--out", value, "--set", f"train.from_scratch={value}").json
        for value in ("false", "true")
    )
    assert fitted["validation_compression"] > 1.1 * fresh["validation_compression"]


def test_timings_and_bench_layers_cover_each_stage(segtool):
    source, stages = save(Path("a.png")), {"wavelet", "odds.lossy", "entropy", "mender.encoder.1a"}
    for command in "encode", "reconstruct":
        done = segtool(
            command, source, *BUILTIN, "--out", command, "--psnr", "33", "--timings", "--json"
        )
        assert stages <= {row["name"] for row in done.json["timings"]["layers"]}
    done = segtool("bench", "layers", *BUILTIN, "--size", "32x32", "--seconds", "0.01", "--json")
    names = {row["name"] for row in json.loads(done.out)["layers"]}
    assert {f"{side}.{stage}" for side in ("encode", "decode") for stage in stages} <= names


def test_options_that_do_not_fit_are_refused(segtool, model_file, photos):
    source, out = save(Path("a.png")), ("--out", "out")
    for text, *command in [
        ("not both", "encode", source, *out, "--psnr", "30", "--max-error", "1"),
        ("from 10", "encode", source, *out, "--psnr", "nan"),
        ("from 0", "encode", source, *out, "--max-error", "-1"),
        ("no latent", "encode", source, *out, "--latent-only"),
        ("need a codec", "encode", source, *out, "--model", model_file, "--psnr", "30"),
        ("needs a codec", "evaluate", source, "--model", model_file, "--plot", "a.svg"),
        ("--noise", "evaluate", source, *BUILTIN, "--noise", "5"),
        ("no strength", "reconstruct", source, *BUILTIN, *out, "--strength", "0.5"),
        ("compresses", "denoise", source, *BUILTIN, *out),
        ("exported", "export", *BUILTIN, "--out", "a.onnx"),
        ("bench layers", "bench", "model", *BUILTIN),
        ("only to compress", "train", photos, "--init", "builtin:compact", "--targets", photos),
        ("only to compress", "train", photos, "--init", model_file, "--config", "compact"),
    ]:
        assert segtool(*command).fails_with(text, 2)
    assert segtool("decode", photos, *out).fails_with("no codes here")
    assert not Path("out").exists()


def test_a_palette_keeps_its_entries(segtool):
    entries = (photo(40, 40)[..., 0] // 40).astype(np.uint8)
    (image := Image.fromarray(entries)).putpalette([9, 0, 0] * 2 + [*range(0, 250, 10)][:15])
    image.save("a.png")
    segtool("encode", "a.png", "--out", "a.code")
    segtool("decode", "a.code", "--out", "b.png")
    np.testing.assert_array_equal(Image.open("b.png"), entries)
    np.testing.assert_array_equal(Image.open("b.png").convert("RGB"), image.convert("RGB"))


@pytest.mark.parametrize("aim", [("--psnr", "30"), ("--max-error", "4")])
def test_a_tiffs_palette_does_not_add_to_the_error(segtool, aim):
    Image.fromarray(photo(64, 64)).quantize(200).save("a.tif")
    segtool("encode", "a.tif", "--out", "a.code", *aim)
    segtool("decode", "a.code", "--out", "b.tif")
    np.testing.assert_array_equal(read(Path("b.tif")).pixels, read(Path("a.tif")).pixels)


def test_folders_of_codes_are_found_at_any_depth(segtool):
    for name in "ab":
        segtool("encode", save(Path(name, "x.png"), photo(9, 9)).parent, "--out", f"archive/{name}")
    assert len(segtool("decode", "archive", "--out", "out", "--json").json["images"]) == 2


def test_a_drawing_is_exact_where_that_is_smaller(segtool):
    save(Path("a.png"), np.uint8(255) * (photo(200, 200)[..., 1] // 16 % 2))
    (report,) = segtool("encode", "a.png", "--out", "a.code", "--psnr", "35", "--json").json[
        "images"
    ]
    assert report["psnr"] is None


def test_the_widest_floats_are_stored(segtool):
    values = (photo(20, 20) / 127.5 - 1).astype(np.float32) * np.float32(3e38)
    segtool(
        "encode",
        save_tiff(Path("a.tif"), values, photometric="rgb"),
        "--out",
        "a.code",
        "--psnr",
        "40",
    )
    segtool("decode", "a.code", "--out", "b.tif")
    np.testing.assert_array_equal(tifffile.imread("b.tif"), values)


def test_a_pngs_text_is_kept_unless_stripped(segtool):
    (text := PngImagePlugin.PngInfo()).add_text("Author", "Ada")
    text.add_text("Title", "A view", zip=True)
    segtool("encode", save(Path("a.png"), photo(9, 9), pnginfo=text), "--out", "a.code")
    segtool("decode", "a.code", "--out", "b.png")
    segtool("decode", "a.code", "--out", "c.png", "--strip")
    assert Image.open("b.png").text == {"Author": "Ada", "Title": "A view"}
    assert not Image.open("c.png").text


def test_it_says_what_a_code_holds_and_lacks(segtool):
    Image.fromarray(photo(9, 12)).convert("CMYK").save("a.tif")
    assert (
        "keep the original" in segtool("encode", "a.tif", "--out", "a.code", "--max-error", "3").err
    )
    code = segtool("info", "a.code", "--json").json["code"]
    assert (code["width"], code["channels"], code["max_error"], code["psnr"]) == (12, 3, 3, None)
    assert "entropy" in segtool("decode", "a.code", "--out", "b.tif", "--timings").out
    assert segtool("encode", "a.tif", "--out", "c.png").fails_with("no picture", 2)
