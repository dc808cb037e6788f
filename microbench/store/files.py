"""Writes files so that an interruption, a full disk or a second writer never leaves a partial one."""

import contextlib
import errno
import fcntl
import hashlib
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from microbench.core.errors import MicrobenchError

_DRAFT_PREFIX = ".partial-"
_MAX_DRAFT_AGE_S = 24 * 3600
NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_USE_ANOTHER_STORE = "name another folder with --store"


class WriteError(MicrobenchError, OSError):
    """A file or folder cannot be written, because of its permissions or a full disk."""


@contextlib.contextmanager
def explaining_write_errors(place: Path, other_remedy: str = _USE_ANOTHER_STORE) -> Iterator[None]:
    """Turn an `OSError` into a `WriteError` that names `place` and gives a remedy, followed by `other_remedy`."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        remedy = "Free space and try again" if error.errno in NO_SPACE_ERRNOS else "Check the path and its permissions"
        cause = f"{place} cannot be written ({error.strerror or error})."
        raise WriteError(f"{cause} {remedy}, or {other_remedy}.") from None


@contextlib.contextmanager
def scratch_folder_in(folder: Path) -> Iterator[Path]:
    """Create a hidden temporary folder, from which a rename into `folder` is atomic.

    Such folders that killed processes left behind are removed once they are a day old.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=folder) as scratch:
        now = Path(scratch).stat().st_mtime  # by the file server's clock
        for other in folder.glob(f"{_DRAFT_PREFIX}*"):
            with contextlib.suppress(OSError):
                if min(now, time.time()) - other.stat().st_mtime > _MAX_DRAFT_AGE_S:
                    shutil.rmtree(other)
        yield Path(scratch)


@contextlib.contextmanager
def draft_paths(targets: Collection[Path]) -> Iterator[dict[Path, Path]]:
    """Yield a temporary path for each target. Write them all before any rename, so that a full disk changes nothing."""
    with contextlib.ExitStack() as stack:
        folders = {target.parent for target in targets}
        scratch = {folder: stack.enter_context(scratch_folder_in(folder)) for folder in folders}
        yield {target: scratch[target.parent] / target.name for target in targets}


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool) -> Iterator[bool]:
    """Create a folder and lock it against other processes. Without `wait`, yield False if one holds the lock."""
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        acquired = True
    except OSError as error:  # some network file systems have no locks
        acquired = not isinstance(error, BlockingIOError)
    try:
        yield acquired
    finally:
        os.close(handle)


def require_writable(folder: Path) -> None:
    """Raise an `OSError` unless the folder can be written, so that a command fails before its work and not after."""
    with scratch_folder_in(folder) as scratch:
        write_and_sync(scratch / "trial", b"\n")


def write_and_sync(path: Path, content: bytes) -> None:
    """Write a file and wait for the disk, since a network file system reports a lack of space no sooner."""
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, content: str | bytes, other_remedy: str = _USE_ANOTHER_STORE) -> None:
    """Write a file atomically, so that a reader finds either the old or the new one."""
    with explaining_write_errors(path, other_remedy), scratch_folder_in(path.parent) as scratch:
        write_and_sync(scratch / path.name, content.encode() if isinstance(content, str) else content)
        (scratch / path.name).replace(path)


def move_unless_taken(draft: Path, target: Path) -> bool:
    """Rename a folder, and return whether that succeeded. It fails if `target` exists and is not an empty folder."""
    try:
        draft.rename(target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
            raise
        return False
    return True


@contextlib.contextmanager
def deferring_signals() -> Iterator[None]:
    """Defer Ctrl-C and SIGTERM until the block ends, so that a group of renames is done completely."""
    if threading.current_thread() is not threading.main_thread():  # only the main thread receives signals
        yield
        return
    deferred: list[int] = []
    try:
        with contextlib.ExitStack() as stack:
            for stop_signal in (signal.SIGINT, signal.SIGTERM):
                if (handler := signal.getsignal(stop_signal)) is not None:
                    stack.callback(signal.signal, stop_signal, handler)
                    signal.signal(stop_signal, lambda number, _: deferred.append(number))
            yield
    finally:
        for number in deferred:
            signal.raise_signal(number)


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
