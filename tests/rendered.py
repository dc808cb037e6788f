"""The shipped recordings' reports and their comparison. Import `site` into a test module to use them."""

import fcntl
import os
import re

import pytest

from tests import command
from tests.conftest import RECORDED, copy_shipped

FAMILIES = ("latency", "bandwidth", "tensor", "unified", "launch", "core")


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """Rendering takes minutes, so all modules and all of xdist's workers share one."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with (shared / "site.lock").open("a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (shared / "site").exists():
            root = tmp_path_factory.mktemp("rendering")
            _render(copy_shipped(root))
            root.rename(shared / "site")
    return shared / "site"


def _render(store):
    for gpu in RECORDED:
        done = command.microbench("report", gpu.upper(), "--store", store.root)
        assert done.returncode == 0, done.stderr
        assert re.search(rf"{gpu}: not measured.*{store.results(gpu)[0].started[:10]}", done.stdout)
    done = command.microbench("compare", *RECORDED, "a100", "--store", store.root)
    assert done.returncode == 0, done.stderr
