"""Runs the manual's examples. An example whose first line is a comment that starts with "Needs" is only parsed."""

import ast
import itertools
import re
import shlex
import shutil
from typing import NamedTuple

import pytest
import typer

from microbench import cli
from microbench.cli.commands import application
from tests.conftest import ROOT, copy_shipped
from tests.tiers import slow

PAGES = sorted((ROOT / "docs").glob("*.md"))
EXAMPLE_TRACE = "notebooks/traces/decode-h100.json.gz"
RENDERING_PAGES = {"paper-figures.md"}


class Example(NamedTuple):
    language: str
    text: str

    @property
    def is_runnable(self):
        return not self.text.startswith("# Needs")

    @property
    def commands(self):
        """Return the arguments of each line that calls microbench. The tests of the Makefile cover `make`."""
        lines = (shlex.split(line, comments=True) for line in self.text.splitlines() if line.startswith("microbench "))
        return [words[1:] for words in lines]


def examples(page):
    return [Example(*block) for block in re.findall(r"(?ms)^```(python|sh|toml)\n(.*?)^```", page.read_text())]


def has_runnable_examples(page):
    return any(example.is_runnable for example in examples(page))


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A working directory with the files that the examples read, and no visible GPU."""
    copy_shipped(tmp_path / "reports")
    (tmp_path / EXAMPLE_TRACE).parent.mkdir(parents=True)
    for name in (EXAMPLE_TRACE, "trace.json.gz"):
        shutil.copy(ROOT / EXAMPLE_TRACE, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return tmp_path


@pytest.mark.parametrize(
    "page",
    [slow(page) if page.name in RENDERING_PAGES else page for page in PAGES if has_runnable_examples(page)],
    ids=lambda page: page.name,
)
def test_a_pages_examples_run_in_order(page, checkout):
    namespace = {}
    for example in (example for example in examples(page) if example.is_runnable):
        if example.language == "toml":
            (checkout / "thesis.toml").write_text(example.text)
        elif example.language == "python":
            exec(example.text, namespace)
        for arguments in example.commands:
            with pytest.raises(SystemExit) as ending:
                cli.execute(arguments)
            assert not ending.value.code, arguments


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_that_cannot_run_here_are_well_formed(page):
    for example in examples(page):
        if example.language == "python":
            ast.parse(example.text)
        for arguments in example.commands:
            command = typer.main.get_command(application())
            while hasattr(command, "commands"):
                command = command.commands[arguments.pop(0)]
            options = {spelling for parameter in command.params for spelling in parameter.opts}
            own = itertools.takewhile(lambda word: word != "--", arguments)  # the rest are a script's
            assert {word for word in own if word.startswith("--")} <= options


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_starts_with_an_example(page):
    introduction = page.read_text().partition("\n## ")[0]
    assert re.search(r"(?m)^```(python|sh)$", introduction)
