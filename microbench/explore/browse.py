"""Defines `browse`. The widgets are in their own module, since ipywidgets is an optional dependency."""

from pathlib import Path
from typing import Any

from microbench.catalog.discovery import Catalog, Folders
from microbench.catalog.sample import store_for_reading
from microbench.core.errors import MicrobenchError
from microbench.store.folder import DEFAULT_ROOT


def browse(*, store: str | Path = DEFAULT_ROOT, probe_folders: Folders = ()) -> Any:
    """Return notebook widgets for looking through stored runs by GPU, probe and axis. This needs no GPU.

    Args:
        store: The results folder.
        probe_folders: Folders that hold your own probes.

    Raises:
        MicrobenchError: ipywidgets is not installed, or the store is empty.

    Example:
        microbench.browse(store="../reports")
    """
    try:
        from microbench.explore.browse_widgets import Browser
    except ModuleNotFoundError as error:
        raise MicrobenchError(f'Browsing needs ipywidgets ({error}). Install the lab: pip install ".[lab]".') from None
    return Browser(store_for_reading(store), Catalog(probe_folders))
