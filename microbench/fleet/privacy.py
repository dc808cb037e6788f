"""Removes this machine's folder names from a check's pages and CSV, which people share."""

import os
import re
from pathlib import Path

from microbench.core import private_paths
from microbench.core.paths import user_path


def last_name(folder: str | Path) -> str:
    """Return the last part of a path, or "~" for the home folder, whose name would identify the user."""
    resolved = Path(folder).resolve()
    return "~" if resolved == user_path("~").resolve() else resolved.name


def without_folders(text: str, fleet: Path) -> str:
    """Make paths inside the fleet's folder or the home folder relative, and cut other paths to their last part."""
    if os.sep not in text:
        return text
    prefixes = {str(fleet.resolve()), str(fleet.absolute()), str(fleet), str(user_path("~"))}
    for folder in sorted(prefixes, key=len, reverse=True):
        text = re.sub(rf"(?<![\w./-]){re.escape(folder)}/", "", text)
    return private_paths.without_folders(text)
