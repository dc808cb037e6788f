"""What `verify` returns."""

from dataclasses import dataclass, field
from typing import Any

from microbench.display import markup


@dataclass(frozen=True)
class WorstElement:
    """The element whose error is the largest multiple of its tolerance."""

    output: str
    index: tuple[int, ...]
    got: float
    expected: float
    tolerance: float

    def __str__(self) -> str:
        element = f"{self.output} at {list(self.index)}" if self.index else self.output
        return f"{element} is {self.got:.9g}, and should be {self.expected:.9g} ± {self.tolerance:.2g}"


@dataclass(frozen=True, repr=False, eq=False)
class Verification:
    """Whether a kernel agrees with its reference. It is true if the kernel does.

    Attributes:
        ok: Whether the kernel passed on every input.
        reason: The result, in one sentence.
        fault: The kind of failure: "values", "precision", "nan", "unwritten", "remembered", "varies", "shape",
            "dtype", "changed argument", "out of bounds", "raised" or "cuda error". None if the kernel passed.
        input: The failing input, in words.
        args: The failing input itself, so that `candidate(*result.args)` reproduces the failure.
        worst: The worst element.
        where: Where the errors lie, such as "in the last row".
        passed: The inputs on which the kernel passed.
        skipped: The inputs that were not used, each with the reason.
        notes: What limits the result, and what to try.
    """

    ok: bool
    reason: str
    fault: str | None = None
    input: str | None = None
    args: tuple[Any, ...] | None = None
    worst: WorstElement | None = None
    where: str | None = None
    passed: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.ok

    @property
    def details(self) -> dict[str, str]:
        """The failing input, the worst element and where the errors are, as text by heading."""
        facts = {"Failing input": self.input, "Worst element": self.worst, "Errors lie": self.where}
        return {label: str(fact) for label, fact in facts.items() if fact}

    def __repr__(self) -> str:
        details = [f"  {label}: {fact}" for label, fact in self.details.items()]
        return "\n".join([f"{'Passed' if self.ok else 'Failed'}. {self.reason}", *details, *self.notes])

    def _repr_html_(self) -> str:
        inner = markup.render_macro("verification.html", "verification", self).text
        return f'<div class="mb tex2jax_ignore mathjax_ignore">{markup.fragment("style").text}{inner}</div>'
