"""Decides whether a request starts a new run or resumes an earlier one."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from microbench.catalog.analyzed import AnalyzedResult
from microbench.core.contention import card_sharing
from microbench.core.device import Device
from microbench.core.result import Run
from microbench.runner.request import Request
from microbench.store.format import StoredResult

_RESUME_WITHIN = timedelta(days=1)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def new_run(request: Request, device: Device) -> Run:
    name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    probes = [probe_file.id for probe_file in request.probe_files]
    return Run(
        name, now(), device, probes, request.profile, request.seed, request.overrides, request.allow_oversubscription
    )


def resumable(
    request: Request, device: Device, history: Sequence[StoredResult]
) -> tuple[Run, dict[str, StoredResult]] | None:
    """Return the latest run of this request on this card and its reusable results, or None if it should not resume."""
    wanted = _settings(new_run(request, device))
    matching = [stored for stored in history if _settings(stored.run) == wanted and not stored.shipped]
    if request.resume == "no" or not matching:
        return None
    run = matching[-1].run
    attempts = {stored.probe: stored for stored in matching if stored.run.id == run.id}
    interrupted = len(attempts) < len(run.probes)
    recent = datetime.now(UTC) - datetime.fromisoformat(run.started) < _RESUME_WITHIN
    if request.resume == "yes" or (interrupted and recent):
        analyzed = {
            file.id: AnalyzedResult(file, attempts[file.id]) for file in request.probe_files if file.id in attempts
        }
        return run, {probe: attempts[probe] for probe in analyzed if _reusable(analyzed[probe])}
    return None


def _settings(run: Run) -> tuple[object, ...]:
    return run.device, list(run.probes), run.profile, run.seed, run.overrides, run.allow_oversubscription


def _reusable(analyzed: AnalyzedResult) -> bool:
    return analyzed.record.status != "failed" and not analyzed.stale and card_sharing(analyzed.record).state != "shared"
