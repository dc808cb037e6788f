"""The points of a sweep, and which of their values each of the user's functions receives."""

import functools
import inspect
import itertools
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from microbench.core.errors import MicrobenchError
from microbench.core.private_paths import without_folders
from microbench.explore.benchmarks.saved import Label, point_text

Point = Mapping[str, Any]
_EXAMPLE = 'as in axes={"n": [1024, 4096]}'


def points_of(axes: Mapping[str, Iterable[Any]] | Sequence[Point]) -> list[Point]:
    """Return every combination of the axes' values, with the last axis changing fastest, or else the listed points."""
    points: list[Point]
    if isinstance(axes, Mapping):
        for name, values in axes.items():
            if isinstance(values, str | Mapping) or not np.iterable(values):
                raise MicrobenchError(f"The axis {name!r} is {values!r}. Give a list of values, {_EXAMPLE}.")
        points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    elif isinstance(axes, list | tuple) and all(isinstance(point, Mapping) for point in axes):
        points = list(axes)
    else:
        raise MicrobenchError(f"axes must be a dict of lists, {_EXAMPLE}, or a list with a dict for each point.")
    if not points or not points[0]:
        raise MicrobenchError(f"There are no points to sweep. Give every axis at least one value, {_EXAMPLE}.")
    if unnamed := [name for name in points[0] if not isinstance(name, str) or not name.isidentifier()]:
        raise MicrobenchError(f"The axis {unnamed[0]!r} cannot be a parameter's name. Rename it, {_EXAMPLE}.")
    seen = set()
    for point in points:
        if point.keys() != points[0].keys():
            raise MicrobenchError(f"Every point needs the axes {', '.join(points[0])}, but one has {list(point)}.")
        if (key := frozenset(labels_of(point).items())) in seen:
            raise MicrobenchError(f"The point {point_text(labels_of(point))} occurs twice. Give distinct values.")
        seen.add(key)
    # Triton refuses NumPy's integers, which np.arange gives.
    return [{axis: _plain(point[axis]) for axis in points[0]} for point in points]


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.int64) else value


def labels_of(point: Point) -> dict[str, Label]:
    """Return the values as they appear in tables and files. A label is the same in every process."""
    return {
        axis: tuple(map(_label, value)) if isinstance(value, tuple | list) else _label(value)
        for axis, value in point.items()
    }


def _label(value: Any) -> bool | int | float | str | None:
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or type(value) in (bool, int) or (type(value) is float and math.isfinite(value)):
        return cast("float | None", value)
    if type(value) is str:
        return without_folders(value)
    text = str(getattr(value, "__name__", value)).removeprefix("torch.")
    return without_folders(re.sub(r" at 0x[0-9a-f]+", "", text))


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # a builtin may have no signature
        return []


def named_axes(function: Callable[..., Any], axes: Collection[str], argument_count: int = 0) -> list[str]:
    """Return the axes that a function names, apart from parameters that its arguments or a `partial` already fill."""
    filled = function.keywords if isinstance(function, functools.partial) else {}
    return [
        parameter.name
        for position, parameter in enumerate(_parameters(function))
        if parameter.name in axes and parameter.name not in filled
        if parameter.kind is parameter.KEYWORD_ONLY
        or (parameter.kind is parameter.POSITIONAL_OR_KEYWORD and position >= argument_count)
    ]


def axes_taken(role: str, function: Callable[..., Any], axes: Collection[str]) -> list[str]:
    """Return the axes to pass to a function of the axes alone. One with `**keywords` takes them all."""
    parameters = _parameters(function)
    for parameter in parameters:
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and not is_variadic and parameter.name not in axes:
            raise MicrobenchError(
                f"{role} has the parameter {parameter.name!r}, which is not an axis. The axes are: {', '.join(axes)}."
            )
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    return list(axes) if takes_all else named_axes(function, axes)
