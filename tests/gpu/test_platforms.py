"""NVML that fails, MIG, MPS, WSL, reordered cards and little memory. All are doubles: no card is changed or filled."""

import dataclasses
import platform
import re
import sys
import uuid
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from cuda.bindings import driver as real

import microbench
from microbench import GiB, Gpu, MiB, SkipError, ceilings
from microbench.catalog.recording import Recording
from microbench.cli.doctor import examine
from microbench.display.tables import device_facts
from microbench.gpu import driver
from microbench.gpu.telemetry import Telemetry
from microbench.report.pages import OVERVIEW, ReportPage
from microbench.runner import session
from microbench.store.folder import Store
from tests import command, real_cards
from tests.comparison.stores import small_store
from tests.conftest import STEADY

CARDS = [uuid.UUID(int=1000 + index) for index in range(8)]
SLICE = uuid.UUID(int=77)
H100 = "NVIDIA H100 80GB HBM3"
ANSWERS = {  # the handle is the card's place in NVML's order
    "nvmlInit": lambda: None,
    "nvmlSystemGetDriverVersion": lambda: "580.1",
    "nvmlSystemGetConfComputeState": lambda: SimpleNamespace(ccFeature=0),
    "nvmlDeviceGetHandleByUUID": lambda name: [*(f"GPU-{card}" for card in CARDS), f"MIG-{SLICE}"].index(name),
    "nvmlDeviceGetMaxPcieLinkGeneration": lambda handle: 5,
    "nvmlDeviceGetMaxPcieLinkWidth": lambda handle: 16,
    "nvmlDeviceGetCurrPcieLinkGeneration": lambda handle: 4,
    "nvmlDeviceGetCurrPcieLinkWidth": lambda handle: 8,
    "nvmlDeviceGetEnforcedPowerLimit": lambda handle: 700_000 + 1000 * handle,
    "nvmlDeviceGetClockInfo": lambda handle, kind: 1000 + handle,
    "nvmlDeviceGetMaxClockInfo": lambda handle, kind: {1: 2100}[kind],
    "nvmlDeviceGetPowerUsage": lambda handle: 250_000,
    "nvmlDeviceGetTotalEnergyConsumption": lambda handle: 9000,
    "nvmlDeviceGetTemperature": lambda handle, sensor: 40,
    "nvmlDeviceGetCurrentClocksEventReasons": lambda handle: 0x5,
    "nvmlDeviceGetMemoryInfo": lambda handle, version: SimpleNamespace(used=3 * MiB),
    "nvmlDeviceGetUtilizationRates": lambda handle: SimpleNamespace(gpu=0),
    "nvmlDeviceGetComputeRunningProcesses": lambda handle: ["ours"],
}


class NvmlError(Exception):
    pass


class FakeNvml:
    NVMLError, nvmlMemory_v2 = NvmlError, 2

    def __init__(self, failing=None, **answers):
        self.failing, self.asked, self.answers = failing, set(), ANSWERS | answers

    def __getattr__(self, name):
        def answer(*arguments):
            self.asked.add(name)
            try:
                if name != self.failing:
                    return self.answers[name](*arguments)
            except ValueError:
                pass
            raise NvmlError

        if name.startswith("__"):
            raise AttributeError(name)
        return answer


@pytest.fixture
def show(monkeypatch):
    """Puts a driver in place that shows these UUIDs, as CUDA_VISIBLE_DEVICES would."""

    def install(visible=CARDS[:1], name=H100, nvml=None, **attributes):
        known = {"COMPUTE_CAPABILITY_MAJOR": 9, "MULTIPROCESSOR_COUNT": 132, "CONCURRENT_MANAGED_ACCESS": 1}
        known |= {"MEMORY_CLOCK_RATE": 2_619_000, "GLOBAL_MEMORY_BUS_WIDTH": 5120, **attributes}

        def attribute(key, handle):
            value = known.get(key.name.removeprefix("CU_DEVICE_ATTRIBUTE_"), 0)
            return (real.CUresult.CUDA_ERROR_INVALID_VALUE, 0) if value is None else (0, value)

        bindings = SimpleNamespace(
            CUdevice_attribute=real.CUdevice_attribute,
            cuDeviceGetCount=lambda: (0, len(visible)),
            cuDeviceGet=lambda index: (0, index),
            cuDeviceGetUuid=lambda handle: (0, visible[handle]),
            cuDeviceGetName=lambda size, handle: (0, name.encode() + b"\0 "),
            cuDeviceGetPCIBusId=lambda size, handle: (0, b"ffff:ff:1f.7\0"),
            cuDeviceTotalMem=lambda handle: (0, 80 * GiB),
            cuDeviceGetAttribute=attribute,
        )
        monkeypatch.setattr(driver, "bindings", lambda: bindings)
        monkeypatch.setitem(sys.modules, "pynvml", nvml or FakeNvml())

    return install


