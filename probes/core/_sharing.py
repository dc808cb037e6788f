"""Decide whether two instructions share a pipe, from their throughput alone and interleaved."""

from collections.abc import Mapping

from microbench import Interval

MARGIN = 0.25  # how close to 0 or 1 the serialization must be for a verdict
MIN_GAP = 0.05  # two predictions with a smaller relative difference cannot be told apart


def serialization(first: Interval, second: Interval, pair: Interval, issue_rate: float) -> Interval | None:
    """Return where a pair's time lies between the predictions for separate pipes (0) and for a shared pipe (1).

    On separate pipes, a pair takes as long as its slower instruction, or as issuing both. On a shared pipe, it takes
    the sum of the two. The arguments are rates. The result is None if the two predictions are too close.
    """

    def fraction(first_rate: float, second_rate: float, pair_rate: float) -> float | None:
        separate = max(1 / first_rate, 1 / second_rate, 2 / issue_rate)
        shared = 1 / first_rate + 1 / second_rate
        return (1 / pair_rate - separate) / (shared - separate) if shared > separate * (1 + MIN_GAP) else None

    value = fraction(first.value, second.value, pair.value)
    low = fraction(first.low, second.low, pair.high)
    high = fraction(first.high, second.high, pair.low)
    if value is None or low is None or high is None:
        return None
    return Interval(value, min(low, value, high), max(low, value, high))


def shares_pipe(serialized: Interval | None) -> bool | None:
    """Return the verdict, or None if the pair fits neither prediction, as when it also contends for registers."""
    if serialized is not None:
        for prediction in (0, 1):
            if prediction - MARGIN <= serialized.low and serialized.high <= prediction + MARGIN:
                return prediction == 1
    return None


def shared_pipes(verdicts: Mapping[str, bool | None]) -> list[str] | None:
    """Return the pipes that a form shares, or None if it shares none but some verdicts are undecided."""
    shared = [pipe for pipe, verdict in verdicts.items() if verdict]
    return shared if shared or None not in verdicts.values() else None
