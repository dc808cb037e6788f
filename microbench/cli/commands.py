"""The commands. Each parses its options and calls the library."""

import json
import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from microbench import api
from microbench.catalog import shared_findings
from microbench.catalog.contracts import check_contracts
from microbench.catalog.discovery import Catalog
from microbench.catalog.recording import Recording
from microbench.cli import comparing as printing
from microbench.cli import doctor as checks
from microbench.cli import terminal
from microbench.core.errors import MicrobenchError, NoCardError
from microbench.core.version import __version__
from microbench.report import tables
from microbench.report.comparing.changes import FAILING
from microbench.report.comparison import parts_of
from microbench.report.results import Results
from microbench.runner import session
from microbench.runner.request import Request, Resume
from microbench.store import archive
from microbench.store.folder import DEFAULT_ROOT, Store
from microbench.toolchain import tensor_forms

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

_ROOT = Path(DEFAULT_ROOT)
_Gpu = Annotated[str, typer.Argument(help="A recorded GPU, such as h100.")]
_Probes = Annotated[list[str] | None, typer.Argument(help="Ids, families or wildcards. Default: all.")]
_Store = Annotated[Path, typer.Option("--store", help="The results folder.")]
_Folders = Annotated[list[Path] | None, typer.Option("--probe-folder", help="A folder of your own probes.")]
_Run = Annotated[str | None, typer.Option("--run", help="Only this run, such as a sweep over your own axes.")]
_Profile = Annotated[str, typer.Option(help="full, or quick for fewer points.")]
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
_REGRESSION = 3  # an exit status: 1 is any error, and 2 a misused option
_RESUME: dict[bool | None, Resume] = {None: "auto", True: "yes", False: "no"}


class Measure(StrEnum):
    auto = "auto"
    yes = "yes"
    no = "no"


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


class TraceFormat(StrEnum):
    table = "table"
    json = "json"


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(version: Annotated[bool, typer.Option("--version", callback=_print_version)] = False) -> None:
    """Measure NVIDIA GPUs, with a proof behind every number."""


