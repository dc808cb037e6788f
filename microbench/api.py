"""The lab from Python: measure, compare, and read a trace."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from microbench.catalog.discovery import Catalog, Folders
from microbench.catalog.recording import Recording
from microbench.catalog.sample import StoreWithSample, store_for_reading
from microbench.comparison.inputs import ComparisonInputs
from microbench.comparison.page import ComparisonPage
from microbench.comparison.result import Comparison, data_of
from microbench.core.errors import MicrobenchError, unknown_name_error
from microbench.core.probe import Probe
from microbench.families.launch import launch_cost
from microbench.report.loading import warn_if_shipped_sample
from microbench.report.pages import OVERVIEW, ReportPage
from microbench.report.rendering import rendering
from microbench.report.results import Results
from microbench.runner import session
from microbench.runner.request import Request
from microbench.store.folder import DEFAULT_ROOT, Store
from microbench.traces.analysis import analyze
from microbench.traces.result import EXAMPLE_TRACE as EXAMPLE_TRACE
from microbench.traces.result import Trace, trace_path

# One kernel renders several pages, and neither results nor probes change meanwhile.
_being_rendered: dict[tuple[object, ...], Recording] = {}


def run(
    probe: str | Sequence[str] = "*",
    *,
    gpu: str | None = None,
    profile: str = "full",
    seed: int = 0,
    store: str | Path = DEFAULT_ROOT,
    probe_folders: Folders = (),
    allow_oversubscription: bool = False,
    **axes: Any,
) -> Results:
    """Measure probes, by id, family or wildcard, and store the results. Other keywords replace an axis's values.

    `allow_oversubscription` can hang a GPU, and is only for a card that you own.
    """
    if isinstance(probe, Probe):
        raise MicrobenchError(
            "A probe is run by its id, from its file. In a notebook, run `%load_ext microbench`, start the probe's "
            'cell with `%%probe family.name`, and call microbench.run("family.name").'
        )
    catalog = Catalog(probe_folders)
    patterns = [probe] if isinstance(probe, str) else list(probe) or [""]
    request = Request.checked(
        catalog, patterns, gpu=gpu, profile=profile, seed=seed, axes=axes, allow_oversubscription=allow_oversubscription
    )
    return Results(Recording.of(session.measure(request, Store(store)), catalog))


def compare(*gpus: str | Sequence[str], store: str | Path = DEFAULT_ROOT, probe_folders: Folders = ()) -> Comparison:
    """Two or more GPUs, with ratios to the first that is recorded.

    A name is a recorded GPU, one run of it ("h100@RUN", "h100@latest", "h100@shipped"), or a card or an architecture
    that has published figures ("a100", "ampere").
    """
    folder = store_for_reading(store)
    comparison = compare_in(folder, gpus, Catalog(probe_folders))
    warn_if_shipped_sample(folder, data_of(comparison).recordings)
    return comparison


def compare_in(store: Store, gpus: Iterable[str | Sequence[str]], catalog: Catalog) -> Comparison:
    words = [text for gpu in gpus for text in ([gpu] if isinstance(gpu, str) else gpu)]
    sides = ComparisonInputs.named(words, store, catalog)
    comparison = Comparison(sides.measured, sides.published, catalog)
    data_of(comparison).baseline_added = sides.baseline_added
    return comparison


def trace(path: str | Path | None = None, *, gpu: str | None = None, store: str | Path | None = None) -> Trace:
    """Analyse a PyTorch profiler trace, `.json` or `.json.gz`; by default, the example. Needs no PyTorch and no GPU.

    Savings are estimated from the launch cost of `gpu`. By default that is the trace's own card, if it is recorded.
    """
    file = trace_path(path)
    chosen = None if gpu is None else launch_cost.chosen_cost(gpu, store)  # a misspelt card fails before a long read
    analysis = analyze(file)
    return Trace(analysis, chosen or launch_cost.nearest_cost(analysis.busiest_card, store))


def open_report(
    family: str,
    gpu: str | None = None,
    *,
    measure: bool = False,
    profile: str = "full",
    store: str | Path = DEFAULT_ROOT,
    probe_folders: Folders = (),
) -> ReportPage:
    """A family's page, or the "overview". With no `gpu`: the visible card if measuring, else the first recorded."""
    if not isinstance(measure, bool):
        raise MicrobenchError(f"measure must be True or False, not {measure!r}.")
    store, probe_folders = rendering() or (store, probe_folders)
    # A notebook reaches the default folder by a relative path. A report's GPU was looked up before it began.
    with_sample = rendering() or Path(store).resolve().name == DEFAULT_ROOT
    folder, catalog = StoreWithSample(store) if with_sample else Store(store), Catalog(probe_folders)
    families = {OVERVIEW, *(entry.family for entry in catalog.probe_files.values())}
    if family not in families:
        raise unknown_name_error("family", family, families)
    if measure:
        probes = "*" if family == OVERVIEW else family
        gpu = run(probes, gpu=gpu, profile=profile, store=store, probe_folders=probe_folders).gpu
    label = gpu or next(iter(folder.gpus()), None)
    if label is None:
        raise MicrobenchError(f"Nothing is recorded in {store}. Set `store` to the results folder, or measure = True.")
    if measure or not rendering():
        return ReportPage(family, Recording.stored(folder, label, catalog), catalog)
    if (key := (folder.root, label, *catalog.folders)) not in _being_rendered:
        _being_rendered[key] = Recording.stored(folder, label, catalog)
    return ReportPage(family, _being_rendered[key], catalog)


def open_comparison(
    gpus: Sequence[str], *, store: str | Path = DEFAULT_ROOT, probe_folders: Folders = (), with_sample: bool = False
) -> ComparisonPage:
    """`with_sample` lets the shipped sample stand in for a GPU that `store` lacks, as it does in the default folder."""
    store, probe_folders = rendering() or (store, probe_folders)
    folder, catalog = StoreWithSample(store) if with_sample else store_for_reading(store), Catalog(probe_folders)
    return ComparisonPage(compare_in(folder, [gpus], catalog), catalog)
