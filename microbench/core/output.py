"""The output proof. A probe compares its kernel's output with a host reference, and the runner counts the checks."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from microbench.core.errors import ProofError
from microbench.core.finding import Proof


@dataclass
class OutputChecks:
    passed: int = 0
    no_output_reason: str | None = None

    @contextmanager
    def counting(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def proof(self) -> Proof:
        if self.no_output_reason:
            return Proof("not applicable", self.no_output_reason)
        if self.passed:
            return Proof("passed", f"all {self.passed} checks against a host reference passed")
        return Proof("failed", "the probe never checked its output: call check(), or no_output() with the reason")


_current: ContextVar[OutputChecks | None] = ContextVar("output_checks", default=None)


def check(correct: object, complaint: str) -> None:
    """Record one check of a kernel's output, for the output proof. Call it in a probe's `measure`.

    Args:
        correct: Whether the output matches the host reference. If not, the point fails and its values are withheld.
        complaint: The reason that is shown if the check fails.

    Example:
        check(total.get()[0] == 0.5 * point.length, "the sum is wrong")
    """
    if not correct:
        raise ProofError(complaint)
    if checks := _current.get():
        checks.passed += 1


def no_output(reason: str) -> None:
    """Declare that the timed work has no output to check, so that the output proof does not apply.

    Args:
        reason: The text that is shown in place of the proof.

    Example:
        no_output("the kernel is empty")
    """
    if checks := _current.get():
        checks.no_output_reason = reason
