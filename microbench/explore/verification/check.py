"""Run a candidate and its reference on many inputs, and report the first failure."""

import dataclasses
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from microbench.core.errors import MicrobenchError
from microbench.explore.verification import arrays, inputs, sizes, trials
from microbench.explore.verification.candidate import RESTART, STICKY_ERROR, CandidateRuns, first_line
from microbench.explore.verification.noise import Noise
from microbench.explore.verification.reference import Reference
from microbench.explore.verification.result import Verification
from microbench.explore.verification.tolerance import FP32_ROUNDOFF, Expectation, UnusableInputError
from microbench.explore.verification.trials import Trial

_GIVEN = "the given values"


def verify(
    candidate: Callable[..., Any], reference: Callable[..., Any], args: Any, *, domain: Any = None, seed: int = 0
) -> Verification:
    """Check that a kernel computes what its reference does, on the given input and on others that expose faults.

    The tolerance of each element is derived from the reference, by running it in higher precision and on inputs
    that differ by a rounding error. Both functions get copies, so your arrays are never changed.

    Args:
        candidate: The function to check. It returns NumPy, CuPy or PyTorch arrays, or writes into its arguments.
        reference: A function that is known to be right, with the same arguments and results.
        args: The arguments, or a function that makes them. That function's integer parameters are sizes, and it
            is also called with ragged ones, up to twice its defaults.
            It may round a size, or refuse it by raising an error.
        domain: The valid values: `(low, high)` with both ends included, "positive", "nonnegative", "any", or "keep"
            for the values as given. A dict by position or parameter name gives one for each argument.
        seed: The seed of the generated values.

    Returns:
        A `Verification`, which is true if the kernel passed.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).standard_normal((8, 100)).astype("float32")
        >>> verify(lambda x: x[:, ::-1].sum(1), lambda x: x.sum(1), (x,)).ok
        True
        >>> verify(lambda x: x.max(1, initial=0), lambda x: x.max(1), (x,)).ok
        False
    """
    for name, function in (("candidate", candidate), ("reference", reference)):
        if not callable(function):
            raise MicrobenchError(f"The {name} is a {type(function).__name__}. Pass the function, not its result.")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise MicrobenchError(f"seed must be a whole number from 0, not {seed!r}.")
    session = _Session(candidate, reference, domain, Noise(seed))
    # Extreme inputs overflow on purpose.
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        failure = session.check_sizes(args) if callable(args) else session.check_shapes(_as_tuple(args))
    if failure is None and not session.passed:
        raise MicrobenchError(
            f"The reference can be used on no input: on the given one, {next(iter(session.skipped.values()))}. "
            "Give arguments on which it returns finite values."
        )
    count = len(session.passed)
    agreed = f"The kernel agrees with the reference, within rounding, on {count} input{'s' * (count != 1)}."
    result = Verification(True, agreed) if failure is None else failure
    return dataclasses.replace(
        result, passed=session.passed, skipped=session.skipped, notes=result.notes + session.notes
    )


def _as_tuple(args: Any) -> tuple[Any, ...]:
    if arrays.library(args):
        return (args,)
    if not isinstance(args, tuple | list):
        raise MicrobenchError(
            f"The arguments are a {type(args).__name__}. Give a tuple of NumPy, CuPy or PyTorch arrays and other "
            "values, or a function that returns one."
        )
    return tuple(args)


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
    return [names[position] if position < len(names) else str(position) for position in range(count)]