def everything_from_nvml(card=CARDS[0]):
    telemetry = Telemetry(str(card))
    counts = {"joules": telemetry.energy_joules(), "processes": telemetry.processes()}
    link = {"link_generation": None, "link_lanes": None, **telemetry.link()}
    return {**telemetry.description(), **telemetry.read(), **telemetry.use(), **link, **counts}


def overview_on(device, catalog, root, probe="latency.dsm", **readings):
    """A real result, as if from this device and with these readings."""
    result = small_store(root / "real", [probe], ["h100"]).current("h100")[probe].load()
    run = dataclasses.replace(result.run, device=device)
    (store := Store(root / "double")).save(
        dataclasses.replace(result, run=run, samples=result.samples.assign(**readings))
    )
    page = ReportPage(OVERVIEW, Recording.stored(store, device.label, catalog), catalog)
    return page, "".join(part._repr_html_() for part in (page, page.datasheet(), page.card(), page.provenance()))


def opened(cupy, monkeypatch):
    """The card that is shown, over a double for CuPy. No kernel is compiled."""
    monkeypatch.setattr(Gpu, "import_libraries", staticmethod(lambda: cupy))
    monkeypatch.setattr(Gpu, "load", lambda self, code: mock.MagicMock())
    monkeypatch.setattr("microbench.gpu.card.EventClock", mock.MagicMock())
    return Gpu()


def test_an_open_integrated_gpu_has_only_the_hosts_free_memory_and_no_link(show, monkeypatch):
    cupy = mock.MagicMock()
    cupy.cuda.runtime.memGetInfo.return_value = 2**50, 2**50
    show(INTEGRATED=1)
    gpu = opened(cupy, monkeypatch)
    assert (gpu.link(), gpu.trained_link()) == ({}, {})
    assert gpu.free_bytes() < 2**50
    with pytest.raises(SkipError, match="host memory"):
        gpu.empty(int(0.8 * gpu.free_bytes()), np.uint8)
    show(nvml=FakeNvml(nvmlDeviceGetMaxPcieLinkGeneration=lambda handle: 4, nvmlDeviceGetMaxPcieLinkWidth=lambda _: 8))
    assert opened(cupy, monkeypatch).trained_link() == {"pcie_current_generation": 4, "pcie_current_lanes": 8}


def test_the_double_answers_every_nvml_call_that_is_made(show):
    show(nvml=(nvml := FakeNvml()))
    assert None not in everything_from_nvml().values()
    assert nvml.asked == set(ANSWERS)


@pytest.mark.parametrize("failing", ANSWERS)
def test_each_failing_nvml_call_costs_only_its_own_field_and_the_report_says_unavailable(
    show, catalog, tmp_path, failing
):
    show()
    whole, device = everything_from_nvml(), driver.describe(0)
    show(nvml=FakeNvml(failing))
    seen = everything_from_nvml()
    lost = {name for name in whole if seen[name] is None}
    assert all(seen[name] == whole[name] for name in whole.keys() - lost)
    assert len(lost) == {"nvmlInit": 0, "nvmlDeviceGetHandleByUUID": len(whole) - 2}.get(failing, 1)

    def unavailable(device, values, folder):
        readings = {name: np.nan if values[name] is None else values[name] for name in ("power_w", "temperature_c")}
        page, text = overview_on(device, catalog, tmp_path / folder, **readings, throttle=values["throttle"])
        assert page.results["latency.dsm_remote_cycles"].status == "ok"
        return text.count("unavailable")

    shown = {
        "driver",
        "confidential_computing",
        "max_clock_mhz",
        "pcie_generation",
        "pcie_lanes",
        "power_limit_w",
        "power_w",
        "throttle",
    }
    more = unavailable(driver.describe(0), seen, "failing") - unavailable(device, whole, "whole")
    assert (more > 0) == bool(lost & shown)


