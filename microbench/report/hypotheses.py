"""Another source's claims, each held against a finding."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from microbench.core.finding import Finding
from microbench.core.units import format_value, unit_of

Expected: TypeAlias = float | tuple[float, float] | str  # a value, a range, or the meaning of a choice
Claim: TypeAlias = tuple[str, Expected] | str  # a finding's name and what is expected; or why it is not tested
Verdict: TypeAlias = Literal["confirmed", "different", "inconclusive"]


class Judged(NamedTuple):
    statement: str
    expected: str
    finding: Finding | None
    verdict: Verdict
    reason: str = ""  # why it is inconclusive


def judge(statement: str, claim: Claim, findings: Mapping[str, Finding], family: str) -> Judged:
    """Confirmed if the finding's whole interval is as expected, and different if none of it is."""
    if isinstance(claim, str):
        return Judged(statement, "", None, "inconclusive", claim)
    name, expected = claim[0] if "." in claim[0] else f"{family}.{claim[0]}", claim[1]
    finding, wanted = findings.get(name), _in_words(expected, unit_of(name).symbol)
    if finding is None or finding.low is None or finding.high is None:
        return Judged(
            statement, wanted, finding, "inconclusive", finding.reason if finding else f"{name} is not recorded"
        )
    if isinstance(expected, str):
        return Judged(statement, wanted, finding, "confirmed" if finding.meaning == expected else "different")
    low, high = expected if isinstance(expected, tuple) else (expected, expected)
    if low <= finding.low and finding.high <= high:
        return Judged(statement, wanted, finding, "confirmed")
    if finding.high < low or high < finding.low:
        return Judged(statement, wanted, finding, "different")
    return Judged(statement, wanted, finding, "inconclusive", "the interval lies partly outside what is expected")


def _in_words(expected: Expected, unit: str) -> str:
    if isinstance(expected, str):
        return expected
    low, high = expected if isinstance(expected, tuple) else (expected, expected)
    first, last = (format_value(end, unit) if unit == "bytes" else f"{end:g}" for end in (low, high))
    return first if low == high else f"over {first}" if high == float("inf") else f"{first} to {last}"
