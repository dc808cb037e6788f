"""Lets the processes of one report or command work out each thing once. Nothing outlives it."""

import contextlib
import fcntl
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from microbench.toolchain.cache import digest

_FOLDER = "MICROBENCH_RENDERING"  # an environment variable, so that a notebook's kernel finds the folder too
T = TypeVar("T")


@contextlib.contextmanager
def sharing() -> Iterator[None]:
    if rendering():
        yield
        return
    with tempfile.TemporaryDirectory() as private:
        os.environ[_FOLDER] = private
        try:
            yield
        finally:
            os.environ.pop(_FOLDER, None)


def rendering() -> bool:
    return _FOLDER in os.environ


def remember(key: object, work: Callable[[], T]) -> T:
    """The first process to ask does the work, and any other waits for it. A file that fails only costs the work."""
    if not rendering():
        return work()
    path = Path(os.environ[_FOLDER], digest(key))
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            fcntl.flock(held.enter_context(path.open("ab")), fcntl.LOCK_EX)
            known: T = pickle.loads(path.read_bytes())
            return known
        known = work()
        # A user's probe may give objects that cannot be pickled.
        with contextlib.suppress(OSError, pickle.PicklingError, AttributeError, TypeError):
            path.write_bytes(pickle.dumps(known))
        return known
