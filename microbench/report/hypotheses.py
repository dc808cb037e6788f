"""Tests another source's claims against findings."""

import functools
from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from microbench.core.finding import Finding
from microbench.core.units import format_value, unit_of
from microbench.report.sentences import full_name

Expected: TypeAlias = float | tuple[float, float] | str  # a value, a range, or the meaning of a choice
Claim: TypeAlias = tuple[str, Expected] | str  # a finding's name and its expected value, or why it is not tested
Verdict: TypeAlias = Literal["confirmed", "different", "inconclusive"]


class Hypothesis(NamedTuple):
    statement: str
    expected: str
    finding: Finding | None
    verdict: Verdict
    reason: str = ""  # why it is inconclusive


def judge(statement: str, claim: Claim, findings: Mapping[str, Finding], family: str) -> Hypothesis:
    """Test a claim. It is confirmed if the finding's whole interval is as expected, and different if no part is."""
    if isinstance(claim, str):
        return Hypothesis(statement, "", None, "inconclusive", claim)
    name, expected = claim
    name = full_name(name, family)
    finding = findings.get(name)
    outcome = functools.partial(Hypothesis, statement, _expected_text(expected, unit_of(name).symbol), finding)
    if finding is None:
        return outcome("inconclusive", f"{name} is not recorded")
    if finding.low is None or finding.high is None:
        return outcome("inconclusive", finding.reason)
    if isinstance(expected, str):
        return outcome("confirmed" if finding.meaning == expected else "different")
    low, high = expected if isinstance(expected, tuple) else (expected, expected)
    if low <= finding.low and finding.high <= high:
        return outcome("confirmed")
    if finding.high < low or high < finding.low:
        return outcome("different")
    return outcome("inconclusive", "the interval is partly outside the expected range")


def _expected_text(expected: Expected, unit: str) -> str:
    if isinstance(expected, str):
        return expected
    low, high = expected if isinstance(expected, tuple) else (expected, expected)
    first, last = (format_value(end, unit) if unit == "bytes" else f"{end:g}" for end in (low, high))
    if low == high:
        return first
    return f"over {first}" if high == float("inf") else f"{first} to {last}"
