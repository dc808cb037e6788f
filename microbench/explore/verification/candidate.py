"""Call the candidate on one input, and say what is wrong with its results."""

import dataclasses
import re
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microbench.explore.verification import arrays
from microbench.explore.verification.arrays import Array
from microbench.explore.verification.buffers import Buffers, Outcome
from microbench.explore.verification.location import locate
from microbench.explore.verification.reference import INTEGER_POISON, Reference
from microbench.explore.verification.result import Verification, WorstElement
from microbench.explore.verification.tolerance import Excess, Expectation

STICKY_ERROR = re.compile(
    r"illegal.?(memory|address|instruction)|misaligned.?address|device-side assert|ErrorAssert|launch.?fail", re.I
)
RESTART = "This error ends the CUDA context. Restart the process before any more GPU work."
_FEWEST_CALLS, _MOST_CALLS, _SECONDS_FOR_RACES = 4, 64, 0.5


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0].rstrip('.')}"


def _failure(fault: str, reason: str, *notes: str, **details: Any) -> Verification:
    return Verification(False, reason, fault, notes=list(notes), **details)


class CandidateRuns:
    """The candidate's calls on one set of shapes."""

    def __init__(self, candidate: Callable[..., Any], reference: Reference, names: Sequence[str]) -> None:
        self.candidate, self.reference, self.names = candidate, reference, names
        self.buffers = Buffers(reference.buffers.args)
        self.notes: list[str] = []
        self._last_outputs: list[Array] = []
        self._zeroed: dict[int, float] = {}  # the output arguments that the candidate adds into

    def arguments(self, values: Sequence[Array]) -> tuple[Any, ...]:
        return self.buffers.arguments(self.reference.prefilled(values, self._zeroed))

    def check(self, expected: Expectation, seeks_races: bool) -> Verification | None:
        failure = self._check_call(expected)
        if failure is not None and failure.worst and self._finds_accumulators(expected.values):
            failure = self._check_call(expected)
        if failure is not None or not seeks_races:
            return failure
        deadline = time.perf_counter() + _SECONDS_FOR_RACES
        for number in range(2, _MOST_CALLS + 1):
            failure = self._check_call(expected, is_repeat=True)
            if failure is not None and failure.worst:
                reason = f"The results differ from call to call: call {number} on the same input is wrong."
                return dataclasses.replace(failure, fault="varies", reason=reason)
            if failure is not None or (number >= _FEWEST_CALLS and time.perf_counter() > deadline):
                return failure
        return None

    def _run(self, values: Sequence[Array], fills: dict[int, float]) -> Outcome:
        return self.buffers.run(self.candidate, self.reference.prefilled(values, fills))

    def _finds_accumulators(self, values: Sequence[Array]) -> bool:
        """Look for output arguments that are given as zeros, and to every element of which the candidate adds."""
        reference = self.reference
        zeros: dict[int, float] = {
            index: 0 for index in reference.pure_outputs if not (reference.given[index] != 0).any()
        }
        # A kernel that has passed on poisoned outputs does not add into them.
        if self._last_outputs or self._zeroed or not zeros:
            return False
        try:
            after = self._run(values, zeros).after
            sums = {index: arrays.wide(after[index]) for index in zeros}
            starts = {index: _start_beside(after[index]) for index in zeros}
            after = self._run(values, starts).after
        except Exception:
            return False
        for index, start in starts.items():
            if (abs(arrays.wide(after[index]) - sums[index] - start) < 0.1 * start).all():
                self._zeroed[index] = 0
                self.notes.append(f"The kernel adds into argument {self.names[index]}, so zero it before each call.")
        return bool(self._zeroed)

    def _check_call(self, expected: Expectation, is_repeat: bool = False) -> Verification | None:
        arrays.poison_free_memory(expected.plain)
        try:
            outcome = self._run(expected.values, self._zeroed)
        except Exception as error:
            if STICKY_ERROR.search(str(error)):
                return _failure("cuda error", f"The kernel caused {first_line(error)}.", RESTART)
            return _failure("raised", f"The kernel raised {first_line(error)}.")
        if (failure := self._check_memory(outcome, expected)) is not None:
            return failure
        outputs = self._outputs(outcome, expected)
        if (failure := self._check_form(outputs, expected)) is not None:
            return failure
        if is_repeat and all(map(arrays.same, outputs, self._last_outputs)):
            return None
        if excess := expected.excess(outputs):
            return self._explain(excess, outputs, expected)
        self._last_outputs = outputs
        return None

    def _outputs(self, outcome: Outcome, expected: Expectation) -> list[Array]:
        """Return the candidate's outputs. Either function may also return what it writes into an argument."""
        outputs = outcome.outputs(self.reference.written)
        count = len(self.reference.written)
        if not count or len(outputs) == len(expected.plain):
            return outputs
        if len(expected.plain) == count and None not in _copied_from(outputs[:-count], outputs[-count:]):
            return outputs[-count:]
        sources = _copied_from(expected.plain[:-count], expected.plain[-count:])
        if len(outputs) == count and None not in sources:
            pairs = zip(sources, expected.plain, strict=False)
            return [outputs[source or 0].reshape(result.shape) for source, result in pairs] + outputs
        return outputs

    def _check_memory(self, outcome: Outcome, expected: Expectation) -> Verification | None:
        for index, (name, before, after) in enumerate(zip(self.names, expected.values, outcome.after, strict=True)):
            if index in self.reference.written or arrays.same(before, after):
                continue
            reason = f"The kernel changes argument {name}, which the reference leaves alone."
            remedy = (
                f"If {name} is the kernel's output, make the reference write there too, as in `{name}[...] = result`."
            )
            fits_a_result = any(tuple(result.shape) == tuple(after.shape) for result in expected.plain)
            where = locate(arrays.to_host(arrays.differs(before, after).reshape(before.shape or (1,))))
            return _failure("changed argument", reason, *([remedy] if fits_a_result else []), where=where)
        if self.buffers.surroundings_changed():
            return _failure("out of bounds", "The kernel writes outside its arguments, into the memory around them.")
        return None

    def _check_form(self, outputs: Sequence[Array], expected: Expectation) -> Verification | None:
        if len(outputs) != len(expected.plain):
            counts = [len(each) - len(self.reference.written) for each in (outputs, expected.plain)]
            reason = f"The number of results is {counts[0]}, and the reference's is {counts[1]}."
            return _failure("shape", reason, "Make both return their results, or both write them into arguments.")
        for label, got, wanted in zip(self._labels(len(outputs)), outputs, expected.plain, strict=True):
            if (got_shape := tuple(got.shape)) != (wanted_shape := tuple(wanted.shape)):
                return _failure("shape", f"The shape of {label} is {got_shape}, and should be {wanted_shape}.")
            if (got_type := arrays.type_name(got)) != (wanted_type := arrays.type_name(wanted)):
                return _failure("dtype", f"The type of {label} is {got_type}, and should be {wanted_type}.")
        return None

    def _error_persists(self, excess: Excess, expected: Expectation) -> bool:
        """Return whether a nearby input has the same errors, which a wrong formula has and rounding has not."""
        reference, nearby = self.reference, list(expected.values)
        if excess.got.size < 8:
            return False
        for index, value in enumerate(nearby):
            if arrays.is_float(value) and index not in reference.inputs.kept | reference.inputs.binned:
                shrunk = arrays.wide(value) * reference.noise.uniform(0.96, 1, value)
                nearby[index] = arrays.cast(shrunk, arrays.type_name(value))
        try:
            nearby = reference.settled(nearby)
            exact = arrays.to_host(reference.precise(nearby)[excess.output])
            outputs = self._run(nearby, self._zeroed).outputs(reference.written)
            got = arrays.to_host(arrays.wide(outputs[excess.output]))
            errors = [_beyond_a_factor(excess.got, excess.expected), _beyond_a_factor(got, exact)]
            return bool(np.corrcoef(errors)[0, 1] > 0.8)
        except Exception:
            return True

    def _labels(self, count: int) -> list[str]:
        returned = count - len(self.reference.written)
        results = ["the result"] if returned == 1 else [f"result {index}" for index in range(returned)]
        return results + [f"argument {self.names[index]}" for index in self.reference.written]

    def _explain(self, excess: Excess, outputs: Sequence[Array], expected: Expectation) -> Verification:
        label = self._labels(len(outputs))[excess.output]
        ratio = np.nan_to_num(abs(excess.got - excess.expected) / (excess.tolerance + 1e-200), nan=np.inf)
        index = tuple(map(int, np.unravel_index(np.where(excess.wrong, ratio, -1).argmax(), excess.wrong.shape)))
        worst = WorstElement(label, index, *(a[index].item() for a in (excess.got, excess.expected, excess.tolerance)))
        details = {"worst": worst, "where": locate(excess.wrong)}
        bad = excess.got[excess.wrong]
        share = f"{bad.size:,} of {excess.wrong.size:,} elements of {label}"
        output = outputs[excess.output]
        if self._last_outputs and excess.got.any() and all(map(arrays.same, outputs, self._last_outputs)):
            return _failure("remembered", "The kernel returns its answer to the previous input.", **details)
        if label in [f"argument {self.names[i]}" for i in self.reference.pure_outputs] and (
            np.isnan(bad).all() if arrays.is_float(output) else (bad == INTEGER_POISON).all()
        ):
            note = f'It held {bad[0]:g} before the call. If the kernel reads it, give it the domain "keep".'
            return _failure(
                "unwritten", f"The kernel leaves {share} unwritten, or computes NaN there.", note, **details
            )
        stays_zero = label in [f"argument {self.names[i]}" for i in self._zeroed] and not bad.any()
        if stays_zero or (np.isnan(bad).any() and _has_poison(output, excess.wrong)):
            return _failure("unwritten", f"The kernel leaves {share} unwritten.", **details)
        if not np.isfinite(bad).all():
            count = int((~np.isfinite(bad)).sum())
            return _failure("nan", f"The kernel gives NaN or infinity in {count:,} elements of {label}.", **details)
        if excess.step_down and not self._error_persists(excess, expected):
            reason = f"The kernel loses precision: the errors in {label} have the size of {excess.step_down}."
            return _failure("precision", reason, **details)
        return _failure("values", f"The error exceeds rounding in {share}.", **details)


