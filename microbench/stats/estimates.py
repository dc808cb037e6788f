"""Turns a table of samples into findings: medians, tails, ratios, differences and the winners of tuning sweeps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from microbench.core.finding import Finding
from microbench.stats.intervals import MIN_SAMPLES, Interval, median_interval, quantile_interval

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_NOT_POOLED = "several points of the sweep match, and they are not pooled; read them from the samples"


def allowed_values(wanted: Any) -> list[Any]:
    """Return one entry of a `where` mapping as a list of values."""
    return list(wanted) if isinstance(wanted, list | tuple) else [wanted]


def select(samples: DataFrame, where: Mapping[str, Any]) -> DataFrame:
    """Return the rows of the samples that match some axis values.

    Args:
        samples: The table of samples.
        where: For each column, the value or the list of values to keep.

    Example:
        >>> len(select(pd.DataFrame({"threads": [32, 64, 128]}), {"threads": [32, 64]}))
        2
    """
    return samples.take(_matching_positions(samples, where)) if where else samples


def _matching_positions(samples: DataFrame, where: Mapping[str, Any]) -> NDArray[np.intp]:
    chosen = np.ones(len(samples), bool)
    for axis, wanted in where.items():
        chosen &= _matches(samples[axis], allowed_values(wanted))
    return np.flatnonzero(chosen)


def _matches(column: Series, values: list[Any]) -> NDArray[np.bool_]:
    if len(values) == 1 and type(values[0]) is int and column.dtype == np.int64:  # the usual case, and faster
        return np.asarray(column.to_numpy() == values[0])
    return np.asarray(column.isin(values))


def medians(samples: DataFrame, metric: str, by: str | list[str], **where: Any) -> Series:
    """Return the median of a metric for each value of an axis, as a curve. It is empty if no samples match.

    Args:
        samples: The table of samples.
        metric: The column to take medians of.
        by: The column or columns to group by. They become the sorted index.
        **where: For other columns, the value or the list of values to keep.

    Example:
        >>> samples = pd.DataFrame({"threads": [32, 32, 64], "time_us": [1.0, 3.0, 5.0]})
        >>> medians(samples, "time_us", "threads").to_dict()
        {32: 2.0, 64: 5.0}
    """
    from pandas import Series

    rows = select(samples, where)
    return Series(dtype=float) if rows.empty else rows.groupby(by)[metric].median()


def inferred(name: str, outcome: Interval | float | None, otherwise: str, **about: Any) -> Finding:
    """Return a finding from the outcome of an inference, such as `edge` or `switch`.

    Args:
        name: The finding's name, of the form `family.what_unit`.
        outcome: An interval, a number that is exact, or `None` for an inconclusive finding.
        otherwise: The reason to give if the outcome is `None`.
        **about: Other fields of the `Finding`, such as `title`, `method` and `where`.

    Example:
        >>> inferred("latency.line_bytes", None, "the curve has no step").status
        'inconclusive'
    """
    if outcome is None:
        return Finding(name, status="inconclusive", reason=otherwise, **about)
    value, low, high = outcome if isinstance(outcome, Interval) else (outcome, outcome, outcome)
    return Finding(name, float(value), float(low), float(high), **about)


def one_row_per_sample(samples: DataFrame) -> DataFrame:
    """Return the first row of each sample. A sample whose metrics are arrays has several rows."""
    from pandas import Index

    keys = samples["point"].to_numpy(np.int64) << 32 | samples["sample"].to_numpy(np.int64)
    repeated = Index(keys).duplicated()
    return samples.take(np.flatnonzero(~repeated)) if repeated.any() else samples


def typical(
    name: str, samples: DataFrame, metric: str, *, where: Mapping[str, Any] | None = None, **about: Any
) -> Finding:
    """Return the median of a metric at one point, as a finding with a 95 % interval.

    The finding is inconclusive if several points match, or if there are fewer than six samples.

    Args:
        name: The finding's name, of the form `family.what_unit`.
        samples: The table of samples.
        metric: The column to take the median of.
        where: The axis values that select the point.
        **about: Other fields of the `Finding`, such as `title`, `method` and `headline`.

    Example:
        typical("core.fadd_cycles", samples, "latency_cycles", where={"length": 1024}, title="FADD latency")
    """
    where = where or {}
    positions = _matching_positions(samples, where)  # far faster than copying these rows of every column
    if len(np.unique(samples["point"].to_numpy()[positions])) > 1:
        return inferred(name, None, _NOT_POOLED, where=where, **about)
    count = len(np.unique(samples["sample"].to_numpy()[positions]))
    if count < MIN_SAMPLES:
        return inferred(name, None, f"{count} samples are too few for an interval", where=where, **about)
    if count == len(positions):
        values = samples[metric].take(positions)
    else:  # the rows of one sample are not independent, so each sample counts once
        values = medians(samples.take(positions), metric, "sample")
    return Finding(name, *median_interval(values), where=where, metric=metric, **about)


def interval_of(finding: Finding | None) -> Interval | None:
    if finding is None or finding.value is None or finding.low is None or finding.high is None:
        return None
    return Interval(finding.value, finding.low, finding.high)


def ratio(name: str, top: Finding, bottom: Finding, **about: Any) -> Finding:
    """Return the ratio of two findings of one probe, with the widest bounds that their intervals allow.

    It is based on the points of both, and is inconclusive if either has no value or a bound of zero.

    Args:
        name: The finding's name, which usually ends in `_ratio`.
        top: The numerator.
        bottom: The denominator.
        **about: Other fields of the `Finding`, such as `title` and `method`.

    Example:
        >>> ratio("demo.speedup_ratio", Finding("demo.old_us", 6, 6, 6), Finding("demo.new_us", 2, 2, 2)).value
        3.0
    """
    numerator, denominator = interval_of(top), interval_of(bottom)
    outcome = None
    if numerator and denominator and 0 not in (*numerator, *denominator):
        outcome = numerator.divided_by(denominator)
    reason = top.reason or bottom.reason or "one of the two values may be zero"
    return inferred(name, outcome, reason, where=_points_of_both(top, bottom), **about)


def difference(name: str, more: Finding, less: Finding, *, per: float = 1, **about: Any) -> Finding:
    """Return the difference of two findings of one probe, with the widest bounds that their intervals allow.

    It is based on the points of both, may be negative, and is inconclusive if either has no value.

    Args:
        name: The finding's name, of the form `family.what_unit`.
        more: The finding to subtract from.
        less: The finding to subtract.
        per: A number to divide the difference by, such as a count of operations.
        **about: Other fields of the `Finding`, such as `title` and `method`.

    Example:
        >>> difference("demo.step_us", Finding("demo.ten_us", 12, 12, 12), Finding("demo.six_us", 6, 6, 6), per=4).value
        1.5
    """
    first, second = interval_of(more), interval_of(less)
    outcome = first.minus(second).scaled(1 / per) if first and second else None
    return inferred(name, outcome, more.reason or less.reason, where=_points_of_both(more, less), **about)


def _points_of_both(first: Finding, second: Finding) -> dict[str, list[Any]]:
    shared = (axis for axis in first.where if axis in second.where)
    return {axis: [*allowed_values(first.where[axis]), *allowed_values(second.where[axis])] for axis in shared}


def tail(name: str, samples: DataFrame, metric: str, *, where: Mapping[str, Any], **about: Any) -> Finding:
    """Return the 99th percentile of a metric at one point, as a finding with a 95 % interval.

    The finding is inconclusive if several points match, or if there are fewer than six samples or 600 values.

    Args:
        name: The finding's name, of the form `family.what_unit`.
        samples: The table of samples.
        metric: A column that has many values in each sample.
        where: The axis values that select the point.
        **about: Other fields of the `Finding`, such as `title` and `method`.

    Example:
        tail("launch.call_p99_us", samples, "call_us", where={"layer": "driver"})
    """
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
    """Return the highest median of a metric among the points of a tuning sweep, as a finding.

    The winner is chosen on the even-numbered samples and quoted from the odd ones, since the
    best of many noisy medians overstates its own candidate.

    Args:
        name: The finding's name, of the form `family.what_unit`.
        samples: The table of samples. The winner needs at least 12, or the finding is inconclusive.
        metric: The column to maximise.
        where: The axis values that select the candidates. By default all points are candidates.
        **about: Other fields of the `Finding`, such as `title`, `method` and `headline`.

    Example:
        best("bandwidth.dram_read_gbps", samples, "bandwidth_gbps", where={"operation": "read"})
    """
    return _quote_winner(name, samples, metric, where or {}, about, highest=True)


def least(
    name: str, samples: DataFrame, metric: str, *, where: Mapping[str, Any] | None = None, **about: Any
) -> Finding:
    """Return the lowest median of a metric among the points of a tuning sweep, chosen and quoted as in `best`.

    Args:
        name: The finding's name, of the form `family.what_unit`.
        samples: The table of samples. The winner needs at least 12, or the finding is inconclusive.
        metric: The column to minimise.
        where: The axis values that select the candidates. By default all points are candidates.
        **about: Other fields of the `Finding`, such as `title`, `method` and `headline`.

    Example:
        least("demo.reduction_us", samples, "time_us", where={"size_bytes": MiB})
    """
    return _quote_winner(name, samples, metric, where or {}, about, highest=False)


def _quote_winner(
    name: str, samples: DataFrame, metric: str, where: Mapping[str, Any], about: dict[str, Any], *, highest: bool
) -> Finding:
    rows = select(samples, where)
    choosing = rows[rows["sample"] % 2 == 0]
    if choosing.empty:
        return typical(name, choosing, metric, where=where, **about)
    by_point = choosing.groupby("point")[metric].median()
    winner = int(by_point.idxmax() if highest else by_point.idxmin())
    return typical(name, rows[rows["sample"] % 2 == 1], metric, where={"point": winner}, among=where, **about)
