"""Private copies of the arguments, with the same strides, aliasing and surrounding memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np

from microbench.explore.verification import arrays
from microbench.explore.verification.arrays import Array


@dataclass
class Outcome:
    """What one call produced."""

    returned: list[Any]
    returned_arguments: list[int | None]  # for each returned value, the array argument that it is
    after: list[Array]  # the array arguments after the call

    def outputs(self, written: Sequence[int]) -> list[Any]:
        """Return the results, then the written arguments. An argument that is both counts once."""
        pairs = zip(self.returned, self.returned_arguments, strict=True)
        return [value for value, index in pairs if index not in written] + [self.after[index] for index in written]


def call(function: Callable[..., Any], args: Sequence[Any], values: Sequence[Array]) -> Outcome:
    """Call `function` with `values` in the place of the arrays in `args`."""
    given = [leaf for leaf in arrays.leaves(args) if arrays.library(leaf)]
    passed = [
        value.detach().requires_grad_() if getattr(original, "requires_grad", False) else value
        for value, original in zip(values, given, strict=True)
    ]
    arrays.synchronize(values)
    result = function(*arrays.with_arrays(tuple(args), iter(passed)))
    returned = [leaf for leaf in arrays.leaves(result) if _is_numeric(leaf)]
    arrays.synchronize([*values, *filter(arrays.library, returned)])
    identities = [
        next((i for i, value in enumerate(passed) if _is_view_of_all(leaf, value)), None) for leaf in returned
    ]
    # The function may return a buffer that its next call overwrites.
    copies = [arrays.copy(leaf) if arrays.library(leaf) else np.array(leaf) for leaf in returned]
    return Outcome(copies, identities, [arrays.copy(value) for value in values])


class Buffers:
    """Memory for one function's arguments. It is refilled for each call, so the addresses stay the same."""

    def __init__(self, args: Sequence[Any]) -> None:
        self.args = args
        self.given = [leaf for leaf in arrays.leaves(args) if arrays.library(leaf)]
        self.views: list[Array] = []
        self._storages: dict[int, tuple[Array, Array]] = {}
        views_by_id: dict[int, Array] = {}
        for array in self.given:
            if id(array) not in views_by_id:
                views_by_id[id(array)] = self._view_like(array)
            self.views.append(views_by_id[id(array)])

    def fill(self, values: Sequence[Array]) -> None:
        for original, private in self._storages.values():
            private[...] = original
        self._write(values)

    def run(self, function: Callable[..., Any], values: Sequence[Array]) -> Outcome:
        self.fill(values)
        return call(function, self.args, self.views)

    def arguments(self, values: Sequence[Array]) -> tuple[Any, ...]:
        self.fill(values)
        return tuple(arrays.with_arrays(tuple(self.args), iter(self.views)))

    def surroundings_changed(self) -> bool:
        """Return whether the last call wrote to memory that lies around or between the arguments' elements."""
        self._write(self.given)
        return any(bool((original != private).any()) for original, private in self._storages.values())

    def _write(self, values: Sequence[Array]) -> None:
        for view, value in zip(self.views, values, strict=True):
            if not is_broadcast(view):
                view[...] = (value.detach() if arrays.is_torch(value) else value).reshape(view.shape)

    def _view_like(self, array: Array) -> Array:
        module = arrays.library(array)
        if not arrays.size(array):
            return arrays.copy(array)
        if arrays.is_torch(array):
            original = module.empty(0, dtype=module.uint8, device=array.device).set_(array.untyped_storage())
            view = module.empty(0, dtype=array.dtype, device=array.device)
            storage = self._private(original).untyped_storage()
            return view.set_(storage, array.storage_offset(), array.shape, array.stride())
        root = parent = array
        while (parent := getattr(parent, "base", None)) is not None:
            root = parent if arrays.library(parent) is module else root
        if not (root.flags.c_contiguous or root.flags.f_contiguous):
            return arrays.copy(array)
        original = module.asarray(root if root.flags.c_contiguous else root.T).reshape(-1).view("uint8")
        private, offset = self._private(original), address(array) - address(original)
        if module is np:
            return np.ndarray(array.shape, array.dtype, private, offset, array.strides)
        return module.ndarray(array.shape, array.dtype, private.data + offset, array.strides)

    def _private(self, original: Array) -> Array:
        if address(original) not in self._storages:
            self._storages[address(original)] = (original, arrays.copy(original))
        return self._storages[address(original)][1]


def address(array: Array) -> int:
    if arrays.is_torch(array):
        return int(array.data_ptr())
    return int(array.ctypes.data if arrays.library(array) is np else array.data.ptr)


def is_broadcast(array: Array) -> bool:
    strides = array.stride() if arrays.is_torch(array) else array.strides
    return any(stride == 0 and length > 1 for stride, length in zip(strides, array.shape, strict=True))


def _is_numeric(value: Any) -> bool:
    return bool(arrays.library(value)) or isinstance(value, Number | np.bool_) or hasattr(value, "__array__")


def _is_view_of_all(value: Any, argument: Array) -> bool:
    if arrays.library(value) is not arrays.library(argument):
        return False
    return value.shape == argument.shape and address(value) == address(argument)
