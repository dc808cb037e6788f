"""The commands that use a card: `run` and `report`."""

import sys
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated

import typer

from microbench.catalog.discovery import Catalog
from microbench.catalog.parallel_analysis import analyze_ahead
from microbench.catalog.recording import Recording
from microbench.catalog.sample import for_reading
from microbench.cli import terminal
from microbench.cli.options import ROOT, ProbeFoldersOption, ProbesArgument, StoreOption
from microbench.core.errors import MicrobenchError, NoCardError
from microbench.report.results import Results
from microbench.runner import session
from microbench.runner.request import Request, Resume
from microbench.store.folder import Store

_Profile = Annotated[str, typer.Option(help="full, or quick for the headline figures from fewer points.")]
_Resume = Annotated[
    bool | None,
    typer.Option(
        "--resume/--fresh",
        show_default=False,
        help="Repeat only what the last such run lacks or failed, or start anew. "
        "With neither, a run interrupted in the last day goes on.",
    ),
]
_Oversubscribe = Annotated[
    bool,
    typer.Option(
        "--allow-oversubscription",
        help="Sweep managed memory up to 125 % of the card's. This can hang a GPU: only for a card that you own.",
    ),
]
_RESUME: dict[bool | None, Resume] = {None: "auto", True: "yes", False: "no"}


class Measure(StrEnum):
    auto = "auto"
    yes = "yes"
    no = "no"


def run(
    probes: ProbesArgument = None,
    gpu: Annotated[str | None, typer.Option(help="The model to measure. Default: the first visible card.")] = None,
    axis: Annotated[list[str] | None, typer.Option(help="Replace an axis: footprint_bytes=4KiB,1MiB.")] = None,
    profile: _Profile = "full",
    seed: int = 0,
    resume: _Resume = None,
    store: StoreOption = ROOT,
    probe_folders: ProbeFoldersOption = None,
    allow_oversubscription: _Oversubscribe = False,
) -> None:
    """Measure a card and store the results."""
    catalog = Catalog(probe_folders or ())
    axes = _parse_axes(axis or ())
    request = Request.checked(
        catalog,
        probes or (),
        gpu=gpu,
        profile=profile,
        seed=seed,
        axes=axes,
        resume=_RESUME[resume],
        allow_oversubscription=allow_oversubscription,
    )
    results = _measure(request, Store(store), catalog)
    terminal.show_findings(analyze_ahead(results.recording))
    _require_success(results)


def report(
    gpu: Annotated[
        str | None,
        typer.Argument(
            help="h100, or stored results such as h100@latest. Default: the first visible card, or the sample."
        ),
    ] = None,
    measure: Annotated[Measure, typer.Option(case_sensitive=False, help="auto: if the card is here.")] = Measure.auto,
    probes: Annotated[list[str] | None, typer.Option(help="Measure only these: ids, families or wildcards.")] = None,
    profile: _Profile = "full",
    resume: _Resume = None,
    store: StoreOption = ROOT,
    probe_folders: ProbeFoldersOption = None,
) -> None:
    """Measure the GPU if it is here, then render its report."""
    catalog, folder = Catalog(probe_folders or ()), Store(store)
    model, at, run = (gpu or "").partition("@")
    if at and measure is Measure.yes:
        raise MicrobenchError(f"{gpu} names stored results, so nothing can be measured. Leave out @{run}.")
    named = None if gpu is None else model
    request = Request.checked(catalog, probes or (), gpu=named, profile=profile, resume=_RESUME[resume])
    measured, why_not = None, "A stored run was named." if at else "Measuring was turned off."
    try:
        if measure is not Measure.no and not at:
            measured = _measure(request, folder, catalog)
        named = measured.gpu if measured else named or session.first_card().label
    except NoCardError as error:
        if measure is Measure.yes:
            raise
        why_not = error.cause
    if measured is None:
        recorded, folder = folder.gpus(), for_reading(store)
        named = named or (None if recorded else next(iter(folder.gpus()), None))
    label = named and folder.label(named)
    if label is None or (label not in folder.gpus() and not at):
        raise MicrobenchError(f"{why_not} {folder.not_recorded(label)}")
    selection = folder.select(f"{label}{at}{run}")
    recording = Recording.selected(folder, selection, catalog)
    if measured is None:
        source = "shipped sample" if folder.remarks(label) else "recording"
        print(f"{label}: not measured. {why_not} Rendering the {source} of {recording.dates}.", flush=True)
    from microbench.report.site import render_report  # slow to import, and needed by few commands

    print(f"Wrote {render_report(selection.name, recording, folder, catalog)}")
    terminal.show_notes(recording)
    if measured:
        _require_success(measured)


def _parse_axes(options: Sequence[str]) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for option in options:
        name, equals, values = option.partition("=")
        if not equals:
            raise MicrobenchError(f"--axis {option} has no values. Write it as --axis name=value,value.")
        axes.setdefault(name.strip(), []).extend(value.strip() for value in values.split(","))
    return axes


def _measure(request: Request, store: Store, catalog: Catalog) -> Results:
    try:
        return Results(Recording.of(session.measure(request, store), catalog))
    except KeyboardInterrupt:
        print("microbench: interrupted. Finished probes are saved; the same command resumes.", file=sys.stderr)
        raise typer.Exit(130) from None


def _require_success(results: Results) -> None:
    if not results.ok:
        raise MicrobenchError(
            "A probe failed or met another load, a figure was withheld, or nothing could be measured; the reasons are "
            "above. --resume repeats only the probes that failed or were disturbed."
        )
