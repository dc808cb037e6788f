"""Runs a user's Python script in this process, as `python` would, and keeps its prints off standard output."""

import atexit
import contextlib
import ctypes
import os
import runpy
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

from microbench.core.errors import MicrobenchError

_STDOUT, _STDERR = 1, 2


def run_script(path: Path, arguments: Sequence[str]) -> None:
    """Run the script as `__main__`. If it fails, print its traceback and raise an error."""
    script, saved = str(path.absolute()), (sys.argv, sys.path)
    sys.argv = [script, *arguments]
    sys.path = [str(path.resolve().parent), *sys.path]
    try:
        with contextlib.chdir(Path.cwd()):  # the command's other paths must still hold if the script changes folder
            runpy.run_path(script, run_name="__main__")
    except SystemExit as request:
        if request.code not in (None, 0):
            raise MicrobenchError(f"{path} exited with {request.code!r}. Check its arguments, after --.") from None
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        raise MicrobenchError(
            f"{path} failed with the {type(error).__name__} above. Make it run alone first."
        ) from None
    finally:
        sys.argv, sys.path = saved


@contextlib.contextmanager
def printing_to_stderr() -> Iterator[None]:
    """Send to standard error what Python, C libraries, kernels and child processes print."""
    _flush()
    stdout = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        _flush()
        os.dup2(stdout, _STDOUT)
        os.close(stdout)
        # The script's exit handlers may print too. They were registered earlier, so they run after this one.
        atexit.register(_leave_stdout)


def _leave_stdout() -> None:
    _flush()
    os.dup2(_STDERR, _STDOUT)


def _flush() -> None:
    for stream in (sys.stdout, sys.__stdout__):
        if stream and not stream.closed:
            stream.flush()
    ctypes.CDLL(None).fflush(None)
