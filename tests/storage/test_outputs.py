import pytest

from segtool.errors import SegtoolError
from segtool.storage import outputs


def test_names_that_differ_in_case_are_one_file_only_where_disks_ignore_it(tmp_path, monkeypatch):
    names = [tmp_path / "Cell.png", tmp_path / "cell.png"]
    monkeypatch.setattr(outputs, "_IGNORES_CASE", False)
    outputs.guard(names, [], force=True)
    monkeypatch.setattr(outputs, "_IGNORES_CASE", True)
    with pytest.raises(SegtoolError, match="named for two outputs"):
        outputs.guard(names, [], force=True)
