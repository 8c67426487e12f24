import io

import pytest
from rich.console import Console

from segtool.tables import show, table


@pytest.mark.parametrize("width", [20, 40, 60])
def test_a_narrow_terminal_loses_no_name_and_no_number(width):
    rows = table("file", "first number", "second number", "third")
    rows.add_row("a-long-name-of-a-picture.png", "1,234", "5.678", "90")
    show(rows, Console(file=(out := io.StringIO()), width=width, force_terminal=True))
    first, *rest = (line.split() for line in out.getvalue().splitlines()[2:])
    assert first[1:] == ["1,234", "5.678", "90"] and len(first[0]) >= 10
    assert "".join(words[0] for words in (first, *rest)) == "a-long-name-of-a-picture.png"
    assert width < 60 or len(out.getvalue().splitlines()[2]) <= width
