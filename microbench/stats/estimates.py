"""The usual ways from a table of samples to a finding."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from microbench.core.finding import Finding
from microbench.stats.intervals import MIN_SAMPLES, Interval, median_interval, quantile_interval

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_NOT_POOLED = "several points of the sweep match, and they are not pooled; read them from the samples"


def allowed_values(wanted: Any) -> list[Any]:
    return list(wanted) if isinstance(wanted, list | tuple) else [wanted]


def select(samples: DataFrame, where: Mapping[str, Any]) -> DataFrame:
    """The rows whose axes have the given value, or one of the given values."""
    return samples.take(_places(samples, where)) if where else samples


def _places(samples: DataFrame, where: Mapping[str, Any]) -> NDArray[np.intp]:
    chosen = np.ones(len(samples), bool)
    for axis, wanted in where.items():
        chosen &= _matches(samples[axis], allowed_values(wanted))
    return np.flatnonzero(chosen)


def _matches(column: Series, values: list[Any]) -> NDArray[np.bool_]:
    if len(values) == 1 and type(values[0]) is int and column.dtype == np.int64:  # the commonest case, and quicker
        return np.asarray(column.to_numpy() == values[0])
    return np.asarray(column.isin(values))


def medians(samples: DataFrame, metric: str, by: str | list[str], **where: Any) -> Series:
    """The median for each value of `by`, in order; empty where there are no such samples."""
    from pandas import Series

    rows = select(samples, where)
    return Series(dtype=float) if rows.empty else rows.groupby(by)[metric].median()


def inferred(name: str, outcome: Interval | float | None, otherwise: str, **about: Any) -> Finding:
    """A finding from an inference. A plain number is exact, and None is inconclusive for the reason `otherwise`."""
    if outcome is None:
        return Finding(name, status="inconclusive", reason=otherwise, **about)
    value, low, high = outcome if isinstance(outcome, Interval) else (outcome,) * 3
    return Finding(name, float(value), float(low), float(high), **about)


def one_row_per_sample(samples: DataFrame) -> DataFrame:
    from pandas import Index

    repeated = Index(samples["point"].to_numpy(np.int64) << 32 | samples["sample"].to_numpy(np.int64)).duplicated()
    return samples.take(np.flatnonzero(~repeated)) if repeated.any() else samples


def typical(
    name: str, samples: DataFrame, metric: str, *, where: Mapping[str, Any] | None = None, **about: Any
) -> Finding:
    """The median of `metric` at the one point that `where` picks out. `about` holds title, method and headline."""
    where = where or {}
    places = _places(samples, where)  # far quicker than copying those rows of every column
    points, count = (len(np.unique(samples[column].to_numpy()[places])) for column in ("point", "sample"))
    if points > 1:
        reason = _NOT_POOLED
    elif count < MIN_SAMPLES:
        reason = f"{count} samples are too few for an interval"
    else:
        # The rows of one sample are not independent.
        values = (
            samples[metric].take(places) if count == len(places) else medians(samples.take(places), metric, "sample")
        )
        return Finding(name, *median_interval(values), where=where, metric=metric, **about)
    return Finding(name, status="inconclusive", reason=reason, where=where, **about)


def interval_of(finding: Finding | None) -> Interval | None:
    if finding is None or finding.value is None or finding.low is None or finding.high is None:
        return None
    return Interval(finding.value, finding.low, finding.high)


def ratio(name: str, top: Finding, bottom: Finding, **about: Any) -> Finding:
    """Of two findings of one probe. It rests on the points of both."""
    above, below = interval_of(top), interval_of(bottom)
    outcome = above.divided_by(below) if above and below and all((*above, *below)) else None
    reason = top.reason or bottom.reason or "a figure may be zero"
    return inferred(name, outcome, reason, where=_points_of(top, bottom), **about)


def difference(name: str, more: Finding, less: Finding, *, per: float = 1, **about: Any) -> Finding:
    """Of two findings of one probe, divided by `per`. It rests on the points of both, and may be negative."""
    first, second = interval_of(more), interval_of(less)
    outcome = first.minus(second).scaled(1 / per) if first and second else None
    return inferred(name, outcome, more.reason or less.reason, where=_points_of(more, less), **about)


def _points_of(first: Finding, second: Finding) -> dict[str, list[Any]]:
    shared = (axis for axis in first.where if axis in second.where)
    return {axis: [*allowed_values(first.where[axis]), *allowed_values(second.where[axis])] for axis in shared}


def tail(name: str, samples: DataFrame, metric: str, *, where: Mapping[str, Any], **about: Any) -> Finding:
    """The 99th percentile of a metric that has many values in each sample, at the one point that `where` picks out."""
    rows = select(samples, where)
    if rows["point"].nunique() > 1:
        return inferred(name, None, _NOT_POOLED, where=where, **about)
    outcome = quantile_interval(rows[metric], rows["sample"], 0.99) if len(rows) else None
    if outcome and outcome.high == rows[metric].max():
        open_ended = "the upper bound is the slowest value seen, and may be too low"
        about["method"] = "; ".join(filter(None, [about.get("method"), open_ended]))
    return inferred(name, outcome, f"{len(rows)} values are too few for a tail", where=where, **about)


def best(
    name: str, samples: DataFrame, metric: str, *, where: Mapping[str, Any] | None = None, **about: Any
) -> Finding:
    """The highest median of `metric` among tuning candidates.

    The winner is chosen on the even-numbered samples and quoted from the odd ones, since the
    best of many noisy medians overstates its own candidate.
    """
    return _winner(name, samples, metric, where or {}, lambda medians: medians.idxmax(), about)


def least(
    name: str, samples: DataFrame, metric: str, *, where: Mapping[str, Any] | None = None, **about: Any
) -> Finding:
    """The lowest median, chosen and quoted as in `best`."""
    return _winner(name, samples, metric, where or {}, lambda medians: medians.idxmin(), about)


def _winner(
    name: str,
    samples: DataFrame,
    metric: str,
    where: Mapping[str, Any],
    choose: Callable[[Series], Any],
    about: dict[str, Any],
) -> Finding:
    rows = select(samples, where)
    choosing = rows[rows["sample"] % 2 == 0]
    if choosing.empty:
        return typical(name, choosing, metric, where=where, **about)
    winner = int(choose(choosing.groupby("point")[metric].median()))
    return typical(name, rows[rows["sample"] % 2 == 1], metric, where={"point": winner}, among=where, **about)
