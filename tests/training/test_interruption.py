import errno
import os
import signal
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock
from pictures import TINY_OPTIONS, photo_folder

from segtool import load
from segtool.data import cache
from segtool.errors import SegtoolError
from segtool.storage.container import read_container, write_container
from segtool.storage.run_folder import CHECKPOINT
from segtool.training import loop, schedule
from segtool.training.optimizer import Optimizer


@pytest.fixture
def always_validating(monkeypatch):
    monkeypatch.setattr(schedule, "_PIXELS_PER_VALIDATED", 0)


def checkpoint(folder):
    return read_container(folder / "checkpoint.safetensors", CHECKPOINT)


def assert_same_run(first, second):
    assert (first / "model.safetensors").read_bytes() == (second / "model.safetensors").read_bytes()
    torch.testing.assert_close(
        checkpoint(first).tensors, checkpoint(second).tensors, rtol=0, atol=0
    )


def at_step(monkeypatch, number, action):
    step = Optimizer.tidy

    def watched(self, current, rate):
        step(self, current, rate)
        if current == number:
            action(self)

    monkeypatch.setattr(Optimizer, "tidy", watched)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("task", "streaming"), [("denoise", False), ("denoise", True), ("self-denoise", False)]
)
def test_a_signal_checkpoints_and_the_resumed_run_ends_the_same(
    run, tmp_path, monkeypatch, number, task, streaming
):
    folder, settings = (
        photo_folder(tmp_path / "in", 12),
        ("model.batch_norm=true", f"train.task={task}"),
    )
    if streaming:
        for name, value in (
            ("WHOLE_BYTES", 0),
            ("ROLLING_BYTES", 24_000),
            ("_FIRST_PIXELS", 1),
            ("_PIXELS_PER_FILE", -1500),
        ):
            monkeypatch.setattr(cache, name, value)
    whole = run(folder, *settings, steps=60, out="whole")
    with monkeypatch.context() as patch:
        at_step(patch, 23, lambda _: signal.raise_signal(number))
        broken = run(folder, *settings, steps=60)
    assert (broken.finished, checkpoint(broken.run).header["step"]) == (False, 23)
    assert (checkpoint(broken.run).header["cache"][0] > 0) == streaming
    assert run(folder, overrides=(), steps=None, resume=True).steps == 60
    assert_same_run(whole.run, broken.run)


