"""Makes a launch from a cubin, a launch shape and NumPy arguments, and refuses what a GPU would refuse or misread."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.kernels.cubin_module import CubinModule
from microbench.kernels.launch import Launch, Shape
from microbench.kernels.memory import FIRST_ARGUMENT, SPACING, GlobalMemory, Region
from microbench.kernels.occupancy import launch_fault
from microbench.kernels.sm90 import tensor_maps
from microbench.kernels.tensor_map import TensorMapArgument
from microbench.toolchain import signature
from microbench.toolchain.annotated import function_name
from microbench.toolchain.signature import Parameter
from microbench.toolchain.user_source import Source


class PlacedArray(NamedTuple):
    address: int
    size: int  # in bytes
    dtype: np.dtype[Any]


def placed_arrays(
    launch: Launch, layout: Sequence[tuple[int, int]], arguments: Sequence[Any]
) -> dict[int, PlacedArray]:
    """Return where each array is in the emulator's memory, by its position among the arguments."""
    return {
        index: PlacedArray(
            int.from_bytes(launch.parameters[offset : offset + size], "little"), array.nbytes, array.dtype
        )
        for index, ((offset, size), array) in enumerate(zip(layout, arguments, strict=False))
        if isinstance(array, np.ndarray) and len(layout) == len(arguments)
    }


def shape_of(name: str, given: Any) -> Shape:
    """Return a grid or a block as three numbers."""
    sizes = list(given) if isinstance(given, tuple | list | np.ndarray) else [given]
    if not 1 <= len(sizes) <= 3 or not all(map(is_whole_number, sizes)):
        raise MicrobenchError(f"The {name} must be one to three whole numbers, such as (32, 8), not {given!r}.")
    x, y, z = *map(int, sizes), *[1] * (3 - len(sizes))
    return x, y, z


