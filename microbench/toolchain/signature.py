"""Reads kernel signatures and checks launch arguments against them, since the driver checks nothing."""

import importlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from microbench.core.errors import MicrobenchError
from microbench.toolchain.annotated import function_name
from microbench.toolchain.demangle import demangle

_C_TYPES: dict[str, Any] = {
    "bool": np.bool_,
    "char": np.int8,
    "signed char": np.int8,
    "unsigned char": np.uint8,
    "short": np.int16,
    "unsigned short": np.uint16,
    "int": np.int32,
    "unsigned": np.uint32,
    "unsigned int": np.uint32,
    "long": np.int64,
    "long long": np.int64,
    "unsigned long": np.uint64,
    "unsigned long long": np.uint64,
    "size_t": np.uint64,
    "float": np.float32,
    "double": np.float64,
    "__half": np.float16,
    "__nv_bfloat16": "bfloat16",
}
_QUALIFIERS = re.compile(r"\b(?:const|volatile|__restrict__|__grid_constant__)\b")
_COMMENTS = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_PTX_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)")
_PTX_PARAMETER = re.compile(r"\.([usfb])(\d+)\b[^\[]*(?:\[(\d+)\])?")


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Literal["scalar", "struct", "pointer", "numba array"]
    dtype: np.dtype[Any] | None  # the type of the value or of its elements; None if any element type is accepted


def cuda_signatures(ptx: str, source: str, defines: Mapping[str, str]) -> dict[str, list[Parameter]]:
    """Return each kernel's parameters. The PTX gives their number and width, and the source their names and types."""
    source = _COMMENTS.sub(" ", source)
    aliases = _aliases(source) | dict(defines)
    signatures = {}
    for kernel, ptx_list in _PTX_ENTRY.findall(ptx):
        compiled = [match for item in ptx_list.split(",") if (match := _PTX_PARAMETER.search(item))]
        declarations = _declarations(kernel, source, len(compiled))
        signatures[kernel] = [
            _parameter(index, match, declaration, aliases)
            for index, (match, declaration) in enumerate(zip(compiled, declarations, strict=True))
        ]
    return signatures


def cubin_signature(symbol: str, sizes: Sequence[int], source: str) -> list[Parameter]:
    """Return a kernel's parameters from their sizes, its mangled name and its source, which may be "".

    A parameter whose type none of them gives is a struct of its size.
    """
    source = _COMMENTS.sub(" ", source)
    name, declaration = function_name(symbol), demangle(symbol)
    declarations = _declarations(name.partition("<")[0].rpartition("::")[2], source, len(sizes))
    mangled_types = _split(declaration.rpartition(f"{name.rpartition('::')[2]}(")[2][:-1]) if name != symbol else []
    parameters = []
    for index, size in enumerate(sizes):
        label, spelling, dtype = _declared(index, declarations[index], _aliases(source))
        if len(mangled_types) == len(sizes):
            _, spelling, dtype = _declared(index, f"{mangled_types[index]} unnamed", {})
        if re.fullmatch(r"[^<]*\*[^*]*|.*>[^>]*\*[^>]*", spelling, re.DOTALL) and size == 8:
            parameters.append(Parameter(label, "pointer", dtype if spelling.count("*") == 1 else None))
        elif dtype is not None and dtype.itemsize == size:
            parameters.append(Parameter(label, "scalar", dtype))
        else:
            parameters.append(Parameter(label, "struct", np.dtype(f"V{size}")))
    return parameters


def _aliases(source: str) -> dict[str, str]:
    aliases = {name: c_type for c_type, name in re.findall(r"\btypedef\s+([^;{]+?)\s+(\w+)\s*;", source)}
    return aliases | dict(re.findall(r"\busing\s+(\w+)\s*=\s*([^;]+);", source))


def _declarations(kernel: str, source: str, count: int) -> list[str]:
    """Return the text that declares each of a kernel's parameters, or empty strings if the source does not show it."""
    prototype = re.search(rf"__global__[^;{{]*?\b{re.escape(kernel)}\s*\(([^)]*)\)", source)
    declarations = _split(prototype[1]) if prototype else []
    return declarations if len(declarations) == count else [""] * count


def _split(parameters: str) -> list[str]:
    """Split at the commas that are not between a template's brackets."""
    pieces = [""]
    for piece in parameters.split(","):
        if pieces[-1].count("<") > pieces[-1].count(">"):
            pieces[-1] += f",{piece}"
        else:
            pieces.append(piece)
    return pieces[1:]


