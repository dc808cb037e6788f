"""Finds out what the host was doing in a call that took too long to queue its work."""

import contextlib
import linecache
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from microbench.gpu.in_process import Work

_POLL_S = 0.02
# The modules that are on the stack while each library compiles. The first that matches counts.
_COMPILERS = {
    "torch.compile was compiling": ("torch._dynamo.convert_frame", "torch._inductor.compile_fx"),
    "Triton was compiling": ("triton.compiler.", "triton.runtime.build"),
    "Triton was autotuning": ("triton.testing",),
    "JAX was compiling": ("jax._src.compiler", "jax._src.interpreters.mlir"),
    "Numba was compiling": ("numba.core.compiler", "numba.cuda.compiler", "numba.cuda.codegen"),
    "CuPy was compiling": ("cupy.cuda.compiler",),
}
_NOT_USER_CODE = (str(Path(__file__).parents[2]), sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))


class Stall(NamedTuple):
    """What a slow call was doing, as a clause."""

    cause: str
    is_compiling: bool = False


class StallWatcher:
    """Looks at the calling thread's Python stack from another thread, whenever a watched call runs for long."""

    def __init__(self) -> None:
        self.stall: Stall | None = None  # of the last watched call
        self._thread_id = threading.get_ident()
        self._call_began: float | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        stopped = threading.Event()
        thread = threading.Thread(target=self._poll, args=(stopped,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def watch(self, work: Work) -> float:
        """Call `work`, and return the seconds that it took on the host."""
        self.stall = None
        self._call_began = began = time.perf_counter()
        try:
            work()
        finally:
            self._call_began = None
        return time.perf_counter() - began

    def _poll(self, stopped: threading.Event) -> None:
        while not stopped.wait(_POLL_S):
            began = self._call_began
            # A call that compiles goes on to wait while it loads the kernel, which says less.
            if began and time.perf_counter() - began > _POLL_S and not (self.stall and self.stall.is_compiling):
                self.stall = _describe(sys._current_frames()[self._thread_id]) or self.stall


def _describe(innermost: FrameType) -> Stall | None:
    stack = []
    for frame, line in traceback.walk_stack(innermost):
        if frame.f_code is StallWatcher.watch.__code__:
            break
        stack.append((frame, line))
    else:
        return None  # the call has returned meanwhile
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in stack]
    for cause, prefixes in _COMPILERS.items():
        if any(module.startswith(prefixes) for module in modules):
            return Stall(cause, is_compiling=True)
    for frame, line in stack:
        file = frame.f_code.co_filename
        if not file.startswith(_NOT_USER_CODE):
            source = linecache.getline(file, line).strip()
            return Stall(f"the host was at line {line} of {Path(file).name}" + (f", `{source}`" if source else ""))
    return None
