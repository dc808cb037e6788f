"""The `doctor` command. An absent component only limits what the lab can do, but a broken one must be fixed."""

import importlib.util
import os
from collections.abc import Callable
from typing import Literal, NamedTuple

import typer

from microbench.catalog.discovery import Catalog
from microbench.catalog.sample import existing_store, store_for_reading
from microbench.cli import terminal
from microbench.cli.options import ROOT, StoreOption
from microbench.core.errors import MicrobenchError, NoCardError, SkipError
from microbench.gpu.card import SUPPORT
from microbench.runner import session
from microbench.store.folder import Store
from microbench.toolchain import binary, cache, numba_backend, nvcc, nvrtc, sass


class Check(NamedTuple):
    name: str
    state: Literal["ok", "absent", "broken"]
    detail: str


def doctor(store: StoreOption = ROOT) -> None:
    """Report what this machine can do, and how to fix what it cannot."""
    checks = examine(Store(store))
    terminal.show_table(("Check", "State", "Detail"), checks)
    if any(check.state == "broken" for check in checks):
        raise typer.Exit(1)


def examine(store: Store) -> list[Check]:
    return [
        _check("probes", _probes),
        _check("recordings", lambda: _recordings(store)),
        _check("rendering", lambda: _packages("papermill", "nbconvert", "ipykernel", "matplotlib")),
        _check("compiler", _compiler),
        _check("whole programs", _whole_programs),
        _check("compile cache", _cache),
        _check("Numba", _numba),
        _check("GPU", _card),
    ]


def _check(name: str, describe: Callable[[], str]) -> Check:
    try:
        return Check(name, "ok", describe())
    except (NoCardError, SkipError) as error:
        return Check(name, "absent", str(error))
    except MicrobenchError as error:
        return Check(name, "broken", str(error))


def _probes() -> str:
    return f"{len([probe_file.load() for probe_file in Catalog().probe_files.values()])} found"


def _recordings(store: Store) -> str:
    existing_store(store.root)
    counts = {gpu: len([stored.load() for stored in store.results(gpu)]) for gpu in store.gpus()}
    if not counts:
        samples = ", ".join(store_for_reading(store.root).gpus())
        fallback = f", so the shipped samples are used ({samples})" if samples else ""
        raise SkipError(f"none in {store.root}{fallback}; measure with `microbench run`, or pass --store")
    return ". ".join(
        [", ".join(f"{gpu} ({count} results)" for gpu, count in counts.items()), *store.misplaced_folder_notes()]
    )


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


def _whole_programs() -> str:
    if not importlib.util.find_spec("cuda"):
        raise SkipError(f"Only `sass` needs nvcc. {nvrtc.INSTALL_HINT}")
    return f"`sass` compiles host code with g++ and {nvcc.find()}"


def _cache() -> str:
    nearest = next(path for path in (cache.folder(), *cache.folder().parents) if path.exists())
    if not os.access(nearest, os.W_OK):
        raise SkipError(f"{cache.folder()} is read-only, so every run compiles; set XDG_CACHE_HOME")
    return str(cache.folder())


def _numba() -> str:
    if reason := numba_backend.unavailable():
        raise SkipError(f"{reason}. Until then only the Numba cases are skipped.")
    return "the numba-cuda and NumPy versions are compatible"


def _card() -> str:
    device = session.first_card(opened=True)
    telemetry = f"driver {device.driver}" if device.driver else "no NVML telemetry"
    if device.driver and not device.power_limit_w:
        telemetry += ", no power limit reported"
    return f"{device.name}, stored as {device.label}: sm_{device.arch}, {telemetry}"
