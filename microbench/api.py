"""The lab from Python: measure, compare, and read a trace."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from microbench.catalog.discovery import Catalog, Folders
from microbench.catalog.recording import Recording
from microbench.catalog.sample import for_reading
from microbench.comparison.inputs import Sides
from microbench.comparison.result import Comparison, parts_of
from microbench.core.errors import MicrobenchError
from microbench.core.probe import Probe
from microbench.families.launch import launch_cost
from microbench.report.loading import warn_of_samples
from microbench.report.results import Results
from microbench.runner import session
from microbench.runner.request import Request
from microbench.store.folder import DEFAULT_ROOT, Store
from microbench.traces.analysis import analyze
from microbench.traces.result import EXAMPLE_TRACE as EXAMPLE_TRACE
from microbench.traces.result import Trace, trace_path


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
    folder = for_reading(store)
    comparison = compare_in(folder, gpus, Catalog(probe_folders))
    warn_of_samples(folder, parts_of(comparison).recordings)
    return comparison


def compare_in(store: Store, gpus: Iterable[str | Sequence[str]], catalog: Catalog) -> Comparison:
    words = [text for gpu in gpus for text in ([gpu] if isinstance(gpu, str) else gpu)]
    sides = Sides.named(words, store, catalog)
    comparison = Comparison(sides.measured, sides.published, catalog)
    parts_of(comparison).stand_in = sides.stand_in
    return comparison


def trace(path: str | Path | None = None, *, gpu: str | None = None, store: str | Path | None = None) -> Trace:
    """Analyse a PyTorch profiler trace, `.json` or `.json.gz`; by default, the example. Needs no PyTorch and no GPU.

    Savings are estimated from the launch cost of `gpu`. By default that is the trace's own card, if it is recorded.
    """
    file = trace_path(path)
    chosen = None if gpu is None else launch_cost.chosen_cost(gpu, store)  # a misspelt card fails before a long read
    analysis = analyze(file)
    return Trace(analysis, chosen or launch_cost.nearest_cost(analysis.busiest_card, store))
