"""Compares the energy model with the 176 kernels that its constants were fitted to. It needs no GPU.

python -m tests.families.energy.development

They are the CUDA kernels on which `explain`'s counts are tested, the launches on which its times are, and `suite`.
The fit minimised a robust loss on the logarithm of each kernel's predicted over its measured energy. The prices are
from the same card, just before. `tests.on_card.energy_development` records the powers.
"""

from pathlib import Path

import msgspec
import pandas as pd

import microbench
from microbench import Cuda
from microbench.families.energy import model
from microbench.kernels.emulation import emulate
from microbench.kernels.energy import energy_card_for
from microbench.kernels.energy_counts import energy_counts, input_activity
from microbench.toolchain.binary import build
from probes.core import kernel_model
from probes.core._launches import LAUNCHES
from tests.families.energy.suite import launches as energy_suite
from tests.kernels.suite import recording

FIXTURES = recording.FIXTURES.parent / "energy"
PERIOD_S, LIMIT_WATTS = 0.1, 700


def code_of_launch(launch):
    beside = kernel_model if launch in LAUNCHES else energy_suite
    return Cuda(launch.source).with_probe_path(Path(beside.__file__))


def counts_of_cases(names):
    for part in recording.PARTS:
        recorded = recording.committed(part)
        device = recording.device_of(recorded)
        for case in (case for case in recording.cases_of(part) if case.name in names):
            capture, launch = recording.replayed(case, recorded["launches"][case.name])
            emulation = emulate(msgspec.structs.replace(capture.record, plan=None), launch, device)
            yield case.name, energy_counts(emulation.workload, input_activity(emulation.capture), device, "warm")


def counts_of_launches(names):
    for launch in (launch for launch in (*LAUNCHES, *energy_suite.LAUNCHES) if launch.name in names):
        cubin = build(code_of_launch(launch), 90).cubin
        shape = launch.kernel, launch.grid, launch.block, launch.build_arguments()
        yield launch.name, microbench.explain(cubin, *shape, shared_bytes=launch.shared_bytes, gpu="h200").energy_counts


def errors_percent(names=None, gpu="h200"):
    """Return the error of each kernel's energy above idle, given its time and its clock."""
    steps = pd.read_json(FIXTURES / f"development_{gpu}.jsonl.xz", lines=True)
    costs, errors = energy_card_for(gpu, FIXTURES).costs, {}
    for suite, counts_of in (
        ("explain", counts_of_cases),
        ("time", counts_of_launches),
        ("energy", counts_of_launches),
    ):
        measured = steps[steps["suite"] == suite].groupby("name")[["joules", "calls_per_s", "clock_mhz"]].median()
        above_idle_watts = (measured["joules"] - measured["joules"]["idle"]) / PERIOD_S
        for name, counts in counts_of(set(names or measured.index) & set(measured.index)):
            launch = model.Launch(costs, counts, 1 / measured["calls_per_s"][name], measured["clock_mhz"][name])
            errors[suite, name] = 100 * (
                (launch.watts_under(LIMIT_WATTS) - costs.idle_watts) / above_idle_watts[name] - 1
            )
    return pd.Series(errors)


if __name__ == "__main__":
    found = errors_percent().sort_values()
    print(found.round(1).to_string(), f"Mean absolute error of {len(found)}: {found.abs().mean():.1f} %", sep="\n")
