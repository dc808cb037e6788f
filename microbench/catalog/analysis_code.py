"""Hashes all the code that turns a family's samples into findings. The hash is part of the findings cache's keys."""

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

CODE_HASH_FILE = "machine_code.csv"  # in a probe folder. It affects only staleness, so it is not hashed here
_LIBRARY = Path(__file__).resolve().parents[1]
_BUNDLED = {str(_LIBRARY / name) for name in ("notebooks", "probes", "reports")}  # inside the library in a wheel
_DEPENDENCIES = ("matplotlib", "ml_dtypes", "numpy", "pandas", "pyarrow", "scipy")
_KERNEL_SOURCES = (".cu", ".cuh", ".h")
_INSTALLED = {"site-packages", "dist-packages"}


class AnalysisCode:
    """The library, its numerical dependencies, a family's folder and, for a user's probes, the modules they import."""

    def __init__(self, family_folder: Path, *, built_in: bool) -> None:
        self._family_folder, self._built_in = family_folder, built_in

    @functools.cached_property
    def key(self) -> str | None:
        """The hash of the code, or None if a file was edited during this process and may differ from what is loaded."""
        return self._current_key()

    def unchanged(self) -> bool:
        return self.key is not None and self._current_key() == self.key

    def _current_key(self) -> str | None:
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
    """Return the hash of a user's probes, helpers and data files. The probes are reloaded whenever it changes."""
    return _digest_of(_probe_files(probe_folder))


def imported_files(probe_folder: Path) -> list[str]:
    """Return the files outside a user's probe folder that its files import, directly or indirectly."""
    pending = [path for path in _probe_files(probe_folder) if path.endswith(".py")]
    seen = {"microbench", "__main__", *sys.stdlib_module_names}
    imported = []
    while pending:
        source = pending.pop()
        for name in _imports(source, cache.content_digest(source)) - seen:
            seen.add(name)
            if (spec := _spec(name)) is None:
                continue
            if spec.origin and _INSTALLED & set(Path(spec.origin).parts):
                imported.append(spec.origin)  # one file is enough, since an upgrade rewrites it
                continue
            folders = spec.submodule_search_locations or ()
            paths = [path for folder in folders for path in _files_under(folder)] or list(filter(None, [spec.origin]))
            imported += paths
            pending += [path for path in paths if path.endswith(".py")]
    return sorted(imported)


def _probe_files(probe_folder: Path) -> list[str]:
    """Return every file of a probe folder except its code hash table, stored results and virtual environments."""

    def is_store_or_venv(folder: str) -> bool:
        markers = ("pyvenv.cfg", "runs/*/*/record.json", "*/runs/*/*/record.json")
        return any(any(Path(folder).glob(marker)) for marker in markers)

    return [path for path in _files_under(probe_folder, is_store_or_venv) if path != str(probe_folder / CODE_HASH_FILE)]


def _files_under(folder: str | Path, skip: Callable[[str], bool] = lambda folder: False) -> Iterator[str]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        real_parent = os.path.realpath(parent) + os.sep
        for name in list(folders):
            path = f"{parent}/{name}"
            links_to_ancestor = real_parent.startswith(os.path.realpath(path) + os.sep)  # the walk would never end
            if name[0] == "." or name == "__pycache__" or links_to_ancestor or skip(path):
                folders.remove(name)
        folders.sort()
        yield from (f"{parent}/{name}" for name in sorted(names) if name[0] != ".")


def _digest_of(paths: Iterable[str]) -> str:
    """Hash files independently of their location, so that two clones share their cached findings."""
    return cache.digest([(*path.split("/")[-2:], _file_digest(path)) for path in paths])


def _file_digest(path: str) -> str:
    installed = _INSTALLED & set(path.split("/")) and not path.startswith(str(_LIBRARY))
    return cache.content_digest(path) + (cache.file_identity(Path(path)) if installed else "")


@functools.lru_cache(maxsize=1024)
def _imports(path: str, cache_key: str) -> frozenset[str]:
    try:
        nodes = list(ast.walk(ast.parse(Path(path).read_bytes())))
    except (OSError, SyntaxError, ValueError):  # importing the file will report the error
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
    # A package is identified by its top-level file, since looking up its version takes far longer.
    specs = filter(None, map(_spec, _DEPENDENCIES))
    return [sys.version, *(cache.file_identity(Path(spec.origin)) for spec in specs if spec.origin)]