def test_the_highest_clock_is_nvmls_and_a_geforce_card_is_judged_by_its_typical_one(show):
    geforce = {"name": "NVIDIA GeForce RTX 3090", "COMPUTE_CAPABILITY_MAJOR": 8, "COMPUTE_CAPABILITY_MINOR": 6}
    show(**geforce, CLOCK_RATE=1_695_000)
    device = driver.describe(0)
    assert (device.max_clock_mhz, device.highest_clock_mhz, device.rated_clock_mhz) == (2100, 2100, 1695)
    assert re.search("2100.*1695", device_facts(device)["Highest SM clock"])
    show(**geforce, CLOCK_RATE=1_695_000, nvml=FakeNvml("nvmlDeviceGetMaxClockInfo"))
    assert (driver.describe(0).highest_clock_mhz, driver.describe(0).rated_clock_mhz) == (None, 1695)
    show(CLOCK_RATE=1_980_000, nvml=FakeNvml("nvmlDeviceGetMaxClockInfo"))
    assert driver.describe(0).highest_clock_mhz == 1980


@pytest.mark.parametrize(("clock_mhz", "flagged"), [(1950.0, False), (1700.0, False), (1200.0, True)])
def test_a_geforce_card_under_its_highest_clock_is_flagged_only_under_its_typical_one(
    catalog, tmp_path, clock_mhz, flagged
):
    device = dataclasses.replace(real_cards.card("RTX 5090"), typical_clock_mhz=1695.0, max_clock_mhz=2100.0)
    page, _ = overview_on(device, catalog, tmp_path, clock_mhz=clock_mhz, throttle="0x400")
    assert bool(page.results["latency.dsm_remote_cycles"].conditions) == flagged


@pytest.mark.parametrize("attribute", ["INTEGRATED", "PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES"])
def test_nvmls_placeholder_for_a_coherent_link_is_not_stored(show, attribute):
    show(**{attribute: 1})
    device = driver.describe(0)
    assert (device.pcie_generation, device.pcie_lanes, device.integrated) == (None, None, attribute == "INTEGRATED")


def test_the_trained_link_is_read_once_the_load_has_woken_it(show):
    loads = []
    waking = {"nvmlDeviceGetCurrPcieLinkGeneration": lambda handle: 1 if len(loads) < 3 else 5}
    show(nvml=FakeNvml(**waking, nvmlDeviceGetCurrPcieLinkWidth=lambda handle: 16))
    link = Telemetry(str(CARDS[0])).trained_link(lambda: loads.append(1), limit_s=60)
    assert (link, len(loads)) == ({"pcie_current_generation": 5, "pcie_current_lanes": 16}, 3)
    show()
    degraded = Telemetry(str(CARDS[0])).trained_link(lambda: None, limit_s=0)
    assert degraded == {"pcie_current_generation": 4, "pcie_current_lanes": 8}
    assert Telemetry(str(uuid.UUID(int=1))).trained_link(lambda: None, limit_s=60) == {}


@pytest.mark.slow
def test_each_result_keeps_the_link_that_it_ran_over_and_another_link_still_resumes(lab):
    lab.add("fine")
    lab.add("flaky", f'if os.environ.get("TEST_LANES") == "8": raise ValueError\n{STEADY}')
    command.microbench("run", "demo", *lab.options, double=True, env={"TEST_LANES": "8"})
    command.microbench("run", "demo", "--resume", *lab.options, double=True, env={"TEST_LANES": "16"})
    stored = lab.store.results("test-card")
    links = [(each.probe, each.run.device.pcie_current_lanes) for each in stored]
    assert links == [("demo.fine", 8), ("demo.flaky", 8), ("demo.flaky", 16)]
    assert len({each.run.id for each in stored}) == 1
    assert "different" not in " ".join(microbench.load("test-card", **lab.places).notes)


@pytest.mark.parametrize(("failing", "version"), [("nvmlDeviceGetEnforcedPowerLimit", True), ("everything", False)])
def test_doctor_gives_the_drivers_version_though_no_power_limit_is_reported(
    show, monkeypatch, tmp_path, failing, version
):
    show(nvml=FakeNvml(failing))
    if failing == "everything":
        monkeypatch.setitem(sys.modules, "pynvml", None)
    monkeypatch.setattr(session, "first_card", lambda opened: driver.describe(0))
    (detail,) = (check.detail for check in examine(Store(tmp_path)) if check.name == "GPU")
    assert ("580.1" in detail, "no NVML" in detail) == (version, not version)


def test_with_no_nvml_at_all_every_reading_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert set(everything_from_nvml().values()) == {None}


