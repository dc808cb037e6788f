"""Find the smallest setting, such as a stall count, at which a sequence gives correct results."""

from collections.abc import Mapping
from typing import Any

from pandas import DataFrame, Series

from microbench import MIN_SAMPLES, select

NO_THRESHOLD = "the samples do not all show wrong results below one setting and correct results from there on"


def correct_by_setting(samples: DataFrame, setting: str, where: Mapping[str, Any]) -> Series | None:
    """Return whether each value of the column `setting` gave correct results, or None if samples are few or differ."""
    rows = select(samples, where)
    if rows.empty:
        return None
    correct = (rows["right_percent"] == 100).groupby(rows[setting])
    consistent = correct.all().equals(correct.any())
    return correct.all() if consistent and correct.size().min() >= MIN_SAMPLES else None


def min_correct(samples: DataFrame, setting: str, where: Mapping[str, Any]) -> int | None:
    """Return the value from which results are correct. Every smaller one, from 1, must have been tried and wrong."""
    correct = correct_by_setting(samples, setting, where)
    if correct is None or not correct.any() or not correct.is_monotonic_increasing:
        return None
    threshold = int(correct.idxmax())
    return threshold if set(range(1, threshold)) <= set(correct.index) else None
