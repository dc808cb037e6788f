"""The rules that decide when warm-up is over, and when a point has enough samples."""

import itertools
import math
import time
from collections.abc import Callable, Sequence

import scipy.special  # noqa: F401 (importing it between two samples would interrupt sustained work)

from microbench.core.probe import Sampling
from microbench.stats.intervals import median_interval

_WINDOW = 3
_CLOCK_SPREAD = 0.01
_SPIN_S, _SPIN_WINDOW, _SPIN_SPREAD, _SPIN_LIMIT_S = 0.01, 5, 0.002, 2.0
_QUICK_CHECK_S = 0.002  # long enough to see that the clock is still at its top after the previous probe


def _steady(values: Sequence[float], spread: float) -> bool:
    return max(values) - min(values) <= spread * max(map(abs, values))


def settled(values: Sequence[float], clocks: Sequence[float | None], tolerance: float) -> bool:
    """Return whether the clock is steady and the metric has stopped drifting in one direction."""
    if len(values) < _WINDOW:
        return False
    recent = values[-_WINDOW:]
    steps = [after - before for before, after in itertools.pairwise(recent)]
    drifting = (min(steps) > 0 or max(steps) < 0) and not _steady(recent, 2 * tolerance)
    known_clocks = [clock for clock in clocks[-_WINDOW:] if clock]
    return not drifting and (not known_clocks or _steady(known_clocks, _CLOCK_SPREAD))


def stop_reason(values: Sequence[float], spent_s: float, sampling: Sampling) -> str | None:
    """Return why sampling should stop, as it is stored with the point, or None to go on."""
    if len(values) < sampling.min_samples:
        return None
    if median_interval(values).relative_half_width <= sampling.tolerance:
        return "narrow interval"
    if len(values) >= sampling.max_samples:
        return "sample limit"
    return "time limit" if spent_s >= sampling.time_limit_s else None


def wake(spin: Callable[[float], float | None], limit_s: float = _SPIN_LIMIT_S, top_mhz: float | None = None) -> bool:
    """Keep the card busy until its clock stops rising from idle. Return whether it did so within `limit_s`."""
    clocks: list[float] = []
    deadline = time.monotonic() + limit_s
    awake_mhz = (1 - _SPIN_SPREAD) * (top_mhz or math.inf)
    if top_mhz and (spin(_QUICK_CHECK_S) or 0.0) >= awake_mhz:
        return True
    while time.monotonic() < deadline:
        clocks.append(spin(_SPIN_S) or 0.0)
        if clocks[-1] >= awake_mhz:  # the clock cannot rise further
            return True
        if len(clocks) >= _SPIN_WINDOW and _steady(clocks[-_SPIN_WINDOW:], _SPIN_SPREAD):
            return True
    return False
