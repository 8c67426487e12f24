import pytest

from segtool.config.file import load_config
from segtool.storage.run_folder import Run
from segtool.training.schedule import learning_rate


@pytest.mark.parametrize(("fine_tuning", "ratio"), [(True, 1), (False, 10)])
def test_a_longer_run_of_fine_tuning_ends_no_further_away(fine_tuning, ratio):
    def distance(steps):
        given = {"config": load_config("self-denoise"), "seed": 0, "minutes": None, "targets": None}
        run = Run(**given, steps=steps, fine_tuning=fine_tuning)
        return sum(learning_rate(run.model_copy(update={"step": n}), 100) for n in range(steps))

    assert distance(2000) / distance(200) == pytest.approx(ratio, rel=0.05)
