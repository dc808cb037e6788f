"""The plan and the guard for oversubscribed sizes, and platforms without migration on demand. These need no GPU."""

from types import SimpleNamespace

import numpy as np
import pytest

import microbench
from microbench import GiB, Gpu, MiB, MicrobenchError, SkipError
from microbench.core.probe import PROFILES
from microbench.gpu import memory
from microbench.gpu.guard import AllocationGuard
from probes.unified import capacity
from probes.unified._phases import PhaseRunner
from probes.unified._states import STATES, make_array
from tests import command
from tests.doubles import device
from tests.planted import findings, table

CARD = device(memory_bytes=80 * GiB)
RECORDS_THE_FLAG = 'check(True, "")\nyield {"rate_gbps": 1.0 + gpu.oversubscribe}'


def sizes(**options):
    return sorted({point.working_set_bytes for point in capacity.PROBE.points(CARD, **options)})


@pytest.mark.parametrize("profile", PROFILES)
def test_no_profile_plans_past_a_gibibyte_and_the_flag_plans_up_to_125_percent(catalog, profile):
    assert sizes(profile=profile)[-1] == GiB
    assert [size / GiB for size in sizes(profile=profile, oversubscribe=True)][-7:] == [1, 20, 40, 72, 80, 88, 100]
    assert [probe_file.id for probe_file in catalog.select() if probe_file.probe.oversubscribed_axes] == [
        "unified.capacity"
    ]


def test_the_guard_admits_the_large_plan_only_while_allowed_and_while_the_host_can_hold_it():
    guard = AllocationGuard(lambda: 79 * GiB, lambda: 500 * GiB)
    largest = sizes(oversubscribe=True)[-1]
    with pytest.raises(SkipError, match=r"can hang a GPU.*--allow-oversubscription"):
        guard.admit_managed(GiB + 1)
    guard.allow_oversubscription(CARD.memory_bytes)
    guard.admit_managed(largest)
    with pytest.raises(SkipError, match="the limit is 125"):
        guard.admit_managed(largest + 1)
    guard.allow_oversubscription(None)
    with pytest.raises(SkipError, match="refused"):
        guard.admit_managed(largest)
    small_host = AllocationGuard(lambda: 79 * GiB, lambda: 64 * GiB)
    small_host.allow_oversubscription(CARD.memory_bytes)
    with pytest.raises(SkipError, match="host memory is refused"):
        small_host.admit_managed(largest)


@pytest.mark.parametrize(
    "allocate",
    [
        lambda guard: memory.managed(guard, GiB, np.uint32),
        lambda guard: memory.system(guard, GiB, np.uint32),
        lambda guard: memory.allocation_seconds(guard, "managed", 4 * GiB),
    ],
    ids=["managed", "system", "timed"],
)
def test_every_allocation_of_migratable_memory_is_refused_before_the_driver_is_asked(allocate):
    with pytest.raises(SkipError, match="4 GiB of managed memory is refused"):
        allocate(AllocationGuard(lambda: 79 * GiB))


@pytest.mark.slow
def test_the_flag_warns_is_recorded_and_lifts_the_guard_for_one_probe_alone(lab):
    lab.add("large", RECORDS_THE_FLAG, "oversubscribed_axes=lambda device: dict(size_bytes=[1, 2, 3])")
    lab.add("plain", RECORDS_THE_FLAG)
    for flag, expected in (([], (2, 1, 1)), (["--allow-oversubscription"], (3, 2, 1))):
        done = command.microbench("run", "demo", *flag, *lab.options, double=True)
        results = microbench.load("test-card", **lab.locations)
        result = results.recording.analyzed["demo.large"].result
        assert (len(result.points), results["demo.large_gbps"].value, results["demo.plain_gbps"].value) == expected
        assert ("can hang the GPU" in done.stderr) == result.run.allow_oversubscription == bool(flag)


@pytest.mark.parametrize(
    ("probe", "value", "message"),
    [("unified.capacity", "no", "True or False"), ("latency", True, r"add unified\.capacity")],
)
def test_the_flag_is_refused_where_it_is_unclear_or_would_do_nothing(tmp_path, probe, value, message):
    with pytest.raises(MicrobenchError, match=message):
        microbench.run(probe, store=tmp_path, allow_oversubscription=value)


def test_the_large_sizes_give_values_only_if_they_were_measured():
    def capacity_findings(oversubscribe):
        points = capacity.PROBE.points(CARD, oversubscribe=oversubscribe)
        samples = table(
            (point, [{"bandwidth_gbps": 30 if point.working_set_bytes > 80 * GiB else 3000}] * 6) for point in points
        )
        return findings(capacity, samples, CARD)

    assert [finding.value for finding in capacity_findings(True).values()] == [3000, 3000, 3000, 30, 30]
    assert [finding.value for finding in capacity_findings(False).values()] == [3000, None, None, None, None]
    assert "not run" in capacity_findings(False)["capacity_125_percent_gbps"].reason


@pytest.mark.parametrize(
    ("mode", "concurrent", "pageable", "coherent"),
    [("limited", 0, 0, 0), ("full", 1, 0, 0), ("HMM", 1, 1, 0), ("ATS", 1, 1, 1), (None, 1, None, 0)],
)
def test_the_platforms_mode_is_named(mode, concurrent, pageable, coherent):
    card = device(concurrent_managed_access=concurrent, pageable_access=pageable, coherent_host_link=coherent)
    assert card.unified_mode == mode


def test_only_a_state_whose_pages_are_on_the_host_is_limited_by_the_link():
    not_on_host = {name for name, state in STATES.items() if not state.starts_on_host}
    managed = {f"managed_{history}" for history in ("untouched", "gpu_first", "prefetched", "reuse")}
    assert not_on_host == {"device", "system_gpu_first", *managed}


def test_without_migration_on_demand_managed_memory_is_skipped_with_the_reason(catalog):
    limited = device(concurrent_managed_access=False)
    gpu = SimpleNamespace(device=limited, keep=lambda key, make: None)
    skipped = {
        probe_file.id
        for probe_file in catalog.select(["unified"])
        if "limited" in (probe_file.probe.missing_feature(limited) or "")
    }
    assert skipped == {f"unified.{name}" for name in ("capacity", "false_sharing", "fault_rate", "faults", "residency")}
    with pytest.raises(SkipError, match="limited"):
        make_array(gpu, "managed_prefetched", MiB)
    with pytest.raises(SkipError, match="limited"):
        PhaseRunner(gpu, None, microbench.models.Workload(MiB), "managed")
    with pytest.raises(SkipError, match="only under HMM or ATS, and the mode here is limited"):
        Gpu.system(gpu, 1, np.uint32)
