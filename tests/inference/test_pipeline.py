"""Reading and writing beside the device's work, which a GPU's commands do."""

import threading

import numpy as np
import pytest
from pictures import TINY, mask_folder, photo, photo_folder, random_model, save_tiff

from segtool.inference import pipeline
from segtool.storage.model_file import save


def test_pictures_are_worked_on_together_and_a_stack_alone(tmp_path):
    sources = [*sorted(photo_folder(tmp_path, 3).iterdir()), tmp_path / "stack.tif"]
    save_tiff(sources[-1], np.zeros((5, 8, 8), np.uint8))
    together = threading.Barrier(3, timeout=20)
    works = [lambda i=i: (together.wait(), i)[1] for i in range(3)] + [threading.current_thread]
    results = [get() for get in pipeline.side_by_side(zip(sources, works, strict=True), 3)]
    assert results == [0, 1, 2, threading.current_thread()]


def test_pictures_that_would_fill_the_memory_take_turns(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "usable_memory", lambda: 24 * photo().nbytes)
    begun = []
    jobs = ((path, lambda: begun.append(1)) for path in photo_folder(tmp_path).iterdir())
    for number, get in enumerate(pipeline.side_by_side(jobs, 4), 1):
        get()
        assert len(begun) == number


def test_a_failure_that_was_met_ahead_comes_in_its_turn():
    coming = pipeline.ahead((1 // n for n in (1, 1, 0)), True)
    assert [next(coming), next(coming)] == [1, 1]
    with pytest.raises(ZeroDivisionError):
        next(coming)


@pytest.mark.parametrize("verb", ["reconstruct", "segment"])
def test_workers_change_no_result(segtool, run, photos, tmp_path, monkeypatch, verb):
    if verb == "segment":
        run(photos, masks=mask_folder(photos))
    else:
        save(random_model("default", *TINY), tmp_path / "run" / "model.safetensors")
    save_tiff(photos / "1.tif", np.stack([photo(place=i) for i in range(7)]) * np.uint16(9))
    (photos / "2-broken.png").write_bytes((photos / "2.png").read_bytes()[:999])
    found = []
    for workers in 1, 3:
        monkeypatch.setattr("segtool.inference.predictor.workers_for", lambda _, n=workers: n)
        done = segtool(verb, photos, "--model", "run", "--out", out := tmp_path / str(workers))
        assert done.code == 1 and done.err.count("2-broken.png") == 1
        found.append({path.name: path.read_bytes() for path in out.glob("[!.]*")})
    assert len(found[0]) == 5 and found[0] == found[1]
