import pytest
from pictures import TINY, photo_folder

from segtool.config.file import load_config
from segtool.data import cache
from segtool.data.dataset import Dataset
from segtool.data.find import find_sources
from segtool.tasks.pictures.fitting import PictureFitting


def dataset_of(folder):
    return Dataset(folder, find_sources([folder], None, pytest.fail), 0, pytest.fail)


@pytest.fixture
def rolling(tmp_path, monkeypatch):
    """Makes a cache that holds 5 of 30 pictures."""
    for name, value in (
        ("WHOLE_BYTES", 0),
        ("ROLLING_BYTES", 30_000),
        ("_FIRST_PIXELS", 1),
        ("_PIXELS_PER_FILE", 0),
    ):
        monkeypatch.setattr(cache, name, value)
    dataset = dataset_of(photo_folder(tmp_path, 30))
    return lambda task: cache.Cache(dataset, task.example, task.config, 0, cache.CacheState(), True)


def test_a_large_folder_passes_through_a_bounded_cache(rolling):
    pictures, seen = rolling(PictureFitting(load_config("default", TINY))), set()
    assert len(pictures.examples) == 2
    for _ in range(400):
        pictures.advance()
        assert len(pictures.examples) <= 5
        seen |= {example.input.tobytes() for example in pictures.examples}
    assert len(seen) == 30


def test_little_memory_makes_a_small_folder_roll(photos, monkeypatch):
    monkeypatch.setattr(cache, "usable_memory", lambda: 70_000)
    task, dataset = PictureFitting(load_config("default")), dataset_of(photos)
    pictures = cache.Cache(dataset, task.example, task.config, 0, cache.CacheState(), True)
    assert pictures.streaming and len(pictures.examples) == 2
