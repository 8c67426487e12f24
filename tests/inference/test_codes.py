import numpy as np
import pytest
import tifffile
import torch
from pictures import PLAIN, ROUNDED, TINY, as_tensor, photo, random_model, save, save_tiff
from safetensors.numpy import load_file

from segtool.errors import SegtoolError
from segtool.images.formats.write import write_picture
from segtool.images.picture import Picture
from segtool.inference import tiles
from segtool.inference.jobs import Job
from segtool.inference.predictor import Predictor
from segtool.storage.code_file import CODE
from segtool.storage.container import read_container, write_container


def encode(model, job, **options):
    return Predictor(model).codec.encode(job, **options)


def decode(model, job):
    return Predictor(model).codec.decode(job)


def assert_decodes_as_reconstructed(model, source, precision="auto"):
    direct, decoded = (source.with_stem(name) for name in ("direct", "decoded"))
    Predictor(model, precision=precision).write(Job(source, direct))
    encode(model, Job(source, source.with_name("code")))
    decode(model, Job(source.with_name("code"), decoded))
    assert decoded.read_bytes() == direct.read_bytes()


@pytest.fixture
def source(tmp_path):
    pixels = photo(151, 143)
    alpha = pixels[..., 0] // 100 * np.uint16(9000)
    write_picture(tmp_path / "a.png", Picture(pixels.astype(np.uint16) * 16, alpha))
    return tmp_path / "a.png"


@pytest.mark.parametrize(
    "variant",
    [
        ("default",),
        (ROUNDED,),
        ("bottleneck",),
        ("default", *PLAIN, "model.channels=1"),
    ],
)
@pytest.mark.parametrize("tiled", [False, True])
def test_decoding_gives_the_very_file_that_reconstruct_does(source, variant, tiled, monkeypatch):
    model = random_model(*variant)
    if tiled:
        monkeypatch.setattr(tiles, "_default_side", lambda model: 32)
        assert len(list(tiles.cut(model, (151, 143)))) > 9
    assert_decodes_as_reconstructed(model, source, "float32" if tiled else "auto")


def test_a_code_holds_stacks_metadata_no_data_and_hot_pixels(tmp_path):
    stack = np.stack([photo(place=i) for i in range(2)]).transpose(3, 0, 1, 2).astype(np.float32)
    stack[0, 1, :5, :5], stack[1, 0, 9, 9], stack[2, 1, 20] = np.nan, 1e6, 0
    with tifffile.TiffWriter(source := tmp_path / "a.tif") as tiff:
        options = {"photometric": "minisblack", "extratags": [(42113, "s", 0, "0", True)]}
        tiff.write(stack, metadata={"axes": "CZYX"}, resolution=(3, 3), **options)
        tiff.write(photo(9, 9))
        tiff.write(np.tri(9, dtype=bool), photometric="mask", subfiletype=4)
    for model in random_model("default", *TINY), random_model(ROUNDED):
        assert_decodes_as_reconstructed(model, source)
    tags = {"exif": b"Exif\0\0II*\0\x08\0\0\0\1\0\x0f\1\2\0\4\0\0\0Acm\0\0\0\0\0"}
    assert_decodes_as_reconstructed(
        random_model("default", *TINY), save(tmp_path / "a.png", **tags)
    )
    assert b"Acm" in (tmp_path / "decoded.png").read_bytes()


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [
        ("series", "height", -1),
        ("series", "height", 10**12),
        ("series", "width", 10**8),
        ("series", "width", 7),
        ("series", "channels", 2),
        ("series", "planes", 5),
        ("series", "dtype", "object"),
        ("series", "alpha", True),
        ("series", "nodata", 1e30),
        ("series", "tiff", {"colormap": "AAAA", "indexed": True}),
        ("series", "tiff", {"dialect": "ome", "description": "AAAA"}),
        ("series", "tiff", {"tags": [[10**6, 99, -1, ""]]}),
        ("series", "exif", "AAAA"),
        ("conversion", "passes", []),
        ("conversion", "passes", [[[0, 3, [0, 0]], [0, 3, [0, 255]]]]),
        ("conversion", "passes", [[[0, 3, [0, 255]], [0, 10**9, [0, 255]]]]),
        ("conversion", "headroom", None),
    ],
)
def test_an_absurd_header_is_named(tmp_path, part, key, value):
    model, code = random_model("default", *TINY), tmp_path / "code"
    encode(model, Job(save_tiff(tmp_path / "a.tif", photo()), code))
    header, tensors, _ = read_container(code, CODE)
    header["parts"][0][part][key] = value
    write_container(code, CODE, header, tensors)
    with pytest.raises(SegtoolError, match=r"code|out\.tif"):
        decode(model, Job(code, tmp_path / "out.tif"))
    assert not (tmp_path / "out.tif").exists()


