"""Finds limits that must be mistakes, because they would pass or fail a card whatever its speed."""

from collections.abc import Iterator, Sequence

from microbench.core.units import format_value, unit_of
from microbench.fleet.criteria import AcceptanceCriteria
from microbench.fleet.policy import Limit
from microbench.fleet.survey import MeasuredCards

_MAX_FACTOR = 100  # between a limit and the nearest card's value
_UNITLESS = ("share", "ratio", "count", "width", "power of two", "choice")


def wrong_unit(limit: Limit, names: Sequence[str], cards: MeasuredCards) -> Iterator[str]:
    """Yield a message for each bound that is far from every card's value of the findings `names`."""
    findings = (summary.findings.get(name) for name in names for _, summary in cards)
    values = [finding.value for finding in findings if finding and finding.value is not None]
    if not values or min(values) <= 0 or any(unit_of(name).quantity in _UNITLESS for name in names):
        return
    unit = unit_of(names[0]).symbol
    for key, bound in {"min": limit.min, "max": limit.max}.items():
        if bound and not min(values) / _MAX_FACTOR < bound < max(values) * _MAX_FACTOR:
            nearest = format_value(min(values) if bound < min(values) else max(values), unit)
            cause = (
                f"Its {key} of {bound:g} differs from every card's value ({nearest}) by a factor over {_MAX_FACTOR}."
            )
            yield f"{cause} Write it in {unit}."


def wrong_side(criteria: AcceptanceCriteria) -> Iterator[str]:
    """Yield a message if a speed is bounded only on its fast side."""
    given, needed = ("max", "min") if criteria.better == "higher" else ("min", "max")
    if criteria.is_speed and getattr(criteria.limit, given) is not None and not criteria.limits_the_worse_side:
        yield f"A {given} alone passes the slowest card, since {criteria.better} is better. Write {needed}, or both."
