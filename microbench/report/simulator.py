"""The findings that the simulator of whole kernels takes as its parameters, for the report's page."""

import contextlib
from typing import Any

from microbench.catalog.recording import Recording
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.families.sm_core.parameters import Parameters
from microbench.kernels.prediction.parameters import PROBES, names_of


class _Watched(dict[str, Finding]):
    """Findings that remember which of them were asked for."""

    def __init__(self, findings: dict[str, Finding]) -> None:
        super().__init__(findings)
        self.asked: set[str] = set()

    def get(self, name: str, default: Any = None) -> Any:
        self.asked.add(name)
        return super().get(name, default)


def parameters_of(recording: Recording) -> list[Finding]:
    """Return those of the parameters that are recorded, in the order of the report."""
    results = [analyzed for probe, analyzed in recording.analyzed.items() if probe in PROBES]
    findings = _Watched({finding.name: finding for analyzed in results for finding in analyzed.findings})
    with contextlib.suppress(MicrobenchError):
        Parameters.from_findings(findings)
    names = findings.asked | {name for probe in PROBES for name in names_of(probe)}
    return [finding for name, finding in findings.items() if name in names]
