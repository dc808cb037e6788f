"""The two tiers of tests. `make test` skips those marked `slow`, and `make test-all` includes them with `--all`."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="Also run the tests that are marked slow.")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with --all, or when it is named")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--all") or all("::" in argument for argument in config.args):
        return
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
    items[:] = [item for item in items if not item.get_closest_marker("slow")]


def slow(*values):
    """Mark one case of a parametrised test as slow, so that only `make test-all` runs it."""
    return pytest.param(*values, marks=pytest.mark.slow)


def first_then_slow(values, first=1):
    """Return the values as cases of a parametrised test, and mark all but the `first` few as slow."""
    cases = [value if type(value) is tuple else (value,) for value in values]
    return [*(pytest.param(*case) for case in cases[:first]), *(slow(*case) for case in cases[first:])]
