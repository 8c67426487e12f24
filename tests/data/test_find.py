import pytest
from pictures import NEEDS_LINKS, save

from segtool.data.find import find_images, find_sources
from segtool.errors import SegtoolError


@NEEDS_LINKS
def test_nested_names_links_and_clutter(tmp_path):
    folder = tmp_path / "photos"
    wanted = [save(folder / name) for name in ("A.JPG", "sub/猫 [1].png", "sub/deeper/ü.TiF")]
    for name in "._A.JPG", ".thumbs/a.png", "__MACOSX/a.png", "@eaDir/a.png":
        save(folder / name)
    (folder / "Thumbs.db").touch()
    (folder / "sub" / "loop").symlink_to(folder)
    (folder / "alias").symlink_to(folder / "sub")
    (folder / "linked").symlink_to(save(tmp_path / "elsewhere" / "b.png").parent)
    assert find_images(folder, pytest.fail) == sorted([*wanted, folder / "linked" / "b.png"])


def test_pairs_match_whatever_the_extension_and_the_rest_are_named(tmp_path):
    for name in "x/a.jpg", "x/b.png", "lonely.png", "twice.png", "clean/x/A.tif", "clean/x/b.png":
        save(tmp_path / name)
    for name in "x/b.jpg", "twice.jpg", "twice.tif", "spare.png":
        save(tmp_path / "clean" / name)
    problems = []
    pairs = find_sources([tmp_path], tmp_path / "clean", problems.append).values()
    assert [(a.name, b.name) for a, b in pairs] == [("a.jpg", "A.tif"), ("b.png", "b.png")]
    for problem, text in zip(
        problems, ["lonely.png: no target", "could be", "spare.png"], strict=True
    ):
        assert text in problem


def test_no_pairs_at_all_is_one_error(tmp_path):
    inputs, targets = (save(tmp_path / name / f"{name}.png").parent for name in "ab")
    with pytest.raises(SegtoolError, match="no pairs found"):
        find_sources([inputs], targets, pytest.fail)


def test_a_lone_file_takes_a_target_file_or_finds_it_in_a_folder(tmp_path):
    source, target = save(tmp_path / "a.png"), save(tmp_path / "to" / "a.tif")
    other = save(tmp_path / "to" / "b.tif")
    for given, found in (target.parent, target), (other, other):
        assert [*find_sources([source], given, pytest.fail).values()] == [(source, found)]
    with pytest.raises(SegtoolError, match="needs one file"):
        find_sources([tmp_path], target, pytest.fail)


@pytest.mark.parametrize(
    ("picture", "mask"),
    [
        ("a.jpg", "a.png"),
        ("a.jpg", "a_mask.gif"),
        ("s/A 1.tif", "s/a 1-Labels.tif"),
        ("a.jpg", "a.jpg.png"),
        ("a.png", "a_L.png"),
        ("21_training.tif", "21_manual1.gif"),
        ("image7.png", "mask7.png"),
        ("case_001_0000.png", "case_001.png"),
        ("well1.tif", "well1_Simple Segmentation.tif"),
        ("x_leftImg8bit.png", "x_gtFine_labelTrainIds.png"),
        ("x_leftImg8bit.png", "x_gtFine_labelIds.png"),
    ],
)
@pytest.mark.parametrize("folder", ["masks", "in/masks"])
def test_masks_are_found_by_their_usual_names(tmp_path, picture, mask, folder):
    pair = save(tmp_path / "in" / picture), save(tmp_path / folder / mask)
    save(tmp_path / "in" / "b.png"), save(tmp_path / "in" / "c.png")
    said = []
    assert [*find_sources([tmp_path / "in"], tmp_path / folder, said.append, "masks").values()] == [
        pair
    ]
    assert len(said) == 1 and "b.png and 1 more: no mask" in said[0]


def test_masks_may_lie_beside_their_pictures(tmp_path):
    pair = save(tmp_path / "a.png"), save(tmp_path / "a_mask.png")
    assert [*find_sources([tmp_path], tmp_path, pytest.fail, "masks").values()] == [pair]


def test_pictures_in_other_formats_are_counted_aloud(tmp_path):
    for name in "a.czi", "b.CZI", "c.nd2", "notes.txt":
        (tmp_path / name).touch()
    with pytest.raises(SegtoolError, match=r"cannot read its 2 \.czi, 1 \.nd2 files"):
        find_images(tmp_path, pytest.fail)
    picture = save(tmp_path / "a.png")
    with pytest.warns(UserWarning, match=r"2 \.czi"):
        assert find_images(tmp_path, pytest.fail) == [picture]
