"""Other sizes for a function that makes arguments."""

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from microbench.explore.verification.trials import BRIEF, EDGES, Trial

_REQUIRED_SIZES = (192, 320, 128, 64)
_SMALL_SIZES = (33, 7, 17, 3, 65, 5)
_MOST_ELEMENTS = 1 << 24  # in arguments that are larger than the given ones


class Plan(NamedTuple):
    """A set of sizes, and what to try on it."""

    sizes: dict[str, int]
    trials: tuple[Trial, ...] = BRIEF
    seeks_races: bool = False


def default_sizes(make: Callable[..., Any]) -> dict[str, int]:
    """Return the parameters of `make` that are sizes, with their defaults."""
    parameters = [
        parameter
        for parameter in inspect.signature(make).parameters.values()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    ]
    required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    shrink = 8 if len(required) > 3 else 1
    sizes = {name: _REQUIRED_SIZES[index % 4] // shrink for index, name in enumerate(required)}
    for parameter in parameters:
        is_size = type(parameter.default) is int and parameter.default > 0
        if is_size and parameter.name not in ("seed", "axis", "device"):
            sizes[parameter.name] = parameter.default
    return sizes


def other_plans(defaults: dict[str, int], elements: int) -> list[Plan]:
    """Return ragged and larger sizes. None exceeds twice its default, since a kernel may have a fixed capacity."""
    numbered = list(enumerate(defaults.items()))
    plans = [
        Plan({name: _prime_below(size - 6 * index) for index, (name, size) in numbered}, EDGES),
        Plan({name: min(size, _SMALL_SIZES[index % 6]) for index, (name, size) in numbered}, EDGES),
        Plan({name: size + 1 for name, size in defaults.items()}, EDGES),
    ]
    # Sizes also change alone, in case the function refuses some.
    for name, size in defaults.items():
        tile = 1 << max((size - 1).bit_length() - 1, 0)
        plans += [Plan(defaults | {name: max(ragged, 1)}) for ragged in (size - 1, tile + 1, min(size, 6), 1)]
    plans.append(Plan(dict.fromkeys(defaults, 1)))
    # Tall and wide shapes go beyond one block's reach, in little memory.
    if len(defaults) > 1 or 2 * elements <= _MOST_ELEMENTS:
        quarters = {name: max(size // 4, 1) for name, size in defaults.items()}
        plans += [Plan(quarters | {name: 2 * size - 1}, EDGES) for name, size in defaults.items()]
    # A race needs several blocks on each SM.
    if elements * 2 ** len(defaults) <= _MOST_ELEMENTS:
        plans.append(Plan({name: 2 * size for name, size in defaults.items()}, EDGES, seeks_races=True))
    tried = [defaults, *(plan.sizes for plan in plans)]
    return [plan for index, plan in enumerate(plans) if plan.sizes not in tried[: index + 1]]


def _prime_below(limit: int) -> int:
    primes = (n for n in range(limit - 1, 2, -1) if all(n % factor for factor in range(2, math.isqrt(n) + 1)))
    return next(primes, 1)
