"""Verifies and times the candidates at one point of a sweep, so that a failure costs only the one that failed."""

import contextlib
import functools
import gc
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from microbench.core.errors import SkipError
from microbench.explore.benchmarks.axes import Point, named_axes
from microbench.explore.benchmarks.bench import Candidate, bench
from microbench.explore.benchmarks.result import Bench
from microbench.explore.benchmarks.saved import Case, Status, cases_of
from microbench.explore.verification import verify
from microbench.explore.verification.candidate import first_line
from microbench.gpu.in_process import InProcessDevice

_OUT_OF_MEMORY = re.compile(
    r"out.?of.?(memory|resource)|MemoryError|MemoryAllocation|RESOURCE_EXHAUSTED|ALLOC_FAILED", re.I
)


@dataclass(frozen=True)
class Plan:
    """What is the same at every point."""

    card: InProcessDevice
    candidates: Mapping[str, Candidate]
    make_args: Callable[[Point], Any]
    options_at: Callable[[Point], dict[str, Any]]
    reference: Candidate | None
    domain: Any


class PointRun:
    """One point. It keeps only text about a failure, since an exception's traceback would keep the arrays alive."""

    def __init__(self, plan: Plan, point: Point) -> None:
        self._plan, self._point = plan, point
        self._running: str | None = None
        self.cases: dict[str, Case] = {}
        self.bench: Bench | None = None
        self.fatal = ""  # what ended the CUDA context, if anything did

    def run(self) -> None:
        if failure := _failure_of(self._verify_and_time):
            self._record(None, failure[0], f"Preparing the point failed with {failure[1]}")
        _release_memory(collect=not all(case.is_timed for case in self.cases.values()))

    @property
    def _remaining(self) -> list[str]:
        return [] if self.fatal else [name for name in self._plan.candidates if name not in self.cases]

    def _verify_and_time(self) -> None:
        plan = self._plan
        options = plan.options_at(self._point)
        made = plan.make_args(self._point)
        args = tuple(made) if isinstance(made, tuple | list) else (made,)
        plan.card.synchronize()
        calls = {name: self._with_axes(candidate, len(args)) for name, candidate in plan.candidates.items()}
        if plan.reference:
            reference = self._with_axes(plan.reference, len(args))
            for name, call in calls.items():
                if self.fatal:
                    return
                if failure := _failure_of(functools.partial(self._verify, name, call, reference, args)):
                    self._record(name, failure[0], f"It could not be verified: {failure[1]}")
        while self._remaining:
            self._running = None
            watched = {name: self._watched(name, calls[name], args) for name in self._remaining}
            if failure := _failure_of(functools.partial(self._time, watched, options)):
                # `bench` waits for each call before it makes the next, so the fault is the last caller's.
                self._record(self._running, *failure)

    def _with_axes(self, function: Candidate, argument_count: int) -> Candidate:
        names = named_axes(function, self._point, argument_count)
        return functools.partial(function, **{name: self._point[name] for name in names})

    def _watched(self, name: str, call: Candidate, args: tuple[Any, ...]) -> Candidate:
        def watched() -> object:
            self._running = name
            return call(*args)

        return watched

    def _verify(self, name: str, call: Candidate, reference: Candidate, args: tuple[Any, ...]) -> None:
        verification = verify(call, reference, args, domain=self._plan.domain)
        if not verification.ok:
            raised = verification.fault in ("raised", "cuda error")
            reason = " ".join([verification.reason, *(f"{key}: {fact}." for key, fact in verification.details.items())])
            skipped = raised and not verification.passed and f"{SkipError.__name__}: " in reason
            del verification  # it holds the failing input
            self._record(name, "skipped" if skipped else _status_of(reason) if raised else "wrong", reason)

    def _time(self, calls: Mapping[str, Candidate], options: Mapping[str, Any]) -> None:
        result = bench(calls, **options)
        self.cases |= {case.candidate: case for case in cases_of(result)}
        self.bench = result

    def _record(self, culprit: str | None, status: Status, reason: str) -> None:
        """Record the failure of one candidate, or else of all that remain."""
        names = self._remaining if culprit is None else [culprit]
        if error := _context_error(self._plan.card):
            status = "cuda error"
            self.fatal = f"{culprit or 'preparing the point'} ended the CUDA context with {error}"
        self.cases |= {name: Case(name, status, reason) for name in names}
        _release_memory(collect=True)


def _failure_of(step: Callable[[], object]) -> tuple[Status, str] | None:
    try:
        step()
    except Exception as error:
        status = "skipped" if isinstance(error, SkipError) else _status_of(f"{type(error).__name__} {error}")
        return status, _summary(error)
    return None


def _summary(error: Exception) -> str:
    """Return an error in one line. Triton's compiler gives a position first, and the cause after the source."""
    lines = str(error).strip().splitlines()
    cause = f" {lines[-1].strip().rstrip('.')}" if len(lines) > 1 and lines[0].endswith(":") else ""
    return f"{first_line(error)}{cause}".removesuffix(": ").removeprefix("MicrobenchError: ") + "."


def _status_of(message: str) -> Status:
    return "out of memory" if _OUT_OF_MEMORY.search(message) else "failed"


def _context_error(card: InProcessDevice) -> str | None:
    """Return the error that has ended the CUDA context. Any other error is reported at most once."""
    failure = _failure_of(card.synchronize) and _failure_of(card.synchronize)
    return failure[1] if failure else None


def _release_memory(*, collect: bool) -> None:
    """Return cached memory to the driver, since no library can allocate from another's pool."""
    if collect:
        gc.collect()
    if torch := sys.modules.get("torch"):
        with contextlib.suppress(Exception):  # the context may have ended
            torch.cuda.empty_cache()
    if cupy := sys.modules.get("cupy"):
        with contextlib.suppress(Exception):
            cupy.get_default_memory_pool().free_all_blocks()
