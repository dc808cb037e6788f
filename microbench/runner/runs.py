"""Whether a request starts a new run or goes on with an earlier one."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from microbench.catalog.analyzed import AnalyzedResult
from microbench.core.contention import tenancy
from microbench.core.device import Device
from microbench.core.result import Run
from microbench.runner.request import Request
from microbench.store.format import StoredResult

_RESUME_WITHIN = timedelta(days=1)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def new_run(request: Request, device: Device) -> Run:
    name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    probes = [entry.id for entry in request.probe_files]
    return Run(
        name, now(), device, probes, request.profile, request.seed, request.overrides, request.allow_oversubscription
    )


def resumable(
    request: Request, device: Device, history: Sequence[StoredResult]
) -> tuple[Run, dict[str, StoredResult]] | None:
    """The newest run of the same request on the same card, if it is to go on, and the results that it keeps."""
    wanted = new_run(request, device)

    def plan(run: Run) -> tuple[object, ...]:
        return run.device, list(run.probes), run.profile, run.seed, run.overrides, run.allow_oversubscription

    like = [stored for stored in history if plan(stored.run) == plan(wanted) and not stored.shipped]
    if request.resume == "no" or not like:
        return None
    run = like[-1].run
    tries = {stored.probe: stored for stored in like if stored.run.id == run.id}
    interrupted = len(tries) < len(run.probes)
    recent = datetime.now(UTC) - datetime.fromisoformat(run.started) < _RESUME_WITHIN
    if request.resume == "yes" or (interrupted and recent):
        readings = (AnalyzedResult(entry, tries[entry.id]) for entry in request.probe_files if entry.id in tries)
        return run, {kept.probe_file.id: tries[kept.probe_file.id] for kept in readings if _sound(kept)}
    return None


def _sound(reading: AnalyzedResult) -> bool:
    return reading.record.status != "failed" and not reading.stale and tenancy(reading.record).state != "shared"
