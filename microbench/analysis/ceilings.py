"""What the hardware allows. Each ceiling comes from this card's own attributes or its own architecture."""

from pandas import DataFrame

from microbench.core.device import Device
from microbench.core.finding import Ceiling

ALLOWANCE = 0.005

# Dense 16-bit FMA a cycle an SM with FP32 accumulation, from NVIDIA's ratings. On sm_75, 86, 89 and 120,
# GeForce cards run at half the professional cards' rate, so the product decides as well.
_TENSOR_RATES = {70: 512, 75: 512, 80: 1024, 86: 512, 89: 512, 90: 2048, 100: 4096, 120: 512}
_HALVED_ON_GEFORCE = (75, 86, 89, 120)
# The same for other formats, where a rating is known. These are the full rates, which some GeForce cards halve.
_FORMAT_RATES = {
    "tf32": {80: 512, 90: 1024},
    "e4m3": {89: 1024, 90: 4096, 100: 8192, 120: 1024},
    "e5m2": {89: 1024, 90: 4096, 100: 8192, 120: 1024},
    "int8": {75: 1024, 80: 2048, 89: 1024, 90: 4096, 120: 1024},
    "fp64": {80: 64, 90: 128, 100: 64},
    "fp16acc16": _TENSOR_RATES,
}
# Bytes a cycle an SM through the data array that L1 and shared memory share, from NVIDIA's ratings.
_L1_RATES = {70: 128, 75: 64, 80: 128, 86: 128, 89: 128, 90: 128, 100: 128, 120: 128}
_FP32_LANES = {70: 64, 75: 64, 80: 64, 86: 128, 89: 128, 90: 128, 100: 128, 120: 128}
_FP64_LANES = {70: 32, 75: 2, 80: 32, 86: 2, 89: 2, 90: 64, 100: 64, 120: 2}
# Four schedulers, each of which issues one instruction a cycle for 32 threads.
_ISSUE_RATES = dict.fromkeys((70, 75, 80, 86, 89, 90, 100, 120), 128)
_PCIE_GBPS_A_LANE = {3: 8 / 8 * 128 / 130, 4: 16 / 8 * 128 / 130, 5: 32 / 8 * 128 / 130, 6: 64 / 8}


def dram_pin_rate(samples: DataFrame, device: Device) -> Ceiling:
    """GB/s, reads and writes together."""
    if device.mig:
        return Ceiling(None, "a MIG slice has a share of the memory bus, which is not known")
    if not device.memory_clock_mhz or not device.memory_bus_bits:
        return Ceiling(None, "the driver reports no memory clock or bus width")
    rate = 2 * device.memory_clock_mhz * device.memory_bus_bits / 8 / 1000
    return Ceiling(rate, f"pin rate of {device.memory_bus_bits} bits, twice a cycle at {device.memory_clock_mhz:g} MHz")


def host_link_rate(samples: DataFrame, device: Device) -> Ceiling:
    """GB/s, both directions together."""
    if device.coherent_host_link:
        return Ceiling(None, "the host link is not PCIe, and its rate is not reported")
    if device.pcie_generation not in _PCIE_GBPS_A_LANE or not device.pcie_lanes:
        return Ceiling(None, "the PCIe link's rate is not known")
    rate = 2 * _PCIE_GBPS_A_LANE[device.pcie_generation] * device.pcie_lanes
    return Ceiling(rate, f"PCIe {device.pcie_generation} x{device.pcie_lanes}, both directions")


def host_link_one_way(samples: DataFrame, device: Device) -> Ceiling:
    """GB/s."""
    both = host_link_rate(samples, device)
    return Ceiling(both.value / 2, both.basis.replace("both directions", "one direction")) if both.value else both


def tensor_16bit_rate(samples: DataFrame, device: Device) -> Ceiling:
    """FMA a cycle an SM."""
    if device.arch not in _TENSOR_RATES:
        return Ceiling(None, f"the tensor rate of sm_{device.arch} is not known")
    halved = device.arch in _HALVED_ON_GEFORCE and "GeForce" in device.name
    rate = _TENSOR_RATES[device.arch] // (2 if halved else 1)
    return Ceiling(rate, f"{rate} dense 16-bit FMA a cycle an SM on sm_{device.arch}")


def tensor_16bit_tflops(samples: DataFrame, device: Device) -> Ceiling:
    """TFLOP/s at the clock that these samples really ran at."""
    return tensor_tflops("bf16", samples, device)


def tensor_rate(kind: str, device: Device, *, sparse: bool = False) -> Ceiling:
    """FMA a cycle an SM for a kind of operand, such as "tf32". A sparse rate counts the zeros."""
    if kind in ("fp16", "bf16"):
        dense = tensor_16bit_rate(DataFrame(), device)
    else:
        dense = _rated(_FORMAT_RATES.get(kind, {}), f"dense {kind.upper()} FMA", device)
    return Ceiling(2 * dense.value, f"twice {dense.basis}") if sparse and dense.value else dense


def tensor_tflops(kind: str, samples: DataFrame, device: Device) -> Ceiling:
    """Dense TFLOP/s for a kind of operand, at the clock that these samples really ran at."""
    return _whole_card(tensor_rate(kind, device), samples, device, 2 / 1e6)


def fp32_tflops(samples: DataFrame, device: Device) -> Ceiling:
    return _whole_card(_rated(_FP32_LANES, "FP32 FMA", device), samples, device, 2 / 1e6)


def fp32_rate(samples: DataFrame, device: Device) -> Ceiling:
    """Results a cycle an SM."""
    return _rated(_FP32_LANES, "FP32 results", device)


def fp64_rate(samples: DataFrame, device: Device) -> Ceiling:
    """Results a cycle an SM."""
    return _rated(_FP64_LANES, "FP64 results", device)


def issue_rate(device: Device, *, instructions: float = 1, results: int = 1) -> Ceiling:
    """Results a cycle an SM, where a thread needs so many instructions for so many results."""
    issued = _rated(_ISSUE_RATES, "thread instructions issued", device)
    if issued.value is None or (instructions, results) == (1, 1):
        return issued
    return Ceiling(issued.value * results / instructions, f"{issued.basis}, at {instructions / results:g} a result")


def l1_rate(samples: DataFrame, device: Device) -> Ceiling:
    """Bytes a cycle an SM, for shared memory too."""
    return _rated(_L1_RATES, "bytes of L1 or shared memory", device)


def l1_gbps(samples: DataFrame, device: Device) -> Ceiling:
    """GB/s through all SMs. Data from L2 takes this path too, and no lower limit is published for it."""
    return _whole_card(l1_rate(samples, device), samples, device, 1 / 1000)


def _rated(rates: dict[int, int], what: str, device: Device) -> Ceiling:
    if device.arch not in rates:
        return Ceiling(None, f"the {what} a cycle on sm_{device.arch} are not known")
    return Ceiling(rates[device.arch], f"{rates[device.arch]} {what} a cycle an SM on sm_{device.arch}")


def _whole_card(per_sm: Ceiling, samples: DataFrame, device: Device, scale: float) -> Ceiling:
    clocks = samples["clock_mhz"].dropna()
    if per_sm.value is None:
        return per_sm
    if clocks.empty:
        return Ceiling(None, "the clock was not measured")
    clock_mhz = float(clocks.median())
    rate = scale * per_sm.value * device.sm_count * clock_mhz
    return Ceiling(rate, f"{per_sm.basis}, {device.sm_count} SMs at the measured {clock_mhz:.0f} MHz")
