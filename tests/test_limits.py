import pytest
import torch

from segtool import limits
from segtool.devices import CPU, choose_device, require_memory
from segtool.errors import SegtoolError

VERSION_1 = {
    "membership": "4:memory:/a/b\n2:cpu,cpuacct:/a\n",
    "memory/a/b/memory.limit_in_bytes": "9223372036854771712",
    "memory/a/memory.limit_in_bytes": "2000000000",
    "cpu,cpuacct/cpu.cfs_quota_us": "-1",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
    "cpu,cpuacct/a/cpu.cfs_quota_us": "250000",
    "cpu,cpuacct/a/cpu.cfs_period_us": "100000",
}
VERSION_2 = {
    "membership": "0::/a\n",
    "a/memory.max": "max",
    "memory.max": "2000000000",
    "a/cpu.max": "250000 100000",
    "cpu.max": "max 100000",
}


@pytest.fixture(params=[VERSION_1, VERSION_2], ids=["cgroup 1", "cgroup 2"])
def container(request, tmp_path, monkeypatch):
    for name, text in request.param.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for name, path in ("_GROUPS", ""), ("_MEMBERSHIP", "membership"), ("_USAGE", "none"):
        monkeypatch.setattr(limits, name, tmp_path / path)
    limits.usable_memory.cache_clear()
    yield
    limits.usable_memory.cache_clear()


def test_a_containers_memory_is_the_limit(container):
    require_memory(CPU, 1.9e9, "this")
    with pytest.raises(SegtoolError, match=r"cpu has 2\.0 GB"):
        require_memory(CPU, 2.1e9, "this")


def test_a_containers_quota_caps_the_threads_unless_they_are_given(container):
    for before, given, after in (8, None, 3), (2, None, 2), (2, 8, 8):
        torch.set_num_threads(before)
        choose_device("cpu", given)
        assert torch.get_num_threads() == after


def test_a_system_with_no_proc_and_no_sysconf_has_its_whole_memory(monkeypatch, tmp_path):
    monkeypatch.delattr("os.sysconf", raising=False)
    for name in "_GROUPS", "_MEMBERSHIP", "_USAGE":
        monkeypatch.setattr(limits, name, tmp_path / "none")
    assert limits.usable_memory.__wrapped__() > 1e8 and limits.usable_processors() is None
