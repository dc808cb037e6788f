"""A launch's predicted joules and watts, and the clock at which a long loop of it would settle."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from microbench.catalog.recorded import recorded_gpu, recording_of, stores_by_priority
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.families.energy.costs import VALIDATION_IDLE, VALIDATION_TEMPERATURE, Costs
from microbench.families.energy.model import IDLE, Counts, Launch, State
from microbench.kernels.counts import Summary
from microbench.kernels.prediction.outcome import LIMITERS, Prediction

PROBE, VALIDATION = "energy.instructions", "energy.model"


@dataclass(frozen=True)
class EnergyCard:
    costs: Costs
    usual_error_percent: float | None  # that nine predictions in ten are within


def energy_card_for(gpu: str, store: str | Path | None) -> EnergyCard:
    """Return the costs in the first results folder that has them all: the user's, and then the shipped one."""
    if "@" in gpu:
        recordings = [recorded_gpu(gpu, store)]
    else:
        recordings = [recording_of(folder, gpu) for folder in stores_by_priority(store) if gpu in folder.gpus()]
    for recording in recordings:
        findings: dict[str, Finding] = {}
        for probe in (PROBE, VALIDATION):
            if (analyzed := recording.analyzed.get(probe)) and not analyzed.record.run.overrides:
                findings |= {finding.name: finding for finding in analyzed.findings if not finding.contended}
        try:
            costs = Costs.from_findings(findings)
        except MicrobenchError:
            continue
        with contextlib.suppress(MicrobenchError):  # only a second look at the card can show another voltage
            later = (Finding.required(findings, name).value or 0 for name in (VALIDATION_IDLE, VALIDATION_TEMPERATURE))
            costs = min(costs, costs.at_idle(*later), key=lambda one: one.idle_watts)  # the lower is the usual one
        usual = findings.get("energy.model_p90_percent")
        return EnergyCard(costs, usual.value if usual else None)
    raise MicrobenchError(f"The energy costs of {gpu} are not recorded. Measure them with `microbench run energy`.")


@dataclass(frozen=True)
class EnergyPrediction:
    state: State  # at the predicted time and clock, before the power limit acts
    settled: State | None
    limit_watts: float | None
    usual_error_percent: float | None

    def summary(self) -> Summary:
        joules = sum(self.state.joules.values())
        summary: Summary = {"joules": joules, "joules_above_idle": joules - self.state.joules[IDLE]}
        summary |= {"watts": self.state.watts}
        summary |= {f"energy_{key_of(cause)}_percent": 100 * part / joules for cause, part in self.state.joules.items()}
        summary |= {"usual_energy_error_percent": self.usual_error_percent} if self.usual_error_percent else {}
        summary |= {"power_limit_watts": self.limit_watts} if self.limit_watts else {}
        if self.limit_watts and self.state.watts > self.limit_watts:
            summary["reaches_power_limit"] = "yes"
        if settled := self.settled:
            summary |= {"settled_clock_mhz": settled.clock_mhz, "settled_time_us": 1e6 * settled.seconds}
            summary |= {"settled_joules": sum(settled.joules.values()), "settled_watts": settled.watts}
        return summary

    def table(self) -> pd.DataFrame:
        joules = pd.Series(self.state.joules).sort_values(ascending=False)
        columns = {"joules": joules, "watts": joules / self.state.seconds, "percent": 100 * joules / joules.sum()}
        return pd.DataFrame(columns).rename_axis("cause").reset_index()


def key_of(cause: str) -> str:
    return cause.lower().replace(" ", "_")


def predict_energy(card: EnergyCard, counts: Counts, time: Prediction, limit_watts: float | None) -> EnergyPrediction:
    others = max(percent for unit, percent in time.busy_percent.items() if unit != "dram")
    sm_bound_share = others / 100 if time.limiter == LIMITERS["dram"] else 1
    launch = Launch(card.costs, counts, time.time_us / 1e6, time.clock_mhz, sm_bound_share)
    state = launch.at(time.clock_mhz)
    settled = launch.settled(limit_watts) if limit_watts else None
    if settled and settled.clock_mhz > time.clock_mhz:  # a long loop is never faster than a short one
        settled = state
    return EnergyPrediction(state, settled, limit_watts, card.usual_error_percent)
