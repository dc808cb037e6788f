"""The worker process: the only one that loads CUDA. It answers each request with a stream of replies."""

import contextlib
import gc
import os
import pkgutil
import sys
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from microbench.catalog.discovery import load_entry
from microbench.core.errors import MicrobenchError
from microbench.core.probe import Point
from microbench.core.result import Run
from microbench.gpu import native
from microbench.gpu.card import SUPPORT
from microbench.runner.sweep import explain, sweep
from microbench.toolchain import numba_backend
from microbench.toolchain.binary import build_ahead
from microbench.toolchain.source import Code, Numba

_BEAT_S = 0.2


def _codes(plan: dict[Path, list[Point]]) -> list[Code]:
    codes: list[Code] = []
    for path, points in plan.items():
        with contextlib.suppress(Exception):  # the fault is reported when its point is measured
            codes += map(load_entry(path).code, points)
    return codes


class Server:
    def __init__(self, connection: Connection, gpu_class: Any) -> None:
        self._connection = connection
        self._gpu_class = gpu_class
        self._gpu: Any = None
        self._beat_at = 0.0

    def devices(self) -> Any:
        return self._gpu_class.visible_devices()

    def compile(self, plan: dict[Path, list[Point]], arch: int) -> None:
        build_ahead([SUPPORT, *_codes(plan)], arch, self._beat)

    def warm_up(self, plan: dict[Path, list[Point]], arch: int) -> None:
        """What each process must do for itself, and no cache spares it. The card is not touched."""
        self._gpu_class.import_libraries()
        if all(load_entry(path).probe.process_axis for path in plan):
            return  # these are many, and short-lived
        native.script([native.pause(0)])  # compiles the loop
        if kernel := next((code for code in _codes(plan) if isinstance(code, Numba)), None):
            numba_backend.warm_up(kernel, f"sm_{arch}")

    def prepare(self, plan: dict[Path, list[Point]], arch: int) -> None:
        """All of a start that does not touch the card, and that several workers can therefore do at once."""
        self.compile(plan, arch)
        self._gpu_class.import_libraries()

    def open(self, index: int) -> dict[str, str]:
        self._gpu = self._gpu_class(index)
        gc.freeze()  # or each later collection would walk everything that was imported, for a quarter of a second
        return dict(self._gpu.software())

    def measure(self, path: Path, points: dict[int, Point], run: Run) -> None:
        for measured in sweep(self._gpu, load_entry(path), points, run, self._beat):
            self._connection.send(("part", measured))
        self._gpu.end_probe()

    def _beat(self) -> None:
        if time.monotonic() - self._beat_at > _BEAT_S:
            self._connection.send(("part", None))
            self._beat_at = time.monotonic()


def _exit_with_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes, even if it was killed
    os._exit(0)


def main(descriptor: str, gpu_class: str) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection = Connection(int(descriptor))
    server = Server(connection, pkgutil.resolve_name(gpu_class))
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            request, arguments = connection.recv()
            try:
                reply = "done", getattr(server, request)(*arguments)
            except Exception as error:
                reply = "error", error if isinstance(error, MicrobenchError) else MicrobenchError(explain(error))
            connection.send(reply)


if __name__ == "__main__":
    main(*sys.argv[1:])
