"""How long a GEMM takes, from tiles and waves, and the power that it draws when it is repeated."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pandas import DataFrame

from microbench.core import ceilings
from microbench.core.ceilings import fastest_instruction
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.core.units import KiB
from microbench.stats.intervals import Interval

Numbers: TypeAlias = NDArray[np.float64]

# The bytes of an operand, and of an element of the product.
TYPES = {"fp16": (2, 2), "bf16": (2, 2), "tf32": (4, 4), "e4m3": (1, 2)}
DRAM_RATE = "bandwidth.dram_read_gbps"
# The fitted costs, each with a first guess of its order of magnitude.
SHARED_COSTS = {"feed_ns": 10.0, "store_ns": 30.0, "split_us": 2.0}
COSTS_BY_TYPE = {"start_us": 5.0, "efficiency_percent": 80.0}
POWER_COSTS = {"idle_watts": 150.0, "operation_pj": 0.5, "byte_pj": 50.0, "dram_byte_pj": 50.0}
GAP = "gap_us"

_SIDES = (16, 32, 64, 96, 128, 160, 192, 256)
_LARGEST_TILE = 128 * 256  # its FP32 sums take half of an SM's registers
_PLANS = np.array(
    [
        (rows, columns, parts)
        for rows, columns, parts in itertools.product(_SIDES, _SIDES, (1, 2, 4))
        if rows * columns <= _LARGEST_TILE and max(rows, columns) >= 64
    ],
    float,
)
_OVERLAP = 3  # SMs and DRAM work at once, but not perfectly: their times are joined by this norm
_OUTLIER = 0.05  # a relative error beyond this pulls on a fit less than by its square


class Plan(NamedTuple):
    """The cheapest tiling in the model. It need not be the one that cuBLAS picks."""

    tile_m: Numbers
    tile_n: Numbers
    k_parts: Numbers
    waves: Numbers
    sm_us: Numbers


@dataclass(frozen=True)
class GemmTime:
    """One launch of an (m, k) by (k, n) product, from a cold L2."""

    dtype: str
    sm_count: int
    l2_bytes: int
    fma_per_us: float  # of one SM
    dram_gbps: float  # as measured
    start_us: float = 0
    efficiency_percent: float = 100
    feed_ns: float = 0  # to bring a KiB of operands into an SM
    store_ns: float = 0  # to write a KiB of the product from it
    split_us: float = 0  # to add up the parts of a split K

    @classmethod
    def unfitted(cls, findings: Mapping[str, Finding], device: Device, dtype: str) -> "GemmTime":
        """With no fitted cost yet. No probe times `tcgen05`, so its rating stands in, at the highest clock."""
        if fastest_instruction(device.arch) != "tcgen05":
            return cls.from_rates(findings, device, dtype)
        rating = ceilings.tensor_rate(dtype, device).value
        clock_mhz = device.rated_clock_mhz
        if not rating or not clock_mhz:
            raise MicrobenchError(f"cuBLAS uses tcgen05 here, whose {dtype} rate is neither measured nor rated")
        return cls._at_rate(rating * clock_mhz, findings, device, dtype)

    @classmethod
    def from_rates(cls, findings: Mapping[str, Finding], device: Device, dtype: str) -> "GemmTime":
        """At the measured rate of the instruction that cuBLAS uses."""
        native = re.compile(rf"tensor\.{fastest_instruction(device.arch)}_{dtype}_m\d+n\d+k\d+_fma_per_cycle_per_sm")
        rates = [
            found.value * (found.clock_mhz or device.rated_clock_mhz or 0)
            for name, found in findings.items()
            if found.value and native.fullmatch(name)
        ]
        if not any(rates):
            raise MicrobenchError(f"no {dtype} rate is recorded to build on; measure the tensor family")
        return cls._at_rate(max(rates), findings, device, dtype)

    @classmethod
    def _at_rate(cls, fma_per_us: float, findings: Mapping[str, Finding], device: Device, dtype: str) -> "GemmTime":
        """Where DRAM's rate is not recorded, that of its pins stands in."""
        dram = findings.get(DRAM_RATE)
        dram_gbps = (dram and dram.value) or ceilings.dram_pin_rate(DataFrame(), device).value
        if not dram_gbps:
            raise MicrobenchError("no DRAM rate is recorded to build on; measure the bandwidth family")
        return cls(dtype, device.sm_count, device.l2_bytes, fma_per_us, dram_gbps)

    @classmethod
    def from_findings(cls, findings: Mapping[str, Finding], device: Device, dtype: str) -> "GemmTime":
        names = (finding_name(cost, dtype) for cost in (*SHARED_COSTS, *COSTS_BY_TYPE))
        costs = {name: Finding.required(findings, name).value for name in names}
        return cls.unfitted(findings, device, dtype).with_costs(costs)

    def with_costs(self, costs: Mapping[str, Any]) -> "GemmTime":
        """`costs` are named as their findings are."""
        return replace(
            self, **{cost: costs[finding_name(cost, self.dtype)] for cost in (*SHARED_COSTS, *COSTS_BY_TYPE)}
        )

    def plan(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> Plan:
        m, n, k = (side[..., None] for side in sides_of(m, n, k))
        (rows, columns, parts), (operand_bytes, product_bytes) = _PLANS.T, TYPES[self.dtype]
        waves = np.ceil(np.ceil(m / rows) * np.ceil(n / columns) * parts / self.sm_count)
        multiply_us = rows * columns / (self.fma_per_us * self.efficiency_percent / 100)
        feed_us = (rows + columns) * operand_bytes / KiB * self.feed_ns / 1000
        store_us = rows * columns * product_bytes / KiB * self.store_ns / 1000
        sm_us = waves * (np.maximum(multiply_us, feed_us) * k / parts + store_us) + (parts > 1) * self.split_us
        best = sm_us.argmin(-1)
        chosen = (np.take_along_axis(each, best[..., None], -1)[..., 0][()] for each in (waves, sm_us))
        return Plan(rows[best], columns[best], parts[best], *chosen)

    def moved_bytes(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> Numbers:
        """Each operand and the product, once."""
        (m, n, k), (operand_bytes, product_bytes) = sides_of(m, n, k), TYPES[self.dtype]
        return (m + n) * k * operand_bytes + m * n * product_bytes

    def busy_us(self, m: ArrayLike, n: ArrayLike, k: ArrayLike, dram_bytes: Numbers) -> Numbers:
        dram_us = dram_bytes / self.dram_gbps / 1000
        joined: Numbers = (self.plan(m, n, k).sm_us ** _OVERLAP + dram_us**_OVERLAP) ** (1 / _OVERLAP)
        return joined

    def time_us(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> Numbers:
        """Numbers or arrays."""
        return self.start_us + self.busy_us(m, n, k, self.moved_bytes(m, n, k))


@dataclass(frozen=True)
class GemmPower:
    """The whole board's power while one GEMM follows another."""

    time: GemmTime
    limit_watts: float
    gap_us: float = 0  # between launches
    idle_watts: float = 0  # with the clocks up
    operation_pj: float = 0
    byte_pj: float = 0
    dram_byte_pj: float = 0  # on top of that, where the matrices do not fit in L2

    @classmethod
    def from_findings(cls, findings: Mapping[str, Finding], device: Device) -> "GemmPower":
        costs: Any = {cost: Finding.required(findings, finding_name(cost)).value for cost in (GAP, *POWER_COSTS)}
        return replace(cls.unfitted(findings, device), **costs)

    @classmethod
    def unfitted(cls, findings: Mapping[str, Finding], device: Device) -> "GemmPower":
        return cls(GemmTime.from_findings(findings, device, "bf16"), device.power_limit_w or np.inf)

    def work(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> Numbers:
        """Rows of operations, bytes, bytes through DRAM, and microseconds without the gap."""
        moved = self.time.moved_bytes(m, n, k)
        through_dram = moved * (moved > self.time.l2_bytes)
        operations = 2 * np.prod(sides_of(m, n, k), axis=0)
        return np.array([operations, moved, through_dram, self.time.busy_us(m, n, k, through_dram)])

    def watts_of(self, work: Numbers) -> Numbers:
        picojoules = self.operation_pj * work[0] + self.byte_pj * work[1] + self.dram_byte_pj * work[2]
        watts: Numbers = np.minimum(self.idle_watts + picojoules / (self.gap_us + work[3]) / 1e6, self.limit_watts)
        return watts

    def watts(self, m: ArrayLike, n: ArrayLike, k: ArrayLike) -> Numbers:
        return self.watts_of(self.work(m, n, k))


def finding_name(cost: str, dtype: str = "") -> str:
    return f"tensor.fitted_{f'{dtype}_' if cost in COSTS_BY_TYPE else ''}{cost}"


def error_name(dtype: str = "") -> str:
    """Of the time's error on held-out shapes, for one type or for all."""
    return f"tensor.gemm_model_{dtype}{'_' * bool(dtype)}mape_percent"


def fit(
    guesses: Sequence[float], predict: Callable[[Numbers], Numbers], measured: Numbers, limits: ArrayLike = np.inf
) -> list[Interval]:
    """The costs, from 0 to their `limits`, with the least relative error.

    Their intervals come from the fit's linearisation.
    """
    from scipy.optimize import least_squares  # slow to import

    if len(measured) < 2 * len(guesses):
        raise MicrobenchError(f"{len(measured)} shapes are too few to fit {len(guesses)} costs")
    scales = np.array(guesses)

    def errors(shares: Numbers) -> Numbers:
        return np.log(predict(shares * scales) / measured)

    def best_under(bounds: Numbers) -> Any:
        # The choice of tiles makes local minima, so the guesses are approached from both sides.
        # Slopes are taken over a wide step, or one host's rounding would lead it to another minimum than the next's.
        options = {"bounds": (0, bounds), "loss": "soft_l1", "f_scale": _OUTLIER, "ftol": 1e-4, "diff_step": 1e-2}
        tries = (least_squares(errors, np.minimum(share, 0.99 * bounds), **options) for share in (0.8, 1.6))
        return min(tries, key=lambda each: each.cost)

    # A bound bends the solver's path even where it is not reached, so it is set only once a cost has passed it.
    found = best_under(highest := np.full(len(scales), np.inf))
    if (found.x * scales > np.asarray(limits)).any():
        found = best_under(highest := np.asarray(limits, float) / scales)
    residuals = errors(found.x)
    slopes = np.array([(errors(found.x + step) - residuals) / 1e-3 for step in 1e-3 * np.eye(len(scales))])
    # The small ridge turns a cost that no shape depends on into a very wide interval.
    variances = np.diag(np.linalg.inv(slopes @ slopes.T + 1e-6 * np.eye(len(scales))))
    margins = 1.96 * np.sqrt(variances * (residuals**2).sum() / (len(measured) - len(scales)))
    return [
        Interval(share, max(0, share - margin), min(most, share + margin)).scaled(scale)
        for share, margin, most, scale in zip(found.x, margins, highest, scales, strict=True)
    ]


def sides_of(m: ArrayLike, n: ArrayLike, k: ArrayLike) -> list[Numbers]:
    try:
        sides = list(np.broadcast_arrays(*(np.asarray(side, float) for side in (m, n, k))))
    except (ValueError, TypeError):
        sides = []
    if not sides or not all((np.isfinite(side) & (side >= 1) & (side == np.floor(side))).all() for side in sides):
        raise MicrobenchError("m, n and k must be whole numbers from 1 up, or arrays of them that broadcast.")
    return sides