def _declared(index: int, declaration: str, aliases: Mapping[str, str]) -> tuple[str, str, np.dtype[Any] | None]:
    """Return a parameter's name, its type without aliases, and the NumPy type of it or of what it points to."""
    parts = re.fullmatch(r"(.*[\s*])(\w+)\s*", declaration, re.DOTALL)
    spelling, name = parts.groups() if parts else (declaration, f"number {index + 1}")
    for _ in range(4):  # aliases of aliases
        spelling = re.sub(r"\w+", lambda word: aliases.get(word[0], word[0]), spelling)
    numpy_type = _C_TYPES.get(" ".join(_QUALIFIERS.sub(" ", spelling).replace("*", " ").split()))
    if numpy_type == "bfloat16":
        importlib.import_module("ml_dtypes")  # registers the type with NumPy; too slow to import for every kernel
    return name, spelling, np.dtype(numpy_type) if numpy_type else None


def _parameter(index: int, compiled: re.Match[str], declaration: str, aliases: Mapping[str, str]) -> Parameter:
    letter, size = compiled[1], int(compiled[2]) // 8
    name, spelling, dtype = _declared(index, declaration, aliases)
    if compiled[3]:
        return Parameter(name, "struct", np.dtype(f"V{size * int(compiled[3])}"))
    if "*" in spelling or ".ptr" in compiled[0]:
        return Parameter(name, "pointer", dtype if spelling.count("*") == 1 else None)
    if dtype is None or dtype.itemsize != size:
        numpy_kind = {"f": "f", "s": "i"}.get(letter, "u")
        dtype = np.dtype(f"{numpy_kind}{size}")
    return Parameter(name, "scalar", dtype)


def bind(
    kernel: str,
    parameters: Sequence[Parameter],
    arguments: Sequence[Any],
    convert: Callable[[Parameter, Any], list[Any]] | None = None,
) -> tuple[Any, ...]:
    """Convert the arguments to exactly typed values for the driver, or raise an error that names the wrong one.

    `convert` replaces the conversion of one argument. It refuses one with a `TypeError` that completes a sentence.
    """
    names = [parameter.name for parameter in parameters]
    if len(arguments) != len(parameters):
        missing = f" Missing: {', '.join(names[len(arguments) :])}." if len(arguments) < len(names) else ""
        prototype = f"{kernel}({', '.join(names)})"
        raise MicrobenchError(f"{prototype} takes {len(names)} arguments, not {len(arguments)}.{missing}")
    values: list[Any] = []
    for parameter, argument in zip(parameters, arguments, strict=True):
        default = by_value if parameter.kind in ("scalar", "struct") else _by_address
        try:
            values += (convert or default)(parameter, argument)
        except TypeError as fault:
            raise MicrobenchError(f"Argument {parameter.name!r} of {kernel} {fault}.") from None
    return tuple(values)


def by_value(parameter: Parameter, argument: Any) -> list[Any]:
    dtype = parameter.dtype
    assert dtype is not None
    if parameter.kind == "struct":
        if isinstance(argument, np.generic) and argument.nbytes == dtype.itemsize:
            return [argument]
        raise TypeError(f"is a struct of {dtype.itemsize} bytes: pass a NumPy record of that size")
    if isinstance(argument, np.generic):
        if argument.dtype == dtype:
            return [argument]
        raise TypeError(f"must be {dtype}, not {argument.dtype}: convert it")
    python_types = {"f": (int, float), "b": (bool,)}.get(dtype.kind, (int,))
    if type(argument) not in python_types:
        raise TypeError(f"must be {dtype}, not {type(argument).__name__}: convert it")
    try:
        with np.errstate(over="raise"):
            return [dtype.type(argument)]
    except (OverflowError, FloatingPointError):
        raise TypeError(f"is {dtype}, which cannot hold {argument}: widen the parameter") from None


def _by_address(parameter: Parameter, argument: Any) -> list[Any]:
    if not hasattr(argument, "__cuda_array_interface__"):
        raise TypeError(f"must be a device array, not {type(argument).__name__}: use gpu.upload()")
    if parameter.dtype is not None and argument.dtype != parameter.dtype:
        raise TypeError(f"must be an array of {parameter.dtype}, not of {argument.dtype}")
    layout = argument.__cuda_array_interface__
    if layout.get("strides") is not None:
        raise TypeError("must be contiguous: copy the slice first")
    address = np.uint64(layout["data"][0])
    if parameter.kind == "pointer":
        return [address]
    if len(layout["shape"]) != 1:
        raise TypeError("must have one dimension: pass array.ravel()")
    length, item_bytes = np.int64(layout["shape"][0]), np.int64(argument.dtype.itemsize)
    # Numba's array record: two owner pointers, item count, item size, data, shape, stride.
    return [np.uint64(0), np.uint64(0), length, item_bytes, address, length, item_bytes]
