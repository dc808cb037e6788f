"""The public names have full docstrings, their examples run, and docs/api is made from them."""

import doctest
import inspect

import numpy as np
import pandas as pd
import pytest

import microbench
from tests.conftest import copy_shipped
from tests.docs import api_reference as reference

ENTRIES = dict(reference.entries(microbench.__all__))
DOCSTRINGS = {name: inspect.getdoc(value) or "" for name, value in ENTRIES.items() if reference.has_docstring(value)}
FUNCTIONS = {name: value for name, value in ENTRIES.items() if reference.is_function(value)}


def is_method(name):
    owner = name.rpartition(".")[0]
    return bool(owner) and not inspect.ismodule(ENTRIES.get(owner))


def test_the_pages_are_those_that_the_docstrings_give():
    committed = {path.name: path.read_text() for path in reference.FOLDER.iterdir()}
    assert committed == reference.pages(), "Run `make docs`."


def test_every_public_name_is_in_one_group():
    assert sorted(name for group in reference.groups() for name in group.names) == sorted(microbench.__all__)


def test_every_public_name_is_described():
    assert [name for name in ENTRIES if not reference.description(name, ENTRIES[name])] == []


def test_every_parameter_of_a_public_function_is_described_and_no_other():
    wrong = {}
    for name, function in FUNCTIONS.items():
        listed = [section.value for section in reference.sections(function) if section.kind.value == "parameters"]
        described = {item.name.lstrip("*") for items in listed for item in items}
        if difference := described ^ {parameter.name for parameter in reference.parameters(function)}:
            wrong[name] = difference
    assert wrong == {}


def test_every_public_function_has_an_example():
    assert [name for name in FUNCTIONS if not is_method(name) and "\nExample:\n" not in DOCSTRINGS[name]] == []


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    return copy_shipped(tmp_path_factory.mktemp("checkout") / "reports").root.parent


@pytest.mark.parametrize("name", [name for name, text in DOCSTRINGS.items() if ">>>" in text])
def test_an_example_that_needs_no_gpu_runs(name, checkout, monkeypatch):
    monkeypatch.chdir(checkout)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    public = {public: getattr(microbench, public) for public in microbench.__all__}
    namespace = {"microbench": microbench, "np": np, "pd": pd, **public}
    example = doctest.DocTestParser().get_doctest(DOCSTRINGS[name], namespace, name, None, 0)
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0
