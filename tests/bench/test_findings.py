"""What a profile advises, and what it does about a busy machine."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from segtool import cores
from segtool.bench import steadiness
from segtool.bench.findings import findings
from segtool.bench.grouping import grouped
from segtool.bench.layers import _unsteadiness
from segtool.bench.profile import Profile, Row, Times
from segtool.config.steps import Block
from segtool.devices import CPU
from segtool.model.fused import FusedBlock


def profile_of(shares, instruction_set="avx512"):
    rows = [Row(name=n, forward_ms=s, backward_ms=0, share=s) for n, s in shares.items()]
    total, hardware = Times(forward_ms=1, backward_ms=0), {"instruction_set": instruction_set}
    return Profile(hardware=hardware, input_shape=(1,), layers=rows, total=total)


@pytest.mark.parametrize(
    ("width", "instruction_set", "advice"),
    [
        (40, "avx512", "Use 32 to save time, or 64 at no cost."),
        (8, "avx512", "Use 16 at no cost."),
        (8, "avx2", None),
        (64, "avx512", None),
    ],
)
def test_a_width_that_wastes_the_vectors_is_named(width, instruction_set, advice):
    block = FusedBlock(Block("encoder", "1a", 0, 8, width, 3, ("conv",)))
    found = findings(profile_of({"a": 1, "(rest)": 0}, instruction_set), {"a": block}, {}, True)
    assert [each.endswith(advice) for each in found] == [True] * bool(advice)


def test_findings_come_by_what_is_at_stake_and_leave_trifles_out():
    profile = profile_of({"a": 0.01, "b": 0.2, "b #2": 0.3, "c": 0.29, "(rest)": 0.2})
    modules = dict.fromkeys(["a", "b", "b #2", "c"], nn.ReLU())
    first, second = findings(profile, modules, {"a": "it is odd", "b": "it has a stride"}, True)
    assert first.startswith("50% of the time is in b,") and first.endswith("it has a stride.")
    assert second.startswith("20% of the time is outside")
    for options in {}, {"top": 1}, {"depth": 1}, {"by": "kind"}:
        assert sum(row.ms for row in grouped(profile, **options).layers) == pytest.approx(1)


def test_another_programs_time_is_not_turned_into_advice():
    profile = profile_of({"a": 0.3, "(rest)": 0.7})
    profile.warnings = ["times swing"]
    assert findings(profile, {"a": nn.ReLU()}, {}, True) == []


@pytest.mark.parametrize(("padding", "mode"), [(1, "zeros"), (0, "zeros"), (1, "reflect")])
def test_accelerate_is_advised_only_for_layers_that_it_takes(padding, mode):
    conv = nn.Conv2d(8, 8, 3, padding=padding, padding_mode=mode)
    found = findings(profile_of({"0": 1, "(rest)": 0}), {"0": conv}, None, True)
    assert ["in layer 0:" in each for each in found] == [True] * ((padding, mode) == (1, "zeros"))


def test_modules_with_spaces_in_their_names_stay_apart():
    profile = profile_of({"d.left eye.0": 0.5, "d.left ear.0": 0.5, "(rest)": 0})
    assert [row.name for row in grouped(profile, depth=2).layers[:2]] == [
        "d.left eye",
        "d.left ear",
    ]


def test_stalls_that_no_median_shows_are_noticed():
    calm = [{name: [1, 0] for name in "abcd"}] * 4
    stalled = [{name: [1 + 9 * (name == hit), 0] for name in "abcd"} for hit in "abcd"]
    assert _unsteadiness({(0, False): [[4, 0]] * 4, (0, True): calm}) == 0
    assert _unsteadiness({(0, False): [[13, 0]] * 4, (0, True): stalled}) == 9 / 13


@pytest.mark.parametrize(("shares", "warned"), [([0.5, 0.1], False), ([0.5, 0.3, 0.4], True)])
def test_unsteady_times_are_taken_for_longer_and_then_warned_of(monkeypatch, shares, warned):
    lengths, warnings = [], []
    monkeypatch.setattr(steadiness, "take_turns", lambda _, s, fewest: lengths.append(s) or s)
    kept = steadiness.until_steady({}, 1, lambda _: shares[len(lengths) - 1], warnings)
    assert (kept, lengths, bool(warnings)) == (2, [1, 2, 4][: len(shares)], warned)


@pytest.mark.parametrize(("load", "threads"), [(0.1, 4), (0.6, 3), (2, 2), (9, 1)])
def test_cores_that_others_use_are_left_to_them(monkeypatch, load, threads):
    now = [0.0]

    def cpu_times(percpu):
        return [SimpleNamespace(user=now[0] * (load + 1) / 4, system=0)] * 4

    clocks = SimpleNamespace(monotonic=lambda: now[0], process_time=lambda: now[0])
    monkeypatch.setattr(cores, "time", clocks)
    monkeypatch.setattr(cores.psutil, "cpu_times", cpu_times)
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: {0, 1, 2, 3}, raising=False)
    torch.set_num_threads(4)
    for repeatable in False, True:
        with cores.on_free_cores(CPU, repeatable, cores.Neighbours()) as fit:
            now[0] += 1
            fit()
            assert torch.get_num_threads() == (4 if repeatable else threads)
        assert torch.get_num_threads() == 4


def test_threads_that_the_user_has_pinned_are_all_kept(monkeypatch):
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: {0}, raising=False)
    monkeypatch.setattr(cores.Neighbours, "busy_cores", lambda _: 1.0)
    assert cores.Neighbours().room_for(4) == 4 and cores.Neighbours().crowd(1)
