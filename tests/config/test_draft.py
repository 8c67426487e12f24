"""What the user chose is kept or refused. What a preset or an earlier model had is fitted."""

import numpy as np
import pytest
from pictures import SHALLOW, mask_folder, photo, photo_folder, save

from segtool import load
from segtool.errors import SegtoolError


@pytest.mark.parametrize(
    ("setting", "masks", "message"),
    [
        ("model.shrink=2", False, "model.shrink must be 1 and not 2: leave it out"),
        ("model.outputs=2", False, "as many outputs as channels"),
        ("model.outputs=5", True, "model.outputs must be 2"),
        ("model.channels=4", True, "model.channels must be 3"),
        ("model.residual=true", True, "model.residual must be false"),
    ],
)
def test_a_choice_that_cannot_be_honoured_is_an_error(run, photos, setting, masks, message):
    with pytest.raises(SegtoolError, match=message):
        run(photos, overrides=(*SHALLOW, setting), masks=mask_folder(photos) if masks else None)


@pytest.mark.parametrize(("chosen", "bias"), [((), True), (("model.bias=false",), False)])
def test_a_preset_adapts_to_its_task_where_the_user_has_not_spoken(run, photos, chosen, bias):
    model = load(run(photos, overrides=(*SHALLOW, "train.task=denoise", *chosen)).run).config.model
    assert (model.linear_learns, model.bias) == (True, bias)


def test_fine_tuning_fits_again_what_was_fitted(run, photos, tmp_path):
    network = *SHALLOW[:2], "train.input_bits=12"
    first = run(photos, overrides=network, masks=mask_folder(photos), steps=1).run
    small = save(tmp_path / "b" / "small" / "a.png", photo(20, 24)).parent
    second = run(small, overrides=(), masks=mask_folder(small), init=first, steps=1, out="b").run
    before, after = (load(each).config for each in (first, second))
    assert (before.train.crop, after.train.crop, after.train.input_bits) == (48, 24, None)
    np.testing.assert_array_equal(before.model.means, after.model.means)


def test_resuming_takes_the_same_preset_and_no_other(run, tmp_path):
    photos = photo_folder(tmp_path / "in")
    run(photos, config="default")
    assert run(photos, overrides=(), config="default", steps=7, resume=True).steps == 7
    with pytest.raises(SegtoolError, match="another config"):
        run(photos, overrides=(), config="compact", resume=True)