def test_the_code_is_in_the_documented_order_and_its_size_is_true(tmp_path):
    model, pixels = random_model("default", *TINY), photo(16, 24)
    write_picture(tmp_path / "a.png", Picture(pixels))
    rates = encode(model, Job(tmp_path / "a.png", tmp_path / "code")).bits_per_pixel
    stored, code = load_file(tmp_path / "code"), model.stock().encode(as_tensor(pixels))
    torch.testing.assert_close(torch.from_numpy(stored["latent"]), code.latent)
    for c, y, x in np.ndindex(8, 8, 12):
        switch = stored["switches.1"][0, y, x, c // 4] >> 2 * (c % 4) & 3
        assert (
            code.bridges[0].switches[0, c, y, x]
            == (2 * y + int(switch) // 2) * 24 + 2 * x + int(switch) % 2
        )
    assert rates == {"latent": 16, "switches": 5, "file": (tmp_path / "code").stat().st_size / 48}


def test_a_rounded_code_is_smaller_than_raw_even_for_noise_and_its_size_is_true(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)
    model, job = random_model(ROUNDED), Job(save(tmp_path / "a.png", noise), tmp_path / "code")
    result = encode(model, job)
    assert result.bytes == job.output.stat().st_size < noise.nbytes
    rates = result.bits_per_pixel
    assert rates["file"] - 1.5 < rates["latent"] + rates["switches"] < rates["file"]
    header, tensors, _ = read_container(job.output, CODE)
    for damaged in tensors["latent.zlib"][:99], tensors["latent.zlib"].flip(0):
        write_container(job.output, CODE, header, tensors | {"latent.zlib": damaged})
        with pytest.raises(SegtoolError, match="damaged: latent"):
            decode(model, Job(job.output, tmp_path / "b.png"))


def test_the_wrong_model_or_file_is_refused(tmp_path, source):
    model, job = random_model("default", *TINY), Job(tmp_path / "code", tmp_path / "out.png")
    encode(model, Job(source, job.source))
    with pytest.raises(SegtoolError, match="another model"):
        decode(random_model(), job)
    job.source.write_bytes(job.source.read_bytes()[:-1] + b"?")
    with pytest.raises(SegtoolError, match="damaged"):
        decode(model, job)
    encode(model, Job(source, job.source), latent_only=True)
    assert list(load_file(job.source)) == ["latent"]
    with pytest.raises(SegtoolError, match="latent file, not a code file"):
        decode(model, job)
    with pytest.raises(SegtoolError, match="skip connections"):
        encode(random_model("denoise"), Job(source, job.source))
    assert not job.output.exists()


@pytest.mark.parametrize("preset", ["default", ROUNDED, "bottleneck"])
def test_reconstruct_reports_the_bits_that_encode_stores(preset, tmp_path):
    model, frames = random_model(preset), np.stack([photo(place=i) for i in range(5)])
    source = save_tiff(tmp_path / "a.tif", frames)
    stored = encode(model, Job(source, tmp_path / "code")).bits_per_pixel
    reported = Predictor(model).write(Job(source, tmp_path / "b.tif")).bits_per_pixel
    # Each plane is compressed by itself there, which costs a few bytes.
    spare = 0.1 if preset == ROUNDED else 1e-9
    assert reported == pytest.approx(stored["latent"] + stored["switches"], rel=spare)
