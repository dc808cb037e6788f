"""The `run` and `report` commands, which measure a card."""

import sys
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated

import typer

from microbench.catalog.discovery import Catalog
from microbench.catalog.parallel_analysis import analyze_ahead
from microbench.catalog.recording import Recording
from microbench.catalog.sample import store_for_reading
from microbench.cli import terminal
from microbench.cli.options import ROOT, ProbeFoldersOption, ProbesArgument, StoreOption
from microbench.core.errors import MicrobenchError, NoCardError
from microbench.report.results import Results
from microbench.runner import session
from microbench.runner.request import Request, Resume
from microbench.store.folder import Store

_Profile = Annotated[str, typer.Option(help="full, or quick for the headline findings from fewer points.")]
_Resume = Annotated[
    bool | None,
    typer.Option(
        "--resume/--fresh",
        show_default=False,
        help="Repeat only the missing and failed probes of the last matching run, or start a new run. "
        "Default: resume a run that was interrupted in the last day.",
    ),
]
_Oversubscribe = Annotated[
    bool,
    typer.Option(
        "--allow-oversubscription",
        help="Sweep managed memory up to 125 % of GPU memory. This can hang a GPU: use it only if you own it.",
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
    axis: Annotated[list[str] | None, typer.Option(help="Override an axis: footprint_bytes=4KiB,1MiB.")] = None,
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
            help="A GPU (h100) or stored results (h100@latest). Default: the first visible card, or the shipped sample."
        ),
    ] = None,
    measure: Annotated[Measure, typer.Option(case_sensitive=False, help="auto: if the GPU is present.")] = Measure.auto,
    probes: Annotated[list[str] | None, typer.Option(help="Run only these probes: ids, families or wildcards.")] = None,
    profile: _Profile = "full",
    resume: _Resume = None,
    store: StoreOption = ROOT,
    probe_folders: ProbeFoldersOption = None,
) -> None:
    """Measure the GPU if this machine has it, then render its report."""
    catalog, folder = Catalog(probe_folders or ()), Store(store)
    model, at, run = (gpu or "").partition("@")
    if at and measure is Measure.yes:
        raise MicrobenchError(f"{gpu} names stored results, so nothing can be measured. Leave out @{run}.")
    named = None if gpu is None else model
    request = Request.checked(catalog, probes or (), gpu=named, profile=profile, resume=_RESUME[resume])
    measured = None
    why_not = "A stored run was named." if at else "Measuring was turned off."
    try:
        if measure is not Measure.no and not at:
            measured = _measure(request, folder, catalog)
        named = measured.gpu if measured else named or session.first_card().label
    except NoCardError as error:
        if measure is Measure.yes:
            raise
        why_not = error.cause
    if measured is None:
        has_results = bool(folder.gpus())
        folder = store_for_reading(store)
        if not named and not has_results:
            named = next(iter(folder.gpus()), None)  # the first shipped sample
    label = folder.label(named) if named else None
    if label is None or (label not in folder.gpus() and not at):
        raise MicrobenchError(f"{why_not} {folder.not_recorded(label)}")
    selection = folder.select(f"{label}{at}{run}")
    recording = Recording.selected(folder, selection, catalog)
    if measured is None:
        source = "shipped sample" if folder.remarks(label) else "recording"
        print(f"{label}: not measured. {why_not} Rendering the {source} of {recording.dates}.", flush=True)
    from microbench.report.site import render_report  # slow to import, and needed by few commands

    print(f"Wrote {render_report(selection.name, recording, folder, catalog)}")
    terminal.show_notes(recording.notes)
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
            "A probe failed or ran under contention, a finding was withheld, or nothing could be measured; the reasons "
            "are above. --resume repeats only the probes that failed or were contended."
        )
