"""Limits that cannot be what their author meant. Each would pass or fail a card whatever its speed."""

from collections.abc import Iterator, Sequence

from microbench.core.units import format_value, unit_of
from microbench.fleet.criteria import AcceptanceCriteria
from microbench.fleet.policy import Limit
from microbench.fleet.survey import MeasuredCards

_FARTHEST = 100  # times every card's value
_UNSCALED = ("share", "ratio", "count", "width", "power of two", "choice")  # no unit of theirs can be mistaken


def wrong_unit(limit: Limit, names: Sequence[str], cards: MeasuredCards) -> Iterator[str]:
    """Of one entry of the policy, which covers the figures `names`."""
    figures = (summary.figures.get(name) for name in names for _, summary in cards)
    values = [figure.value for figure in figures if figure and figure.value is not None]
    if not values or min(values) <= 0 or any(unit_of(name).quantity in _UNSCALED for name in names):
        return
    unit = unit_of(names[0]).symbol
    for key, end in {"min": limit.min, "max": limit.max}.items():
        if end and not min(values) / _FARTHEST < end < max(values) * _FARTHEST:
            nearest = format_value(min(values) if end < min(values) else max(values), unit)
            cause = f"Its {key} of {end:g} is over {_FARTHEST} times from every card's value ({nearest})."
            yield f"{cause} Write it in {unit}."


def wrong_side(criteria: AcceptanceCriteria) -> Iterator[str]:
    given, needed = ("max", "min") if criteria.better == "higher" else ("min", "max")
    if criteria.is_speed and getattr(criteria.limit, given) is not None and not criteria.limits_the_worse_side:
        yield f"A {given} alone passes the slowest card, since {criteria.better} is better. Write {needed}, or both."
