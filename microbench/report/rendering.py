"""Tells a notebook's kernel where the store and the probe folders are, when it renders a page.

Pages show their parameters and get shared, so the real paths are passed in an environment variable instead.
"""

import json
import os
from pathlib import Path
from typing import Any

from microbench.catalog.discovery import Catalog
from microbench.store.folder import Store

_VARIABLE = "MICROBENCH_RENDERING"


def environment(store: Store, catalog: Catalog) -> dict[str, str]:
    """Return the environment variables for a kernel that renders pages."""
    return {_VARIABLE: json.dumps([str(store.root.resolve()), list(map(str, catalog.user_folders))])}


def rendering_locations() -> tuple[str, list[str]] | None:
    """Return the store and the probe folders if this kernel is rendering a page, or None in an interactive notebook."""
    return tuple(json.loads(os.environ[_VARIABLE])) if _VARIABLE in os.environ else None


def shown_locations(catalog: Catalog, page_folder: Path) -> dict[str, Any]:
    """Return the folder parameters for a page to show. Parent folders are left out, since one may be a user name."""

    def anonymous(folder: Path) -> str:
        relative = Path(os.path.relpath(folder, page_folder.resolve()))
        return str(relative) if set(relative.parts[:-1]) <= {os.pardir} else folder.name

    return {"store": os.pardir, "probe_folders": [anonymous(folder) for folder in catalog.user_folders]}
