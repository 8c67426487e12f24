"""The manual's example runs, its links lead somewhere, and its commands use real options."""

import re
import shlex

import pytest
import typer
from pictures import ROOT

from segtool.cli import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_library_examples(capsys, photos, monkeypatch):
    monkeypatch.chdir(photos.parent)
    text = "".join(page.read_text() for page in PAGES)
    for code in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(code, {})
    shown = capsys.readouterr()
    assert "(between layers)" in shown.out and "Fused" in shown.err and shown.err in text
    assert (photos.parent / "mine.safetensors").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_commands(page):
    text = page.read_text()
    for target, _, anchor in re.findall(r"\]\((?!http)([^)#]+)(#([^)]+))?\)", text):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    for path in re.findall(r'[`"]((?:tests|benchmarks|docs)/[\w/.]+)[`"]', text):
        assert (ROOT / path).exists()
    for line in re.findall(
        r"^segtool ([a-z]+ [^>\n]*)", "\n".join(re.findall(r"```sh(.*?)```", text, re.S)), re.M
    ):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("segtool", words)
