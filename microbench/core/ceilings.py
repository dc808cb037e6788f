"""What the hardware allows. Each ceiling comes from this card's attributes, or from its entry in core/cards.toml."""

from __future__ import annotations

from typing import TYPE_CHECKING

from microbench.core.cards import chip_of, product_of
from microbench.core.device import Device
from microbench.core.finding import Ceiling

if TYPE_CHECKING:
    from pandas import DataFrame

ALLOWANCE = 0.005

# Kinds of operand that run at one rate, under their key in cards.toml.
_TENSOR_KEYS = {"bf16": "fp16", "e4m3": "fp8", "e5m2": "fp8"}
_PCIE_GBPS_PER_LANE = {
    1: 2.5 / 8 * 8 / 10,
    2: 5 / 8 * 8 / 10,
    3: 8 / 8 * 128 / 130,
    4: 16 / 8 * 128 / 130,
    5: 32 / 8 * 128 / 130,
    6: 64 / 8,
}


def dram_pin_rate(samples: DataFrame, device: Device) -> Ceiling:
    """GB/s, reads and writes together."""
    if device.mig:
        return Ceiling(None, "a MIG slice has a share of the memory bus, which is not known")
    if (product := product_of(device.arch, device.name)) and product.dram_gbps:
        return Ceiling(product.dram_gbps, f"the rated memory bandwidth of the {product.name}")
    if device.shares_host_memory:
        return Ceiling(None, "the memory clock and bus width that an integrated GPU reports do not give its pin rate")
    if not device.memory_clock_mhz or not device.memory_bus_bits:
        return Ceiling(None, "the driver reports no memory clock or bus width")
    rate = 2 * device.memory_clock_mhz * device.memory_bus_bits / 8 / 1000
    return Ceiling(rate, f"pin rate of {device.memory_bus_bits} bits, twice a cycle at {device.memory_clock_mhz:g} MHz")


def host_link_rate(samples: DataFrame, device: Device) -> Ceiling:
    """GB/s, both directions together, over the link as it was trained."""
    if not device.has_pcie_link:
        return Ceiling(None, "the host link is not PCIe, and its rate is not reported")
    generation, lanes = device.pcie_link or (0, 0)
    if generation not in _PCIE_GBPS_PER_LANE:
        return Ceiling(None, "the PCIe link's rate is not known")
    return Ceiling(2 * _PCIE_GBPS_PER_LANE[generation] * lanes, f"{device.host_link}, both directions")


def host_link_one_way(samples: DataFrame, device: Device) -> Ceiling:
    """GB/s."""
    both = host_link_rate(samples, device)
    return Ceiling(both.value / 2, both.basis.replace("both directions", "one direction")) if both.value else both


def tensor_16bit_rate(samples: DataFrame, device: Device) -> Ceiling:
    """FMA a cycle an SM."""
    return tensor_rate("fp16", device)


def tensor_16bit_tflops(samples: DataFrame, device: Device) -> Ceiling:
    """TFLOP/s at the clock that these samples really ran at."""
    return tensor_tflops("bf16", samples, device)


def tensor_rate(kind: str, device: Device, *, sparse: bool = False) -> Ceiling:
    """FMA a cycle an SM for a kind of operand, such as "tf32". A sparse rate counts the zeros."""
    if (product := product_of(device.arch, device.name)) and not product.tensor_cores:
        return Ceiling(None, f"the {device.name} has no tensor cores")
    key = _TENSOR_KEYS.get(kind, kind)
    dense = _rated(f"tensor_{key}", f"dense {'16-bit' if key == 'fp16' else kind.upper()} FMA", device)
    return Ceiling(2 * dense.value, f"twice {dense.basis}") if sparse and dense.value else dense


def tensor_tflops(kind: str, samples: DataFrame, device: Device) -> Ceiling:
    """Dense TFLOP/s for a kind of operand, at the clock that these samples really ran at."""
    return _whole_card(tensor_rate(kind, device), samples, device, 2 / 1e6)


def fp32_tflops(samples: DataFrame, device: Device) -> Ceiling:
    return _whole_card(_rated("fp32", "FP32 FMA", device), samples, device, 2 / 1e6)


def fp32_rate(samples: DataFrame, device: Device) -> Ceiling:
    """Results a cycle an SM."""
    return _rated("fp32", "FP32 results", device)


def fp64_rate(samples: DataFrame, device: Device) -> Ceiling:
    """Results a cycle an SM."""
    return _rated("fp64", "FP64 results", device)


def issue_rate(device: Device, *, instructions: float = 1, results: int = 1) -> Ceiling:
    """Results a cycle an SM, where a thread needs so many instructions for so many results."""
    issued = _rated("issue", "thread instructions issued", device)
    if issued.value is None or (instructions, results) == (1, 1):
        return issued
    return Ceiling(issued.value * results / instructions, f"{issued.basis}, at {instructions / results:g} a result")


def l1_rate(samples: DataFrame, device: Device) -> Ceiling:
    """Bytes a cycle an SM, for shared memory too."""
    return _rated("l1", "bytes of L1 or shared memory", device)


def l1_gbps(samples: DataFrame, device: Device) -> Ceiling:
    """GB/s through all SMs. Data from L2 takes this path too, and no lower limit is published for it."""
    return _whole_card(l1_rate(samples, device), samples, device, 1 / 1000)


def _rated(key: str, what: str, device: Device) -> Ceiling:
    chip, product = chip_of(device.arch), product_of(device.arch, device.name)
    if product and key in product.rates:
        return Ceiling(product.rates[key], f"{product.rates[key]} {what} a cycle an SM on the {product.name}")
    if chip and key in chip.rates:
        return Ceiling(chip.rates[key], f"{chip.rates[key]} {what} a cycle an SM on sm_{device.arch}")
    return Ceiling(None, f"the {what} a cycle on the {device.name} (sm_{device.arch}) are not known")


def _whole_card(per_sm: Ceiling, samples: DataFrame, device: Device, scale: float) -> Ceiling:
    clocks = samples["clock_mhz"].dropna()
    if per_sm.value is None:
        return per_sm
    if clocks.empty:
        return Ceiling(None, "the clock was not measured")
    clock_mhz = float(clocks.median())
    rate = scale * per_sm.value * device.sm_count * clock_mhz
    return Ceiling(rate, f"{per_sm.basis}, {device.sm_count} SMs at the measured {clock_mhz:.0f} MHz")


def fastest_instruction(arch: int) -> str:
    """The instruction that reaches the tensor cores' full rate, which cuBLAS therefore uses."""
    return {9: "wgmma", 10: "tcgen05", 11: "tcgen05"}.get(arch // 10, "mma")
