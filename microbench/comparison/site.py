"""Renders a comparison as an executed notebook and its page."""

import contextlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from microbench.catalog.discovery import Catalog
from microbench.catalog.sample import StoreWithSample
from microbench.core.text import listed
from microbench.report import rendering
from microbench.report.execute import on_kernels
from microbench.report.site import notebook_paths, write_page
from microbench.store.folder import Store


def render_comparison(gpus: Sequence[str], store: Store, catalog: Catalog, ahead: Iterable[object] = ()) -> Path:
    """This process would be idle while the notebook runs, so it takes the steps of `ahead` to fill the cache."""
    folder = store.root / "compare"
    parameters = {
        "gpus": list(gpus),
        "with_sample": isinstance(store, StoreWithSample),
        **rendering.shown_locations(catalog, folder),
    }
    with _meanwhile(ahead):
        (notebook,) = on_kernels(
            1,
            folder,
            lambda kernel: kernel.execute(*notebook_paths("compare", folder), parameters),
            rendering.environment(store, catalog),
        )
    models = list(dict.fromkeys(gpu.partition("@")[0] for gpu in gpus))
    reports = {gpu: f"../{gpu}/index.html" for gpu in models if (store.root / gpu / "index.html").exists()}
    title = listed(model.upper() for model in models)
    write_page(notebook, folder / "index.html", title, {"comparison": "index.html", **reports})
    return folder / "index.html"


@contextlib.contextmanager
def _meanwhile(steps: Iterable[object]) -> Iterator[None]:
    """An error in a step is left for the notebook to meet, and to report."""
    ended = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: any(ended.is_set() for _ in steps))
        try:
            yield
        finally:
            ended.set()