def test_kill_9_loses_nothing_that_resume_cannot_redo(run, photos, tmp_path):
    out = tmp_path / "run"
    command = ["-m", "segtool", "train", photos, "--out", out, "--steps", "400", "--device", "cpu"]
    with subprocess.Popen([sys.executable, *command, *TINY_OPTIONS]) as process:
        while not (out / "model.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()
    assert checkpoint(out).header["step"] < 400
    run(photos, steps=None, resume=True)
    assert_same_run(run(photos, steps=400, out="whole").run, out)


@pytest.mark.usefixtures("always_validating")
def test_a_full_disk_leaves_the_last_checkpoint(run, photos, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    whole = run(photos, steps=24, out="whole")
    with monkeypatch.context() as patch, pytest.raises(SegtoolError, match="No space left"):
        at_step(patch, 9, lambda _: patch.setattr(os, "fsync", full))
        run(photos, steps=24)
    out = whole.run.with_name("run")
    assert checkpoint(out).header["step"] == 8 and not list(out.glob("*.part"))
    run(photos, steps=24, resume=True)
    assert_same_run(whole.run, out)


def test_checkpoints_come_at_intervals_between_validations(run, photos, tmp_path, monkeypatch):
    steps = []
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    at_step(monkeypatch, 3, lambda _: steps.append(checkpoint(tmp_path / "run").header["step"]))
    at_step(monkeypatch, 4, lambda _: signal.raise_signal(signal.SIGINT))
    run(photos, steps=10_000)
    assert steps == [2]


@pytest.mark.usefixtures("always_validating")
def test_a_loss_that_is_not_finite_never_replaces_the_model(run, photos, tmp_path, monkeypatch):
    at_step(monkeypatch, 9, lambda optimizer: optimizer.parameters[0].data.fill_(torch.nan))
    with pytest.raises(SegtoolError, match="no longer finite"):
        run(photos, steps=24)
    assert load(tmp_path / "run")(torch.rand(1, 3, 8, 8)).isfinite().all()
    assert checkpoint(tmp_path / "run").header["step"] == 8


@pytest.mark.usefixtures("always_validating")
@pytest.mark.parametrize(
    ("task", "spoil", "message"),
    [
        ("reconstruct", lambda parameters: parameters[-1].data.fill_(50), "diverged"),
        ("self-denoise", lambda parameters: parameters[-1].data.fill_(-50), "diverged"),
        ("reconstruct", lambda parameters: parameters[1].data.fill_(-50), "collapsed"),
    ],
)
def test_a_run_that_diverges_or_collapses_fails_and_can_go_on_from_before(
    run, photos, tmp_path, monkeypatch, task, spoil, message
):
    with monkeypatch.context() as patch, pytest.raises(SegtoolError, match=f"{message}.*--resume"):
        at_step(patch, 9, lambda optimizer: spoil(optimizer.parameters))
        run(photos, f"train.task={task}", steps=24)
    assert checkpoint(tmp_path / "run").header["step"] == 8
    assert run(photos, overrides=("train.learning_rate=0.001",), steps=24, resume=True).finished


def test_a_run_that_has_learnt_nothing_by_its_end_fails(run, photos):
    with pytest.raises(SegtoolError, match=r"collapsed|diverged"):
        run(photos, "train.learning_rate=1e-9", steps=120)


@pytest.mark.usefixtures("always_validating")
@pytest.mark.parametrize("step", [1, 9])
def test_a_smaller_batch_is_welcome_after_running_out_of_memory(run, photos, monkeypatch, step):
    def fail(_):
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        at_step(patch, step, fail)
        run(photos, steps=24)
    outcome = run(photos, "train.batch=2", steps=24, resume=step > 1)
    assert load(outcome.run).config.train.batch == 2 and outcome.finished


@pytest.mark.parametrize(
    "change",
    [
        {"step": -1},
        {"step": 10**400},
        {"seed": -1},
        {"steps": 0},
        {"steps": None},
        {"seconds": 0},
        {"seconds": float("nan")},
        {"cache": [0, 10**15, 0]},
        {"history": [{"step": 1}]},
        {"config": {}},
        {"config": None},
    ],
    ids=lambda change: str(change)[:30],
)
def test_an_absurd_checkpoint_is_named(run, photos, change):
    out = run(photos).run
    header, tensors, _ = checkpoint(out)
    write_container(out / "checkpoint.safetensors", CHECKPOINT, header | change, tensors)
    with pytest.raises(SegtoolError, match=r"checkpoint\.safetensors is damaged"):
        run(photos, overrides=(), steps=None, resume=True)


def test_a_folder_that_is_taken_is_refused(run, photos):
    with pytest.raises(SegtoolError, match="no run to resume"):
        run(photos, resume=True)
    out = run(photos).run
    before = (out / "model.safetensors").read_bytes()
    with pytest.raises(SegtoolError, match="already holds a run"):
        run(photos)
    with FileLock(out / ".segtool-lock"), pytest.raises(SegtoolError, match="another process"):
        run(photos, resume=True)
    with pytest.raises(SegtoolError, match="another config"):
        run(photos, "model.kernel=5", resume=True)
    with pytest.raises(SegtoolError, match="--seed 0"):
        run(photos, seed=1, resume=True)
    assert (out / "model.safetensors").read_bytes() == before


def test_a_finished_run_can_be_given_more_steps_and_more_pictures(run, photos):
    run(photos)
    outcome = run(photo_folder(photos, 9), steps=12, resume=True)
    assert (outcome.steps, outcome.training_images) == (12, 8)
