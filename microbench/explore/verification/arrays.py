"""One set of operations on NumPy, CuPy and PyTorch arrays, which leaves each array on its device."""

import contextlib
import functools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

Array = Any
SAMPLE_SIZE = 1 << 14
_SIGNIFICAND_BITS = {"float64": 53, "complex128": 53, "float32": 24, "complex64": 24, "float16": 11, "bfloat16": 8}


def library(value: Any) -> Any:
    """Return the module that `value` is an array of, or None."""
    for name, class_name in (("numpy", "ndarray"), ("torch", "Tensor"), ("cupy", "ndarray")):
        if isinstance(value, getattr(sys.modules.get(name), class_name, ())):
            return sys.modules[name]
    return None


def is_torch(array: Array) -> bool:
    return bool(library(array).__name__ == "torch")


def type_name(array: Array) -> str:
    return str(array.dtype).removeprefix("torch.")


def is_float(array: Array) -> bool:
    return "float" in type_name(array) or is_complex(array)


def is_complex(array: Array) -> bool:
    return "complex" in type_name(array)


def size(array: Array) -> int:
    return math.prod(array.shape)


def roundoff(array: Array) -> float:
    """Return the unit roundoff of the array's type, which is 0 for integers."""
    name = type_name(array)
    if name.startswith("float8"):
        return 2.0**-4 if "e4" in name else 2.0**-3
    return 2.0 ** -_SIGNIFICAND_BITS.get(name, 53) if is_float(array) else 0.0


def underflow(array: Array) -> float:
    """Return the error that subnormal values, or flushing them to zero, can cause."""
    if not is_float(array):
        return 0.0
    if type_name(array).startswith("float8"):
        return 2.0**-9
    return {"float16": 2.0**-23, "float64": 1e-300, "complex128": 1e-300}.get(type_name(array), 1e-36)


def cast(array: Array, name: str) -> Array:
    """Return a copy with the named type."""
    if is_torch(array):
        return array.detach().to(getattr(library(array), name), copy=True)
    return library(array).asarray(array).astype(name)


def copy(array: Array) -> Array:
    return array.detach().clone() if is_torch(array) else array.copy()


def wide(array: Array) -> Array:
    """Return a copy in double precision, with at least one axis."""
    widened = cast(array, "complex128" if is_complex(array) else "float64")
    return widened if widened.ndim else widened.reshape(1)


def to_host(array: Array) -> Array:
    if not is_torch(array):
        return array if library(array) is np else array.get()
    unknown_to_numpy = is_float(array) and array.element_size() < 4
    return (array.float() if unknown_to_numpy else array).detach().cpu().resolve_conj().numpy()


def beside(array: Array, other: Array) -> Array:
    """Return `array` in the library of `other` and on its device."""
    module = library(other)
    if library(array) is not module:
        array = np.array(to_host(array), order="C")
    if is_torch(other):
        return module.as_tensor(array, device=other.device)
    return module.asarray(array)


@functools.lru_cache(maxsize=16)
def _sampled_positions(count: int) -> Array:
    return np.sort(np.random.default_rng(0).integers(count, size=SAMPLE_SIZE))


def sample(array: Array) -> Array:
    """Return some of the elements, in order and from all over the array, as doubles on the host."""
    flat = array.reshape(-1)
    if size(array) > SAMPLE_SIZE:
        flat = flat[beside(_sampled_positions(size(array)), array)]
    host = to_host(wide(flat))
    return abs(host) if is_complex(array) else host


def magnitude(array: Array, quantile: float = 0.9) -> float:
    """Return a quantile of the absolute values that are finite and not zero, or 0 if there is none."""
    values = abs(sample(array))
    values = values[np.isfinite(values) & (values > 0)]
    return float(np.quantile(values, quantile, method="lower")) if values.size else 0.0


def positions(count: int, other: Array) -> Array:
    return library(other).arange(count, **({"device": other.device} if is_torch(other) else {}))


def differs(first: Array, second: Array) -> Array:
    """Return where two arrays differ. NaN equals NaN."""
    if type_name(first).startswith("float8"):
        first, second = wide(first), wide(second)
    return (first != second) & ((first == first) | (second == second))


def same(first: Array, second: Array) -> bool:
    return tuple(first.shape) == tuple(second.shape) and not differs(first, beside(second, first)).any()


def leaves(tree: Any) -> list[Any]:
    """Return what nested tuples, lists and dicts hold."""
    if isinstance(tree, tuple | list | dict):
        return [leaf for branch in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(branch)]
    return [tree]


def with_arrays(tree: Any, replacements: Iterator[Array]) -> Any:
    """Return `tree` with its arrays replaced, in the order of `leaves`."""
    if library(tree):
        return next(replacements)
    if not any(map(library, leaves(tree))):
        return tree
    if isinstance(tree, dict):
        return {key: with_arrays(branch, replacements) for key, branch in tree.items()}
    branches = [with_arrays(branch, replacements) for branch in tree]
    return type(tree)(*branches) if hasattr(tree, "_fields") else type(tree)(branches)


def synchronize(arrays: Sequence[Array]) -> None:
    """Wait for every stream of the GPUs that hold these arrays."""
    for array in arrays:
        if library(array).__name__ == "cupy":
            array.device.synchronize()
        elif is_torch(array) and array.is_cuda:
            library(array).cuda.synchronize(array.device)


def poison_free_memory(outputs: Sequence[Array]) -> None:
    """Fill the blocks that the allocator will next hand out for such outputs, since one may hold the right answer."""
    blocks = []
    for output in outputs:
        module = library(output)
        device = {"device": output.device} if is_torch(output) else {}
        byte_count = size(output) * output.itemsize
        for _ in range(8 if byte_count < 1 << 24 else 3):
            # All ones is NaN in every floating-point format.
            blocks.append(module.full((byte_count,), 255, dtype=module.uint8, **device))
    synchronize(outputs)


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Turn off PyTorch's TF32, which would loosen a reference, and restore the switches afterwards."""
    with contextlib.ExitStack() as restore:
        if torch := sys.modules.get("torch"):
            matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
            # From PyTorch 2.9 there are two sets of switches. Setting an old one keeps both in step, but reading
            # it raises an error if the user has set a new one.
            with contextlib.suppress(RuntimeError):
                if (precision := torch.get_float32_matmul_precision()) != "highest":
                    restore.callback(torch.set_float32_matmul_precision, precision)
                    torch.set_float32_matmul_precision("highest")
            with contextlib.suppress(RuntimeError):
                if cudnn.allow_tf32:
                    restore.callback(setattr, cudnn, "allow_tf32", True)
                    cudnn.allow_tf32 = False
            for holder in (matmul, cudnn.conv, cudnn.rnn) if hasattr(cudnn, "conv") else ():
                if holder.fp32_precision == "tf32":
                    restore.callback(setattr, holder, "fp32_precision", "tf32")
                    holder.fp32_precision = "ieee"
        yield