@pytest.mark.parametrize("order", [[5, 0, 7], [3], []])
def test_each_card_keeps_its_own_readings_and_id_however_cuda_orders_them(show, order):
    show(CARDS)
    ids = [device.card_id for device in driver.visible_devices()]
    show([CARDS[place] for place in order])
    devices = driver.visible_devices()
    assert [device.card_id for device in devices] == [ids[place] for place in order]
    assert [device.power_limit_w for device in devices] == [700 + place for place in order]
    clocks = [Telemetry(driver.card_uuid(index)).read()["nvml_clock_mhz"] for index in range(len(order))]
    assert clocks == [1000 + place for place in order]


@pytest.mark.parametrize(
    ("name", "failing", "label"),
    [
        (f"{H100} MIG 1g.10gb", None, "h100-80gb-hbm3-mig-1g-10gb"),
        (f"{H100} MIG 1g.10gb", "nvmlDeviceGetHandleByUUID", "h100-80gb-hbm3-mig-1g-10gb"),
        (H100, None, "h100-80gb-hbm3-mig-16sm"),
    ],
)
def test_a_mig_slice_is_named_and_never_judged_as_the_whole_card(show, catalog, tmp_path, name, failing, label):
    show([SLICE], name, FakeNvml(failing), MULTIPROCESSOR_COUNT=16)
    device, telemetry = driver.describe(0), Telemetry(str(SLICE))
    assert (device.mig, device.label) == (True, label)
    assert ceilings.dram_pin_rate(None, device).value is None
    assert (telemetry.read()["power_w"], telemetry.energy_joules()) == (None, None)
    assert "a MIG slice of 16 SMs" in overview_on(device, catalog, tmp_path)[1]


@pytest.mark.parametrize(("answer", "mps"), [(1, True), (0, False), (None, None)])
def test_mps_is_named_and_a_driver_that_cannot_say_is_no_error(show, catalog, tmp_path, answer, mps):
    show(MPS_ENABLED=answer)
    device = driver.describe(0)
    assert (device.mps, device.mig, device.label) == (mps, False, "h100")
    assert ("reached through MPS" in overview_on(device, catalog, tmp_path)[1]) == bool(mps)


def test_under_wsl_the_probes_of_migration_are_skipped_with_the_reason(show, catalog, tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "release", lambda: "5.15.153.1-microsoft-standard-WSL2")
    show(CONCURRENT_MANAGED_ACCESS=0)
    device = driver.describe(0)
    assert "pages do not migrate" in catalog.probe_files["unified.fault_rate"].probe.lacks(device)
    assert catalog.probe_files["unified.transfers"].probe.lacks(device) is None
    assert "under WSL" in overview_on(device, catalog, tmp_path)[1]


def test_an_allocation_that_does_not_fit_is_a_skip_whether_the_guard_or_the_driver_refuses_it(show, monkeypatch):
    class DriverError(RuntimeError):
        def __init__(self, status):
            self.status = status

    def card(free_bytes, status):
        cupy = mock.MagicMock()
        cupy.cuda.runtime.CUDARuntimeError = DriverError
        cupy.cuda.runtime.memGetInfo.return_value = free_bytes, 80 * GiB
        gpu = opened(cupy, monkeypatch)
        cupy.empty.side_effect = DriverError(status)
        return gpu

    show()
    with pytest.raises(SkipError, match="512 MiB free"):
        card(512 * MiB, 0).empty(GiB, np.uint8)
    with pytest.raises(SkipError, match="ran out of memory"):
        card(8 * GiB, 2).empty(GiB, np.uint8)
    with pytest.raises(DriverError):
        card(8 * GiB, 700).empty(GiB, np.uint8)


def test_little_free_memory_shrinks_a_sweep_or_skips_it_with_the_reason(lab):
    def with_free(mib):
        guard = f"AllocationGuard(lambda: {mib} * MiB).admit_plain(point.size_bytes * GiB)"
        return f"from microbench.gpu.guard import AllocationGuard\n{guard}\n{STEADY}"

    peak = 'analyze=lambda samples, device: [best("demo.peak_gbps", samples, "rate_gbps")]'
    lab.add("part", with_free(1500), f"{peak}, sampling=Sampling(min_samples=12)")
    lab.add("none", with_free(500))
    results = microbench.run("demo", **lab.places)
    assert lab.tries() == [("demo.none", "skipped"), ("demo.part", "ok")]
    assert (results["demo.none_gbps"].value, results["demo.peak_gbps"].value) == (None, 100)
    assert "500 MiB free" in results["demo.none_gbps"].reason
    assert "1 of 2 points were skipped" in results["demo.peak_gbps"].conditions
    assert re.search("1 of 2 points.*2 GiB", " ".join(results.notes))
