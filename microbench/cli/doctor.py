"""What this machine can do. Something absent limits the lab; something broken needs mending."""

import importlib.util
import os
from collections.abc import Callable
from typing import Literal, NamedTuple

import typer
from pandas import DataFrame

from microbench.catalog.discovery import Catalog
from microbench.catalog.sample import existing, for_reading
from microbench.cli import terminal
from microbench.cli.options import ROOT, StoreOption
from microbench.core.errors import MicrobenchError, NoCardError, SkipError
from microbench.gpu.card import SUPPORT
from microbench.runner import session
from microbench.store.folder import Store
from microbench.toolchain import binary, cache, numba_backend, nvrtc, sass


class Check(NamedTuple):
    name: str
    state: Literal["ok", "absent", "broken"]
    detail: str


def doctor(store: StoreOption = ROOT) -> None:
    """Say what this machine can do, and how to mend what it cannot."""
    checks = examine(Store(store))
    terminal.show_frame(DataFrame(checks, columns=["Check", "State", "Detail"]))
    if any(check.state == "broken" for check in checks):
        raise typer.Exit(1)


def examine(store: Store) -> list[Check]:
    return [
        _check("probes", lambda: f"{len([entry.load() for entry in Catalog().probe_files.values()])} found"),
        _check("recordings", lambda: _recordings(store)),
        _check("rendering", lambda: _packages("papermill", "nbconvert", "ipykernel", "seaborn")),
        _check("compiler", _compiler),
        _check("compile cache", _cache),
        _check("Numba", _numba),
        _check("GPU", _card),
    ]


def _check(name: str, examine_one: Callable[[], str]) -> Check:
    try:
        return Check(name, "ok", examine_one())
    except (NoCardError, SkipError) as error:
        return Check(name, "absent", str(error))
    except MicrobenchError as error:
        return Check(name, "broken", str(error))


def _recordings(store: Store) -> str:
    existing(store.root)
    counts = {gpu: len([stored.load() for stored in store.results(gpu)]) for gpu in store.gpus()}
    if not counts:
        samples = ", ".join(for_reading(store.root).gpus())
        stand_in = f", so the shipped samples stand in ({samples})" if samples else ""
        raise SkipError(f"none in {store.root}{stand_in}; measure with `microbench run`, or pass --store")
    return ". ".join([", ".join(f"{gpu} ({count} results)" for gpu, count in counts.items()), *store.strays()])


def _packages(*names: str) -> str:
    if missing := [name for name in names if not importlib.util.find_spec(name)]:
        raise MicrobenchError(f"Reports cannot be rendered. Install {', '.join(missing)}.")
    return ", ".join(names)


def _compiler() -> str:
    if not importlib.util.find_spec("cuda"):
        raise SkipError(f"Only measuring needs it. {nvrtc.INSTALL_HINT}")
    built = binary.build(SUPPORT, 80)
    if not any(sass.disassemble(built.cubin).values()):
        raise MicrobenchError("nvdisasm's listing cannot be read. Install the version in requirements.lock.")
    return f"{built.compiler} compiles, and nvdisasm reads the result"


def _cache() -> str:
    nearest = next(path for path in (cache.folder(), *cache.folder().parents) if path.exists())
    if not os.access(nearest, os.W_OK):
        raise SkipError(f"{cache.folder()} is read-only, so every run compiles; set XDG_CACHE_HOME")
    return str(cache.folder())


def _numba() -> str:
    if reason := numba_backend.unavailable():
        raise SkipError(f"{reason}. Until then only the Numba cases are skipped.")
    return "numba-cuda and NumPy are a working pair"


def _card() -> str:
    device = session.first_card(opened=True)
    telemetry = f"driver {device.driver}" if device.driver else "no NVML telemetry"
    if device.driver and not device.power_limit_w:
        telemetry += ", no power limit reported"
    return f"{device.name}, filed as {device.label}: sm_{device.arch}, {telemetry}"
