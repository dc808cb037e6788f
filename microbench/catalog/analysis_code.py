"""Identifies all the code that turns a family's samples into findings: the key of its cached findings."""

import ast
import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path

import microbench
from microbench.toolchain import cache

CODE_HASH_FILE = "machine_code.csv"  # in a probe folder. It decides only whether a recording is stale
_LIBRARY = Path(__file__).resolve().parents[1]
_BUNDLED = {str(_LIBRARY / name) for name in ("notebooks", "probes", "reports")}  # inside the library in a wheel
_DEPENDENCIES = ("matplotlib", "ml_dtypes", "numpy", "pandas", "pyarrow", "scipy", "seaborn")
_KERNEL_SOURCES = (".cu", ".cuh", ".h")
_INSTALLED = {"site-packages", "dist-packages"}


class AnalysisCode:
    """The library, its numerical dependencies, and a family's folder. For a user's probes, also what they import."""

    def __init__(self, family_folder: Path, *, built_in: bool) -> None:
        self._family_folder, self._built_in = family_folder, built_in

    @functools.cached_property
    def key(self) -> str | None:
        """None if a file was edited while this process ran, so that it may not be the code in memory."""
        return self._key_now()

    def unchanged(self) -> bool:
        return self.key is not None and self._key_now() == self.key

    def _key_now(self) -> str | None:
        loaded_once = list(_files_under(_LIBRARY, _BUNDLED.__contains__))
        if self._built_in:
            kernels = (path for path in _files_under(self._family_folder.parent) if path.endswith(_KERNEL_SOURCES))
            loaded_once += [*_files_under(self._family_folder), *kernels]  # a kernel may include another family's
        else:
            loaded_once += imported_files(self._family_folder.parent)
        try:
            if any(os.stat(path).st_ctime_ns > microbench._IMPORTED_NS for path in loaded_once):  # noqa: PTH116
                return None
        except OSError:
            return None
        reloaded = None if self._built_in else folder_digest(self._family_folder.parent)
        return cache.digest([_environment(), _digest_of(loaded_once), reloaded])


def folder_digest(probe_folder: Path) -> str:
    """Of a user's probes with their helpers and data files. They are loaded anew whenever it changes."""
    return _digest_of(_probe_files(probe_folder))


def imported_files(probe_folder: Path) -> list[str]:
    """The modules outside a user's probe folder that its files import, directly or through each other."""
    waiting = [path for path in _probe_files(probe_folder) if path.endswith(".py")]
    seen, found = {"microbench", "__main__", *sys.stdlib_module_names}, []
    while waiting:
        source = waiting.pop()
        for name in _imports(source, cache.content_digest(source)) - seen:
            seen.add(name)
            if (spec := _spec(name)) is None:
                continue
            if spec.origin and _INSTALLED & set(Path(spec.origin).parts):
                found.append(spec.origin)  # an upgrade writes it anew
                continue
            folders = spec.submodule_search_locations or ()
            paths = [path for folder in folders for path in _files_under(folder)] or filter(None, [spec.origin])
            for path in paths:
                found.append(path)
                waiting += [path] if path.endswith(".py") else []
    return sorted(found)


def _probe_files(probe_folder: Path) -> list[str]:
    """All that lies there, but the note on machine code, stored results and virtual environments."""

    def holds_no_input(folder: str) -> bool:
        signs = ("pyvenv.cfg", "runs/*/*/record.json", "*/runs/*/*/record.json")
        return any(any(Path(folder).glob(sign)) for sign in signs)

    return [path for path in _files_under(probe_folder, holds_no_input) if path != str(probe_folder / CODE_HASH_FILE)]


def _files_under(folder: str | Path, skip: Callable[[str], bool] = lambda folder: False) -> Iterator[str]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        visible = (name for name in folders if name[0] != "." and name != "__pycache__")
        # A link that leads back up would never end.
        above = os.path.realpath(parent) + os.sep
        folders[:] = sorted(
            name
            for name in visible
            if not skip(path := f"{parent}/{name}") and not above.startswith(os.path.realpath(path) + os.sep)
        )
        yield from (f"{parent}/{name}" for name in sorted(names) if name[0] != ".")


def _digest_of(paths: Iterable[str]) -> str:
    """It does not depend on where the files lie, so that two clones share their findings."""
    return cache.digest([(*path.split("/")[-2:], _state_of(path)) for path in paths])


def _state_of(path: str) -> str:
    installed = _INSTALLED & set(path.split("/")) and not path.startswith(str(_LIBRARY))
    return cache.content_digest(path) + (cache.file_identity(Path(path)) if installed else "")


@functools.lru_cache(maxsize=1024)
def _imports(path: str, content: str) -> frozenset[str]:
    try:
        nodes = list(ast.walk(ast.parse(Path(path).read_bytes())))
    except (OSError, SyntaxError, ValueError):  # importing it will say what is wrong
        return frozenset()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    return frozenset(name.partition(".")[0] for name in names)


def _spec(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None


@functools.cache
def _environment() -> list[str]:
    """An installed package is known by its first file, since asking for its version takes far longer."""
    specs = filter(None, map(_spec, _DEPENDENCIES))
    return [sys.version, *(cache.file_identity(Path(spec.origin)) for spec in specs if spec.origin)]
