"""A card whose energy is planted: each load's power follows from known prices."""

import numpy as np

from microbench.families.energy.classes import CLASSES, TENSOR_CLASSES
from probes.energy import instructions
from tests import planted
from tests.doubles import device

DEVICE = device(arch=90, power_limit_w=700.0)
IDLE_WATTS, STALLED_WATTS, CLOCK_MHZ, TENSOR_CLOCK_MHZ, ELASTICITY = 120, 15, 1980, 1800, 2
ZEROS_SHARE, CELSIUS = 0.4, 40
# Picojoules on random data.
PRICES = {"ffma": 480, "fadd": 300, "hfma2": 700, "dfma": 1300, "imad": 500, "lop3": 490, "mufu": 495, "shfl": 710}
PRICES |= {"shared_request": 190, "shared_read_byte": 3, "shared_write_byte": 5, "bank_conflict": 8}
PRICES |= {"l1_request": 530, "l1_byte": 4, "l1_excess_sector": 14, "l2_read_sector": 860, "l2_read_line": 690}
PRICES |= {"l2_atomic_sector": 1800, "dram_read_byte": 83, "dram_write_byte": 56}
PRICES |= dict(zip(TENSOR_CLASSES, (1.0, 1.1, 1.9, 0.4, 0.75, 0.38), strict=True))
_STORED_LINE_PJ = 6200


def load_prices(share):
    """Return the picojoules of one warp instruction of each load, put together from what the load does."""
    price = {name: share * value for name, value in PRICES.items()}
    loop = 5 / 8 * ZEROS_SHARE * PRICES["lop3"]
    word, wide = (price["l1_request"] + size * price["l1_byte"] for size in (128, 512))
    loads = {name: price[name] * CLASSES[name].units_per_instruction for name in CLASSES if name in price}
    loads |= {name: loads[name] + 1536 * price["shared_read_byte"] for name in ("wgmma_bf16", "wgmma_fp8")}
    loads["shared_word_load"] = price["shared_request"] + 128 * price["shared_read_byte"]
    loads["shared_load"] = price["shared_request"] + 512 * price["shared_read_byte"]
    loads["shared_word_store"] = price["shared_request"] + 128 * price["shared_write_byte"]
    loads["shared_conflict"] = loads["shared_word_load"] + 31 * price["bank_conflict"]
    loads["l1_word_load"] = word + 5 / 8 * price["lop3"] + loop
    loads["l1_load"] = wide + 17 / 8 * price["lop3"] + loop
    loads["l1_strided_load"] = loads["l1_word_load"] + 28 * price["l1_excess_sector"]
    loads["l2_load"] = loads["l1_load"] + 16 * price["l2_read_sector"] + 4 * price["l2_read_line"]
    loads["l2_strided_load"] = loads["l1_strided_load"] + 32 * (price["l2_read_sector"] + price["l2_read_line"])
    loads["l2_store"] = wide + 4 * share * _STORED_LINE_PJ
    loads["l2_atomic"] = word + 4 * price["l2_atomic_sector"] + price["l2_read_line"]
    loads["dram_load"] = loads["l2_load"] + 512 * price["dram_read_byte"]
    loads["dram_store"] = loads["l2_store"] + 512 * price["dram_write_byte"]
    return loads


def instruction_samples(*, noise=0.0, limited_mhz=1600, dynamic_watts=300, seed=0):
    rng = np.random.default_rng(seed)
    by_fill = {"random": load_prices(1), "zeros": load_prices(ZEROS_SHARE)}
    points, clocks = [], []
    for point in instructions.PROBE.points(DEVICE):
        is_sustained, is_tensor = point.duration == "sustained", point.load in TENSOR_CLASSES
        clock_mhz = limited_mhz if is_sustained else TENSOR_CLOCK_MHZ if is_tensor else CLOCK_MHZ
        sm_share = 0.5 if is_tensor and not is_sustained else 1
        watts, rate = IDLE_WATTS + STALLED_WATTS * sm_share * (point.load != "idle"), 1e9
        if point.load in CLASSES:
            rate = 300e12 / by_fill["random"][point.load]
            voltage_factor = (limited_mhz / TENSOR_CLOCK_MHZ) ** ELASTICITY if is_sustained else 1
            watts += dynamic_watts / 300 * rate * by_fill[point.fill][point.load] * voltage_factor / 1e12
        steps = [
            {"step_joules": watts / 10 * rng.normal(1, noise), "step_ms": 100 + (25 if step == 0 else 0)}
            | {"sm_share": sm_share, "warp_instructions_per_s": rate}
            for step in range(15 if is_sustained else 3)
        ]
        points.append((point, steps))
        clocks += [clock_mhz] * len(steps)
    return planted.table(points).assign(clock_mhz=clocks, temperature_c=CELSIUS)
