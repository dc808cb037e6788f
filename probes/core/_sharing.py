"""Whether two instructions share a pipe, from their rates alone and in turn."""

from collections.abc import Mapping

from microbench import Interval

CLEAR = 0.25  # how near a pair must come to one prediction, as a share of the way to the other
LEAST_GAP = 0.05  # predictions that are closer than this share cannot be told apart


def waiting(first: Interval, second: Interval, pair: Interval, issue_rate: float) -> Interval | None:
    """0 if a pair takes as long as its slower half or as issuing both, and 1 if it takes the sum of the two.

    Rates are of instructions alone, and of pairs. None where the two predictions are too close.
    """

    def share(one: float, other: float, both: float) -> float | None:
        apart, shared = max(1 / one, 1 / other, 2 / issue_rate), 1 / one + 1 / other
        return (1 / both - apart) / (shared - apart) if shared > apart * (1 + LEAST_GAP) else None

    middle = share(first.value, second.value, pair.value)
    low, high = share(first.low, second.low, pair.high), share(first.high, second.high, pair.low)
    if middle is None or low is None or high is None:
        return None
    return Interval(middle, min(low, middle, high), max(low, middle, high))


def shares(wait: Interval | None) -> bool | None:
    """None where a pair fits neither prediction, as when its halves also contend for registers."""
    if wait is not None:
        for verdict in (False, True):
            if verdict - CLEAR <= wait.low and wait.high <= verdict + CLEAR:
                return verdict
    return None


def pipes_of(verdicts: Mapping[str, bool | None]) -> list[str] | None:
    """The pipes that a form shares. That it shares none is said only if every one was ruled out."""
    shared = [pipe for pipe, verdict in verdicts.items() if verdict]
    return shared if shared or None not in verdicts.values() else None