def _start_beside(sums: Array) -> float:
    """Return a value that is not lost in rounding when these sums are added to it."""
    return (arrays.magnitude(sums, 1) or 1) if arrays.is_float(sums) else 1


def _copied_from(results: Sequence[Array], arguments: Sequence[Array]) -> list[int | None]:
    """Return, for each result, the position of the argument that holds the same values."""
    flat = [argument.reshape(-1) for argument in arguments]
    return [
        next((i for i, each in enumerate(flat) if arrays.same(result.reshape(-1), each)), None) for result in results
    ]


def _beyond_a_factor(got: Array, exact: Array) -> Array:
    """Return the errors that a common factor does not explain. Truncation, as in TF32, causes such a factor."""
    got, exact = (np.nan_to_num(array.ravel()[: 1 << 18], posinf=0, neginf=0) for array in (got, exact))
    return got - exact * (got @ exact) / (exact @ exact)


def _has_poison(output: Array, wrong: Array) -> bool:
    """Return whether wrong elements still have all their bits set, which no computed NaN does."""
    if arrays.is_complex(output) or not output.ndim:
        return False
    name = f"int{8 * output.itemsize}"
    bits = output.view(getattr(arrays.library(output), name))
    return bool((arrays.to_host(bits)[wrong] == -1).any())