@app.command()
def run(
    probes: _Probes = None,
    gpu: Annotated[str | None, typer.Option(help="The model to measure. Default: the first visible card.")] = None,
    axis: Annotated[list[str] | None, typer.Option(help="Replace an axis: footprint_bytes=4KiB,1MiB.")] = None,
    profile: _Profile = "full",
    seed: int = 0,
    resume: _Resume = None,
    store: _Store = _ROOT,
    probe_folders: _Folders = None,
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
    terminal.show_findings(results.recording)
    _require_success(results)


@app.command()
def report(
    gpu: Annotated[str | None, typer.Argument(help="Default: the first visible card.")] = None,
    measure: Annotated[Measure, typer.Option(case_sensitive=False, help="auto: if the card is here.")] = Measure.auto,
    probes: Annotated[list[str] | None, typer.Option(help="Measure only these: ids, families or wildcards.")] = None,
    profile: _Profile = "full",
    resume: _Resume = None,
    store: _Store = _ROOT,
    probe_folders: _Folders = None,
) -> None:
    """Measure the GPU if it is here, then render its report."""
    catalog, folder = Catalog(probe_folders or ()), Store(store)
    request = Request.checked(catalog, probes or (), gpu=gpu, profile=profile, resume=_RESUME[resume])
    measured, label, why_not = None, request.gpu, "Measuring was turned off."
    try:
        if measure is not Measure.no:
            measured = _measure(request, folder, catalog)
        label = measured.gpu if measured else label or session.first_card().label
    except NoCardError as error:
        if measure is Measure.yes:
            raise
        why_not = error.cause
    if label is None or label not in folder.gpus():
        raise MicrobenchError(f"{why_not} {folder.not_recorded(label)}")
    recording = Recording.stored(folder, label, catalog)
    if measured is None:
        print(f"{label}: not measured. {why_not} Rendering the recording of {recording.dates}.", flush=True)
    from microbench.report.site import render_report  # slow to import, and needed by few commands

    print(f"Wrote {render_report(recording, folder, catalog)}")
    terminal.show_notes(recording)
    if measured:
        _require_success(measured)


@app.command()
def compare(
    gpus: Annotated[
        list[str] | None,
        typer.Argument(
            help="Recorded GPUs; cards or architectures with published figures (a100, ampere); or two runs "
            "(h100@previous h100@latest, or h100@RUN). Ratios are to the first measured. Default: all recorded."
        ),
    ] = None,
    form: Annotated[
        Format | None, typer.Option("--format", case_sensitive=False, help="Print the comparison, and write no page.")
    ] = None,
    fail_on_sass: Annotated[
        bool, typer.Option("--fail-on-sass", help="For two runs: also exit with 3 if any timed SASS differs.")
    ] = False,
    store: _Store = _ROOT,
    probe_folders: _Folders = None,
) -> None:
    """Compare GPUs, or two runs of one. For two runs, exit with 3 if a finding is worse, changed or lost."""
    comparison = api.compare(gpus or Store(store).gpus(), store=store, probe_folders=probe_folders or ())
    parts = parts_of(comparison)
    printing.note_stand_in(parts, gpus or ())
    with shared_findings.sharing():  # the notebook need not work out again what the verdicts needed
        sass_fails = fail_on_sass and bool(parts.edits.edits)
        if parts.two_runs and not parts.judged:
            reasons = "; ".join(dict.fromkeys(change.reason for change in parts.verdicts)) or "they have none"
            raise MicrobenchError(
                f"The two runs have no finding to compare ({reasons}). Name two runs of the same probes and profile."
            )
        if form is None:
            from microbench.report.site import render_comparison

            print(f"Wrote {render_comparison(parts.names, Store(store), parts.catalog)}")
        if form or parts.two_runs:
            printing.show(comparison, form or Format.table)
    if sass_fails or (parts.two_runs and any(change.verdict in FAILING for change in parts.verdicts)):
        raise typer.Exit(_REGRESSION)


@app.command()
def findings(
    gpu: _Gpu,
    form: Annotated[Format, typer.Option("--format", case_sensitive=False)] = Format.table,
    run_id: _Run = None,
    store: _Store = _ROOT,
    probe_folders: _Folders = None,
) -> None:
    """Print a GPU's findings, worked out afresh from its samples."""
    recording = api.load(gpu, run=run_id, store=store, probe_folders=probe_folders or ()).recording
    if form is Format.table:
        terminal.show_findings(recording)
        return
    if form is Format.json:
        print(json.dumps(list(map(tables.as_record, recording.findings)), indent=2, allow_nan=False))
    else:
        print(tables.as_csv(recording.findings), end="")
    terminal.show_notes(recording)


@app.command()
def table(
    gpu: _Gpu,
    probe: Annotated[str, typer.Argument(help="The id of a probe that has a table.")],
    form: Annotated[Format, typer.Option("--format", case_sensitive=False)] = Format.table,
    run_id: _Run = None,
    store: _Store = _ROOT,
    probe_folders: _Folders = None,
) -> None:
    """Print the table that the report shows under a probe's figure."""
    results = api.load(gpu, run=run_id, store=store, probe_folders=probe_folders or ())
    frame, recording = results.table(probe), results.recording
    terminal.show_notes(recording, without=[other for other in recording.readings if other != probe])
    if frame.empty:
        raise MicrobenchError(f"{probe} has no rows to show for {recording.gpu}. Measure it again.")
    if form is Format.table:
        terminal.show_frame(frame)
    elif form is Format.json:
        print(frame.to_json(orient="records", indent=2))
    else:
        print(tables.frame_csv(frame), end="")


@app.command()
def trace(
    file: Annotated[Path, typer.Argument(help="A PyTorch profiler trace, .json or .json.gz.")],
    form: Annotated[TraceFormat, typer.Option("--format", case_sensitive=False)] = TraceFormat.table,
    gpu: Annotated[
        str | None, typer.Option(help="The recorded card whose launch cost to use. Default: the trace's own.")
    ] = None,
    store: Annotated[Path | None, typer.Option(help="The results folder that holds that card.")] = None,
) -> None:
    """Find launch overhead, idle time and chains worth fusing in a trace. Needs no PyTorch and no GPU."""
    summary = api.trace(file, gpu=gpu, store=store).summary
    if form is TraceFormat.json:
        print(json.dumps(summary, indent=2, allow_nan=False))
    else:
        terminal.show_trace(summary)


@app.command("list")
def list_probes(
    probes: Annotated[list[str] | None, typer.Argument(help="Name some to see their method and axes.")] = None,
    store: _Store = _ROOT,
    probe_folders: _Folders = None,
) -> None:
    """List the probes, and the state of each one's recordings."""
    catalog, folder = Catalog(probe_folders or ()), Store(store)
    recordings = [Recording.stored(folder, gpu, catalog) for gpu in folder.gpus()]
    terminal.show_probes(catalog.select(probes or ()), recordings, detailed=bool(probes))


@app.command()
def check(
    probes: _Probes = None,
    arch: Annotated[int, typer.Option(help="90 for sm_90.")] = 90,
    sass: Annotated[bool, typer.Option("--sass", help="Also print each timed region.")] = False,
    probe_folders: _Folders = None,
) -> None:
    """Compile probes and check their machine-code contracts. Needs no GPU."""
    checked = check_contracts(Catalog(probe_folders or ()).select(probes or ()), arch)
    if not terminal.show_contracts(checked, with_sass=sass):
        raise typer.Exit(1)


@app.command()
def forms(
    arch: Annotated[list[int] | None, typer.Option(help="90 for sm_90. Default: all that are listed.")] = None,
    afresh: Annotated[
        bool, typer.Option("--compile", help="Ask the installed compiler, not the stored table.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv")] = False,
) -> None:
    """Print what each tensor instruction compiles to: native, emulated or unsupported. Needs no GPU."""
    listed = tensor_forms.architectures()
    if not afresh and (strangers := set(arch or ()) - set(listed)):
        known = ", ".join(map(str, listed))
        raise MicrobenchError(f"The table has no sm_{min(strangers)}. Choose from {known}, or add --compile.")
    rows = tensor_forms.compile_table(arch or listed) if afresh else tensor_forms.table()
    rows = rows[rows["arch"].isin(arch or listed)]
    if as_csv:
        print(rows.to_csv(index=False, lineterminator="\n"), end="")
    else:
        terminal.show_forms(rows)


@app.command()
def doctor(store: _Store = _ROOT) -> None:
    """Say what this machine can do, and how to mend what it cannot."""
    if not terminal.show_checks(checks.examine(Store(store))):
        raise typer.Exit(1)


@app.command()
def export(gpu: _Gpu, file: Path, run_id: _Run = None, store: _Store = _ROOT) -> None:
    """Write a GPU's current results to one zip file."""
    print(f"Wrote {archive.export(Store(store), gpu, file, run_id)} results to {file}")


@app.command("import")
def import_(file: Path, store: _Store = _ROOT) -> None:
    """Add the results of an exported zip file."""
    new, total = archive.import_(Store(store), file)
    print(f"Imported {new} results into {store}; {total - new} were already there")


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
            "A probe failed, a figure was withheld, or nothing could be measured; the reasons are above. "
            "--resume repeats only the probes that failed."
        )
