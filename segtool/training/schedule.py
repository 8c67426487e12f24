"""What falls due as a run uses up its budget."""

import math

from segtool.storage.run_folder import Run

RECORDS = 12
"""The points on a learning curve."""
SETTLING_BATCHES = 16
_WARM_UP = 0.03
_FINE_TUNING = 0.3  # Of the learning rate. All of it would first undo much of what was learnt.
_PIXELS_PER_VALIDATED = 4  # Trained on, per pixel validated: keeps that to 8% of the work.
_STUDIED_SHARE, _MOST_STUDIED = 1.2, 4_000_000  # Of the pixels that a stage trains on; at most.
_GUESSED_STEPS = 1500  # Of a run that has only begun.
_SETTLED_STEPS, _SETTLED_SHARE = 100, 0.5


def learning_rate(run: Run, longest_stride: float = math.inf) -> float:
    """A short warm-up, then a straight line to zero at the end of the budget.

    Fine-tuning goes no further than `longest_stride` steps would at the full rate.
    """
    warm = min(run.progress / _WARM_UP + 0.01, (run.step + 1) / 10)
    share = min(warm, (1 - run.progress) / (1 - _WARM_UP))
    if run.fine_tuning:
        share *= _FINE_TUNING * min(longest_stride / _expected_steps(run), 1)
    return run.config.train.learning_rate * share


def is_validation_due(run: Run, held_out_pixels: int) -> bool:
    arch, last = run.config.model, run.validated[-1].step if run.validated else 0
    cost = held_out_pixels // (arch.shrink // arch.cached_shrink) ** 2
    cost += arch.batch_norm * SETTLING_BATCHES * _pixels(run, 1)
    return run.progress >= 1 or _pixels(run, run.step - last) >= _PIXELS_PER_VALIDATED * cost


def is_settled(run: Run) -> bool:
    """Whether a model that has learnt nothing by now is a failure."""
    return run.step >= _SETTLED_STEPS and run.progress >= _SETTLED_SHARE


def pixels_to_study(run: Run, stages: int) -> int:
    """For the stage that the run is in."""
    steps = _expected_steps(run)
    return math.ceil(min(_STUDIED_SHARE / stages * _pixels(run, 1) * steps, _MOST_STUDIED))


def _expected_steps(run: Run) -> float:
    return run.steps or (run.step / run.progress if run.step else _GUESSED_STEPS)


def _pixels(run: Run, steps: int) -> int:
    return steps * run.config.train.batch * run.config.train.crop**2
