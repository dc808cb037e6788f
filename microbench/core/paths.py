"""Resolves the paths that a user types, and finds the folders that come with microbench."""

import os
from pathlib import Path

_LIBRARY = Path(__file__).resolve().parents[1]


def user_path(path: str | os.PathLike[str]) -> Path:
    """Return the path with `~` expanded. A shell does not expand it in quotes or after `--option=`, nor does Python."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises for a name such as ~draft)


def bundled(name: str) -> Path:
    """Return the folder `probes`, `notebooks` or `reports`: inside the package in a wheel, beside it in a checkout."""
    return _LIBRARY / name if (_LIBRARY / name).is_dir() else _LIBRARY.parent / name


def in_checkout() -> bool:
    return bundled("probes").parent != _LIBRARY
