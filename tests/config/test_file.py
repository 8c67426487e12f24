import pytest

from segtool.config.file import load_config
from segtool.errors import SegtoolError


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.crops=3", r"unknown key 'train.crops'; the choices are task, crop, batch"),
        ("trian.crop=3", "the choices are model, train, noise"),
        ("crop=3", "SECTION.KEY=VALUE"),
        ("model.pooling=mean", "model.pooling = 'mean': input should be 'max' or 'average'"),
        ("model.outputs=1", "need as many outputs as channels"),
        ("model.batch_norm=true", "set model.rounds=1"),
        ("model.linear_overlap=9", "at most the grid, 8"),
        ("model.kernel=4", "model.kernel = 4: must be odd"),
        ("train.learning_rate=nan", "finite"),
        ("train.batch=true", "valid integer"),
        ("model.decoder=[[64], []]", "must have 3 too"),
        ("model.decoder=[[9], [64], []]", "switches for 16 channels, but the decoder brings 9"),
        ("model.encoder=[[64], [], [128]]", "only the decoder's last stage may be empty"),
        ("model.encoder=[[32], [16], [4096, 4096, 4096, 4]]", "the limit is 250,000,000"),
        ("model.encoder=[[99999999]]", "less than or equal to 4096"),
    ],
)
def test_a_wrong_key_or_value_is_named(override, message):
    with pytest.raises(SegtoolError, match=message):
        load_config("default", [override])


def test_a_skip_must_fit():
    with pytest.raises(SegtoolError, match="skip at stage 1 carries 32 channels"):
        load_config("denoise", ["model.decoder=[[64, 64], [64, 32], [16]]"])


def test_an_unknown_preset_lists_the_known():
    with pytest.raises(SegtoolError, match="bottleneck, compact, default, denoise"):
        load_config("defualt")


def test_files_as_editors_save_them(tmp_path):
    path, text = tmp_path / "my.toml", "# é\n[noise]\nsigma = 10\n"
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_config(path, ["noise.kind = poisson"]).noise.model_dump(exclude_none=True) == {
        "kind": "poisson",
        "sigma": [10],
        "photons": 30,
    }
    for content, message in (
        (text.encode("utf-16"), "not UTF-8"),
        (b"a = = 1", "line 1"),
        (b"", "empty"),
    ):
        path.write_bytes(content)
        with pytest.raises(SegtoolError, match=message):
            load_config(path)
