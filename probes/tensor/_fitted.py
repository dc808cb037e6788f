"""What the two probes that fit the GEMM model share."""

from collections.abc import Mapping
from typing import Any

from pandas import DataFrame

from microbench import Finding, Interval, inferred, mean_error
from microbench.families.tensor import gemm_model

MEASURED_RATES = {
    "tensor.mma_forms": ["tensor.*_fma_per_cycle_per_sm"],
    "tensor.wgmma_forms": ["tensor.*_fma_per_cycle_per_sm"],
    "bandwidth.dram": [gemm_model.DRAM_RATE],
}
_ENDS = ("", "_low", "_high")


def as_columns(costs: Mapping[str, Interval]) -> dict[str, float]:
    return {name + end: value for name, cost in costs.items() for end, value in zip(_ENDS, cost, strict=True)}


def doubt_of(samples: DataFrame) -> str:
    """Why the model could not be fitted."""
    doubts = samples["doubt"].dropna() if "doubt" in samples else ()
    return str(next(iter(doubts), "no shape was predicted"))


def cost_finding(samples: DataFrame, name: str, **about: Any) -> Finding:
    """From the columns that `as_columns` made."""
    cost = Interval(*(samples[name + end].iloc[0] for end in _ENDS)) if name in samples else None
    loose = cost and cost.high > 3 * cost.value
    method = f"fitted, not measured; {'these shapes hardly determine it' if loose else 'the interval is approximate'}"
    return inferred(name, cost, doubt_of(samples), method=method, **about)


def shape_error(shapes: DataFrame, predicted: str, measured: str) -> Interval | None:
    return mean_error(shapes[predicted], shapes[measured]) if predicted in shapes else None
