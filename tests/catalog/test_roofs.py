"""The roofs of architectures that have no recording, tested on planted findings."""

from types import SimpleNamespace

import pytest

from microbench import Finding, MicrobenchError
from microbench.catalog import roofline
from tests.doubles import device

MMA, GEMM, FORMS = "tensor.mma", "tensor.gemm", "tensor.mma_forms"


@pytest.fixture
def roofs(monkeypatch):
    def measured(arch, math, *findings):
        card = device(arch=arch)
        record = SimpleNamespace(device=card, run=SimpleNamespace(overrides={}))
        analyzed = {planted.probe: SimpleNamespace(record=record, findings=[planted]) for planted in findings}
        monkeypatch.setattr(roofline, "stores_by_priority", lambda store: [SimpleNamespace(gpus=lambda: [card.label])])
        monkeypatch.setattr(roofline, "recording_of", lambda *_: SimpleNamespace(analyzed=analyzed, device=card))
        monkeypatch.setattr(roofline, "source_of", lambda *_: "planted")
        return roofline.measured(card, None, math, None)

    return measured


def finding(probe, name, value, clock_mhz=1500, **fields):
    return Finding(f"{probe.partition('.')[0]}.{name}", value, value, value, probe=probe, clock_mhz=clock_mhz, **fields)


@pytest.mark.parametrize("math", ["fp16", "bf16"])
@pytest.mark.parametrize("arch", [100, 103])
def test_where_cublas_uses_tcgen05_only_a_rate_above_the_hardwares_ceiling_is_impossible(roofs, arch, math):
    slow = finding(MMA, "mma_bf16_tflops", 380)
    measured_roofs = roofs(arch, math, slow, finding(GEMM, f"gemm_{math}_tflops", 1500, ceiling=2000))
    assert (measured_roofs.compute.per_second, measured_roofs.compute.from_cublas) == (1500e12, True)
    assert [bool(measured_roofs.exceeded(None, tflops * 1e6, 1)) for tflops in (1500, 1900, 2100)] == [
        False,
        False,
        True,
    ]
    with pytest.raises(MicrobenchError, match=r"`microbench run tensor\.gemm`"):
        roofs(arch, math, slow)


def test_on_hopper_mma_sync_alone_gives_no_roof(roofs):
    with pytest.raises(MicrobenchError, match=r"tensor\.bursts"):
        roofs(90, "bf16", finding(MMA, "mma_bf16_tflops", 650))


@pytest.mark.parametrize(("math", "form"), [("fp16", "fp16_m16n8k8"), ("int8", "int8_m8n8k16")])
def test_turing_has_the_roofs_of_its_own_forms_and_the_remedy_names_a_probe_that_it_can_run(roofs, math, form):
    measured_roofs = roofs(75, math, finding(FORMS, f"mma_{form}_fma_per_cycle_per_sm", 500))
    assert measured_roofs.compute.per_second == pytest.approx(2 * 500 * 64 * 1500e6)
    with pytest.raises(MicrobenchError, match=r"`microbench run tensor\.mma_forms`"):
        roofs(75, math)


@pytest.mark.parametrize(("arch", "math"), [(75, "bf16"), (75, "tf32"), (80, "fp8")])
def test_a_format_that_the_chip_lacks_has_no_roof(roofs, arch, math):
    with pytest.raises(MicrobenchError, match=f"no {math} roof.*fp16"):
        roofs(arch, math)


def test_a_roof_uses_the_measured_clock_even_above_the_rated_one(roofs):
    boosted = finding("core.instructions", "ffma_results_per_cycle_per_sm", 128, clock_mhz=1950)
    assert roofs(86, "fp32", boosted).compute.per_second == pytest.approx(2 * 128 * 64 * 1950e6)
