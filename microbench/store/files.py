"""Writing so that an interruption, a full disk or a second writer never leaves half a file."""

import contextlib
import errno
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from microbench.core.errors import MicrobenchError

_DRAFT = ".partial-"
_ABANDONED_S = 24 * 3600
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class WriteError(MicrobenchError, OSError):
    """A place is full or cannot be written."""


@contextlib.contextmanager
def explained(place: Path, otherwise: str = "name another folder with --store") -> Iterator[None]:
    """Gives a failure to write its remedy."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        remedy = "Make room and try again" if error.errno in NO_ROOM else "Check the path and its permissions"
        raise WriteError(f"{place} cannot be written ({error.strerror or error}). {remedy}, or {otherwise}.") from None


@contextlib.contextmanager
def drafts_in(folder: Path) -> Iterator[Path]:
    """A hidden folder, from which a rename into `folder` is atomic. Those of killed processes go after a day."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=folder) as scratch:
        now = Path(scratch).stat().st_mtime  # by the file server's clock
        for other in folder.glob(f"{_DRAFT}*"):
            with contextlib.suppress(OSError):
                if min(now, time.time()) - other.stat().st_mtime > _ABANDONED_S:
                    shutil.rmtree(other)
        yield Path(scratch)


def require_writable(folder: Path) -> None:
    """Fails before the work, where saving it would fail afterwards."""
    with drafts_in(folder) as scratch:
        write_through(scratch / "trial", b"\n")


def write_through(path: Path, content: bytes) -> None:
    """Waits for the disk, since a network file system reports a lack of room no sooner."""
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_whole(path: Path, text: str) -> None:
    """A reader finds the earlier file or the new one."""
    with explained(path), drafts_in(path.parent) as scratch:
        write_through(scratch / path.name, text.encode())
        (scratch / path.name).replace(path)


def move_unless_taken(draft: Path, target: Path) -> bool:
    """Of a folder. False if another, with anything in it, has that name."""
    try:
        draft.rename(target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
            raise
        return False
    return True


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C and SIGTERM take effect after the block: for renames that belong together."""
    if threading.current_thread() is not threading.main_thread():  # which alone is interrupted
        yield
        return
    held: list[int] = []
    try:
        with contextlib.ExitStack() as stack:
            for stop in (signal.SIGINT, signal.SIGTERM):
                if (handler := signal.getsignal(stop)) is not None:
                    stack.callback(signal.signal, stop, handler)
                    signal.signal(stop, lambda number, _: held.append(number))
            yield
    finally:
        for number in held:
            signal.raise_signal(number)
