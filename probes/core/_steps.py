"""Inference shared by the experiments whose answers are whole numbers."""

from collections.abc import Mapping
from typing import Any

from pandas import DataFrame, Series

from microbench import MIN_SAMPLES, select

NO_THRESHOLD = "the results are not wrong up to one setting and right from there on, in every sample"


def always_right(samples: DataFrame, by: str, where: Mapping[str, Any]) -> Series | None:
    """Whether each value of `by` gave the right result. None if the samples are few, or disagree."""
    rows = select(samples, where)
    if rows.empty:
        return None
    right = (rows["right_percent"] == 100).groupby(rows[by])
    return right.all() if right.size().min() >= MIN_SAMPLES and right.all().equals(right.any()) else None


def least_correct(samples: DataFrame, by: str, where: Mapping[str, Any]) -> int | None:
    """The value from which on results are right. Every whole value under it, from 1, must have been wrong."""
    right = always_right(samples, by, where)
    if right is None or not right.any() or not right.is_monotonic_increasing:
        return None
    least = int(right.idxmax())
    return least if set(range(1, least)) <= set(right.index) else None
