import numpy as np
import pytest
import torch
from pictures import TINY, photo, random_model
from safetensors.numpy import load_file

from segtool.errors import SegtoolError
from segtool.images.picture import Picture, to_tensor
from segtool.images.write import write_picture
from segtool.inference import tiles
from segtool.inference.codec import decode, encode
from segtool.inference.jobs import Job
from segtool.inference.reconstruct import reconstruct


@pytest.fixture
def source(tmp_path):
    pixels = photo(151, 143)
    write_picture(
        tmp_path / "a.png",
        Picture(pixels.astype(np.uint16) * 16, pixels[..., 0] * np.uint16(9), b"icc"),
    )
    return tmp_path / "a.png"


@pytest.mark.parametrize(
    "variant", [("default",), ("bottleneck",), ("default", "model.channels=1")]
)
@pytest.mark.parametrize("tiled", [False, True])
def test_decoding_gives_the_very_file_that_reconstruct_does(
    tmp_path, source, variant, tiled, monkeypatch
):
    model = random_model(*variant)
    if tiled:
        monkeypatch.setitem(tiles._TILE_MEMORY, "cpu", 1)
        assert len(list(tiles.cut(model, (151, 143)))) > 1 or variant == ("bottleneck",)
    reconstruct(model, Job(source, tmp_path / "direct.png"))
    encode(model, Job(source, tmp_path / "code"))
    decode(model, Job(tmp_path / "code", tmp_path / "decoded.png"))
    assert (tmp_path / "decoded.png").read_bytes() == (tmp_path / "direct.png").read_bytes()


def test_the_code_is_in_the_documented_order_and_its_size_is_true(tmp_path):
    model, pixels = random_model("default", *TINY), photo(16, 24)
    write_picture(tmp_path / "a.png", Picture(pixels))
    rates = encode(model, Job(tmp_path / "a.png", tmp_path / "code")).bits_per_pixel
    stored, code = load_file(tmp_path / "code"), model.twin().encode(to_tensor(pixels, 255))
    torch.testing.assert_close(torch.from_numpy(stored["latent"]), code.latent)
    for c, y, x in np.ndindex(8, 8, 12):
        switch = stored["switches.1"][0, y, x, c // 4] >> 2 * (c % 4) & 3
        assert (
            code.bridges[0].switches[0, c, y, x]
            == (2 * y + int(switch) // 2) * 24 + 2 * x + int(switch) % 2
        )
    assert rates == {"latent": 16, "switches": 5, "file": (tmp_path / "code").stat().st_size / 48}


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
