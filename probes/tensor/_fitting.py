"""Fits the costs of the GEMM model, and turns them into findings. The time probe and the power probe share this."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pandas import DataFrame

from microbench import Finding, Interval, MicrobenchError, inferred, mean_error
from microbench.families.tensor.gemm_model import DRAM_RATE, Numbers

MEASURED_RATES = {
    "tensor.mma_forms": ["tensor.*_fma_per_cycle_per_sm"],
    "tensor.wgmma_forms": ["tensor.*_fma_per_cycle_per_sm"],
    "bandwidth.dram": [DRAM_RATE],
}
_INTERVAL_SUFFIXES = ("", "_low", "_high")
_OUTLIER = 0.05  # beyond this relative error, the loss grows linearly instead of quadratically
_STARTS = (0.2, 0.4, 0.8, 1.6)  # multiples of the guesses; several, because the choice of tiles creates local minima
_RIDGE = 1e-3  # the error that doubling a cost counts as, which is far below any shape's own


def fit(
    guesses: Mapping[str, float],
    predict: Callable[[dict[str, Any]], Numbers],
    measured: Numbers,
    limits: ArrayLike = np.inf,
) -> dict[str, Interval]:
    """Return the costs, between 0 and their `limits`, that minimise the relative error of `predict(costs)`.

    Their 95 % intervals come from linearising the model at the optimum.
    """
    from scipy.optimize import least_squares  # imported late, because it is slow to import

    count = len(guesses)
    if len(measured) < 2 * count:
        raise MicrobenchError(f"{len(measured)} shapes are too few to fit {count} costs")
    scales = np.array(list(guesses.values()))  # the solver sees each cost as a multiple of its guess

    def errors(multiples: Numbers) -> Numbers:
        # A cost that no shape depends on would make the Jacobian singular, and the host's rounding would then steer the
        # solver. The ridge term keeps such a cost near its guess, with a very wide interval.
        predicted = predict(dict(zip(guesses, multiples * scales, strict=True)))
        return np.append(np.log(predicted / measured), _RIDGE * (multiples - 1))

    def solve(upper_bounds: Numbers) -> Any:
        # The finite-difference step is wide, because otherwise each host's rounding could lead to a different minimum.
        options = {"bounds": (0, upper_bounds), "loss": "soft_l1", "f_scale": _OUTLIER, "ftol": 1e-4, "diff_step": 1e-2}
        fits = (least_squares(errors, np.minimum(start, 0.99 * upper_bounds), **options) for start in _STARTS)
        return min(fits, key=lambda solution: solution.cost).x

    # A bound changes the solver's path even when it is not reached, so it is applied only if a cost exceeds it.
    upper_bounds = np.full(count, np.inf)
    optimum = solve(upper_bounds)
    if (optimum * scales > np.asarray(limits)).any():
        upper_bounds = np.asarray(limits, float) / scales
        optimum = solve(upper_bounds)
    residuals = errors(optimum)
    slopes = np.array([(errors(optimum + step) - residuals) / 1e-3 for step in 1e-3 * np.eye(count)])
    variances = np.diag(np.linalg.inv(slopes @ slopes.T))
    margins = 1.96 * np.sqrt(variances * (residuals**2).sum() / (len(measured) - count))
    return {
        name: Interval(value, max(0, value - margin), min(bound, value + margin)).scaled(scale)
        for name, value, margin, bound, scale in zip(guesses, optimum, margins, upper_bounds, scales, strict=True)
    }


def as_columns(costs: Mapping[str, Interval]) -> dict[str, float]:
    columns: dict[str, float] = {}
    for name, cost in costs.items():
        columns.update(zip((name + suffix for suffix in _INTERVAL_SUFFIXES), cost, strict=True))
    return columns


def failure_reason(samples: DataFrame) -> str:
    """Return why the model could not be fitted, which `derive` puts in the column "no_model_reason"."""
    reasons = samples["no_model_reason"].dropna() if "no_model_reason" in samples else ()
    return str(next(iter(reasons), "no shape was predicted"))


def cost_finding(samples: DataFrame, name: str, **details: Any) -> Finding:
    """Return the finding for a fitted cost, from the columns that `as_columns` added."""
    cost = Interval(*(samples[name + suffix].iloc[0] for suffix in _INTERVAL_SUFFIXES)) if name in samples else None
    caveat = (
        "these shapes hardly determine it" if cost and cost.high > 3 * cost.value else "the interval is approximate"
    )
    return inferred(name, cost, failure_reason(samples), method=f"fitted, not measured; {caveat}", **details)


def shape_error(shapes: DataFrame, predicted: str, measured: str) -> Interval | None:
    return mean_error(shapes[predicted], shapes[measured]) if {predicted, measured} <= set(shapes) else None