def is_whole_number(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def launch_from(
    module: CubinModule,
    symbol: str,
    source: Source | None,
    shape: tuple[Shape, Shape, int],
    arguments: Sequence[Any],
    device: Device,
) -> Launch:
    """`shape` is the grid, the block and the bytes of dynamic shared memory."""
    module.require_supported(symbol)
    layout, name = module.parameters(symbol), function_name(symbol)
    parameters = signature.cubin_signature(symbol, [size for _, size in layout], source.text if source else "")
    values = signature.bind(name, parameters, arguments, _checked)
    arrays = {index: value for index, value in enumerate(values) if isinstance(value, np.ndarray)}
    maps = {index: value for index, value in enumerate(values) if isinstance(value, TensorMapArgument)}
    arrays |= {index: value.array for index, value in maps.items()}
    addresses, regions = _place(arrays, [parameter.name for parameter in parameters])
    packed = bytearray(max((offset + size for offset, size in layout), default=0))
    for index, (offset, size) in enumerate(layout):
        value = np.uint64(addresses[index]) if index in arrays else values[index]
        packed[offset : offset + size] = maps[index].at(addresses[index]).encode() if index in maps else value.tobytes()
    constants, variables = module.link(symbol)
    memory = GlobalMemory([*regions, *variables])
    launch = Launch(module.machine_code(symbol, source), *shape, bytes(packed), constants, memory)
    most, exact = module.block_bounds(symbol)
    if most and launch.threads_per_block > math.prod(most):
        raise MicrobenchError(
            f"{name} has launch bounds of {math.prod(most)} threads. Use a block of at most that many."
        )
    if exact and launch.block != exact:
        raise MicrobenchError(f"{name} was compiled for a block of {exact}, not {launch.block}. Launch it with that.")
    if fault := launch_fault(launch, device):
        raise MicrobenchError(fault)
    return launch


def _checked(parameter: Parameter, argument: Any) -> list[Any]:
    dtype = parameter.dtype
    may_be_pointer = parameter.kind == "pointer" or (parameter.kind == "struct" and dtype == np.dtype("V8"))
    if hasattr(argument, "__cuda_array_interface__"):
        raise TypeError("is on the GPU: pass a NumPy array, or explain the launch itself, as in explain(lambda: ...)")
    takes_tensor_map = parameter.kind == "struct" and dtype == np.dtype(f"V{tensor_maps.SIZE_BYTES}")
    if isinstance(argument, TensorMapArgument):
        if not takes_tensor_map:
            raise TypeError("cannot be a tensor map: declare it as const __grid_constant__ CUtensorMap")
        return [argument]
    if takes_tensor_map and not isinstance(argument, np.generic):
        raise TypeError(
            f"has {tensor_maps.SIZE_BYTES} bytes: pass microbench.tensor_map(array, box) for a CUtensorMap, or else a "
            "NumPy record of that size"
        )
    if argument is None and may_be_pointer:
        return [np.uint64(0)]
    if isinstance(argument, np.ndarray) and may_be_pointer:
        if argument.dtype.hasobject or not argument.dtype.isnative or not argument.flags.c_contiguous:
            raise TypeError("must hold plain numbers in C order: pass np.ascontiguousarray of it, with a native dtype")
        if parameter.kind == "pointer" and dtype is not None and not _can_stand_for(argument.dtype, dtype):
            raise TypeError(
                f"must be an array of {dtype}, not of {argument.dtype}: convert it with astype, or use view"
            )
        return [argument]
    if parameter.kind == "pointer":
        raise TypeError(f"is a pointer, so it takes a NumPy array or None, not {type(argument).__name__}")
    assert dtype is not None
    if parameter.kind == "struct" and not (isinstance(argument, np.generic) and argument.nbytes == dtype.itemsize):
        given = f"{argument.dtype}" if isinstance(argument, np.generic) else f"a Python {type(argument).__name__}"
        choices = {4: "np.int32 or np.float32", 8: "an array, np.int64 or np.float64"}.get(dtype.itemsize)
        raise TypeError(
            f"has {dtype.itemsize} bytes, so it cannot be {given}: pass {choices or 'a record of that size'}"
        )
    if isinstance(argument, np.integer) and dtype.kind in "iu" and argument.itemsize == dtype.itemsize:
        argument = int(argument)  # either sign will do, if the value fits
    return signature.by_value(parameter, argument)


def _can_stand_for(given: np.dtype[Any], declared: np.dtype[Any]) -> bool:
    """Whether a kernel can mean to read an array as the declared type: as it is, as its bits, or as bytes."""
    holds_bits = declared.kind in "iub" or declared.itemsize == 2
    same_bits = holds_bits and given.kind in "iub" and given.itemsize == declared.itemsize
    return given == declared or same_bits or (declared.kind in "iu" and declared.itemsize == 1)


def _place(arrays: dict[int, np.ndarray[Any, Any]], names: list[str]) -> tuple[dict[int, int], list[Region]]:
    """Give each array an address. Those that overlap in NumPy, as in an in-place call, still overlap."""
    groups: list[list[int]] = []
    for index in sorted(arrays, key=lambda index: byte_bounds(arrays[index])):
        if groups and byte_bounds(arrays[index])[0] < max(byte_bounds(arrays[other])[1] for other in groups[-1]):
            groups[-1].append(index)
        else:
            groups.append([index])
    addresses: dict[int, int] = {}
    regions = []
    for group in sorted(groups, key=min):
        start, low = FIRST_ARGUMENT + min(group) * SPACING, byte_bounds(arrays[group[0]])[0]
        addresses |= {index: start + byte_bounds(arrays[index])[0] - low for index in group}
        pieces = [(addresses[index], arrays[index].reshape(-1).view(np.uint8)) for index in group]
        name = " and ".join(f"argument {names[index].removeprefix('number ')}" for index in sorted(group))
        regions.append(Region.joining(pieces, name))
    return addresses, regions