class _Session:
    """One verification, over all of its shapes."""

    def __init__(self, candidate: Callable[..., Any], reference: Callable[..., Any], domain: Any, noise: Noise) -> None:
        self.candidate, self.reference, self.domain, self.noise = candidate, reference, domain, noise
        self.passed: list[str] = []
        self.skipped: dict[str, str] = {}
        self.notes: list[str] = []
        self.first_inputs: inputs.Inputs | None = None
        self.elements = 0  # in the first arguments and results
        self.magnitudes: list[float] | None = None  # of the outputs on the first input

    def check_sizes(self, make: Callable[..., Any]) -> Verification | None:
        defaults = sizes.default_sizes(make)
        try:
            args = _as_tuple(make(**defaults))
        except Exception as error:
            raise MicrobenchError(f"Making the arguments{_label(defaults)} failed with {first_line(error)}.") from error
        if (failure := self.check_shapes(args, _label(defaults))) is not None:
            return failure
        for plan in sizes.other_plans(defaults, self.elements):
            try:
                args = _as_tuple(make(**plan.sizes))
            except Exception:
                self.skipped[_GIVEN + _label(plan.sizes)] = "the function that makes arguments refused these sizes"
                continue
            if (failure := self.check_shapes(args, _label(plan.sizes), plan)) is not None:
                return failure
        return None

    def check_shapes(
        self, args: tuple[Any, ...], label: str = "", plan: sizes.Plan | None = None
    ) -> Verification | None:
        """Check one set of shapes. The given ones have no plan."""
        names = _parameter_names(self.reference, len(args))
        stated = inputs.domains(self.domain, args, names)
        try:
            reference = Reference(self.reference, args, stated, self.noise)
        except Exception as error:
            _stop_if_sticky(error)
            if not plan:
                raise MicrobenchError(
                    f"The reference failed on the given arguments with {first_line(error)}. It must accept them."
                ) from error
            self.skipped[_GIVEN + label] = f"the reference raised {type(error).__name__}"
            return None
        if not reference.outputs:
            if plan:
                return None
            raise MicrobenchError("The reference returns no array and writes into no argument. Return its result.")
        if self.first_inputs:
            reference.inputs.inherit(self.first_inputs)
        else:
            self.first_inputs, self.elements = reference.inputs, reference.elements
            self._note_limits(reference)
        array_names = [
            name for name, arg in zip(names, args, strict=True) for leaf in arrays.leaves(arg) if arrays.library(leaf)
        ]
        return self._check_values(CandidateRuns(self.candidate, reference, array_names), label, plan)

    def _note_limits(self, reference: Reference) -> None:
        if not reference.given:
            self.notes.append("No argument is a NumPy, CuPy or PyTorch array, so no other input could be tried.")
        elif not reference.precision and any(arrays.roundoff(array) >= FP32_ROUNDOFF for array in reference.read):
            self.notes.append(
                "The reference does not run in higher precision, so the tolerance comes from its sensitivity to "
                "rounding alone."
            )

    def _check_values(self, runs: CandidateRuns, label: str, plan: sizes.Plan | None) -> Verification | None:
        reference = runs.reference
        previous, allows_infinity = None, False
        for trial in (None, *(plan.trials if plan else _thorough_trials(reference))):
            name = (trial.name if trial else _GIVEN) + label
            values = reference.settled(reference.inputs.make(trial)) if trial else reference.given
            if previous is not None and all(map(arrays.same, values, previous)):
                continue
            previous = values
            is_first = not trial and not plan
            try:
                expected = Expectation(reference, values, None if is_first else self.magnitudes or [], trial)
                if trial and (expected.undefined or (expected.infinite and not allows_infinity)):
                    raise UnusableInputError("it gives NaN or overflows")
            except UnusableInputError as error:
                _stop_if_sticky(error.__cause__)
                self.skipped[name] = f"the reference cannot be trusted there: {error}"
                continue
            if not trial:
                allows_infinity = expected.infinite > 0
                self.magnitudes = self.magnitudes or expected.magnitudes
            failure = runs.check(expected, seeks_races=not trial and (not plan or plan.seeks_races))
            if is_first:
                self._note_looseness(expected, passed=failure is None)
            if failure is not None:
                args = None if failure.fault == "cuda error" else runs.arguments(values)
                return dataclasses.replace(_with_hints(failure, trial), input=name, args=args)
            self.passed.append(name)
        self.notes += [note for note in runs.notes if note not in self.notes]
        return None

    def _note_looseness(self, expected: Expectation, passed: bool) -> None:
        if expected.undefined:
            self.notes.append(
                f"{expected.undefined:,} elements are not compared, since the reference is NaN or overflows."
            )
        if passed and expected.widening > 8:
            self.notes.append(
                f"The reference's own rounding error makes the tolerance {expected.widening:.0f} times wider. "
                "A more exact reference gives a stricter check."
            )


def _label(named_sizes: dict[str, int]) -> str:
    return " at " + ", ".join(f"{name}={size}" for name, size in named_sizes.items()) if named_sizes else ""


def _with_hints(failure: Verification, trial: Trial | None) -> Verification:
    """Add what the kind of input says about a failure."""
    if trial and failure.fault in ("values", "nan", "raised"):
        hint = "If the kernel need not handle such values, state the valid ones with `domain=`."
        return dataclasses.replace(failure, notes=[*failure.notes, hint])
    if trial and trial.offset > 1 and failure.fault == "precision":
        reason = "The kernel loses precision on values with an offset, as cancellation in E[x²] - E[x]² does."
        return dataclasses.replace(failure, reason=reason)
    return failure


def _thorough_trials(reference: Reference) -> tuple[Trial, ...]:
    # A product of two matrices, as in attention, would turn 1e9 into scores that no fast softmax can take.
    matrices = sum(arrays.is_float(array) and array.ndim > 1 for array in reference.read)
    return trials.thorough(_largest_offset(reference)) + (trials.BEYOND_SENTINELS if matrices <= 1 else ())


def _largest_offset(reference: Reference) -> float:
    """Return an offset, in spreads, at which the inputs and their sums still resolve the spread."""
    roundoff = max(map(arrays.roundoff, reference.read), default=0) or FP32_ROUNDOFF
    in_sums = 1 / (4 * reference.terms * min(roundoff, FP32_ROUNDOFF))
    return max(min(in_sums, 0.1 / roundoff, 2 / roundoff**0.5), 8)


def _stop_if_sticky(error: BaseException | None) -> None:
    if error and STICKY_ERROR.search(str(error)):
        raise MicrobenchError(
            f"The reference failed with {first_line(error)}. {RESTART} If it needs values in a range, give `domain=`."
        ) from error
