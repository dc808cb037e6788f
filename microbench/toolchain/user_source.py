"""Compiles a user's CUDA C++ as it is written: with NVRTC if that can, since it is quicker, and otherwise with nvcc."""

import importlib.util
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from microbench.core.errors import MicrobenchError, SkipError
from microbench.toolchain import nvcc, nvrtc

_LIBRARY_HEADERS = Path(__file__).with_name("include")
_HOSTED = _LIBRARY_HEADERS / "hosted"
_SHOWN_LINES, _SHOWN_COLUMNS = 12, 240
_ERROR = re.compile(r"\b(error|fatal)\b[^:\n]*:")
_MISSING_HEADER = re.compile(r'(?:cannot|could not) open source file "([^"]+)"|fatal error: (.+): No such file')
_PYTORCH_HEADERS = ("torch/", "ATen/", "c10/")
_UNDEFINED = re.compile(r'identifier "(\w+)" is undefined')
_NEEDS_LINKING = re.compile(r"Unresolved extern function|requires separate compilation mode")
_UNUSED_BY_KERNELS = re.compile(r"-O\d|-c|-g|-[lL](?!ineinfo|to)\S+")  # in nvcc, these only affect host code
_NVCC_ONLY = re.compile(r"--?(expt-[\w-]+|extended-lambda)")
_NVRTC_ONLY = ("--device-as-default-execution-space", "-default-device")
# A kernel that was cut out of a larger file often lacks these headers.
_FORGOTTEN_HEADERS = {
    r"uint|ushort|ulong": "sys/types.h",
    r"u?int(8|16|32|64|ptr)_t": "stdint.h",
    r"(FLT|DBL)_(MAX|MIN|EPSILON)": "float.h",
    r"U?(INT|LLONG)_(MAX|MIN)": "limits.h",
    r"INFINITY|NAN|M_PI": "math.h",
    r"(__)?half2?|__half2\w+|__float2half\w*": "cuda_fp16.h",
    r"(__)?nv_bfloat162?": "cuda_bf16.h",
    r"printf": "stdio.h",
    r"assert": "assert.h",
}
# CUDA 13 removed these from the host's API. Host code is only parsed, so any name of the same type will do.
_REMOVED_NAME = re.compile(r'(?:identifier|"cudaDeviceProp" has no member) "(\w+)"')
_REMOVED_FIELDS = "clockRate memoryClockRate computeMode deviceOverlap kernelExecTimeoutEnabled"
_STAND_INS = {
    "cudaThreadSynchronize": "cudaDeviceSynchronize",
    "cudaThreadExit": "cudaDeviceReset",
    "cudaThreadSetLimit": "cudaDeviceSetLimit",
    "cudaThreadSetCacheConfig": "cudaDeviceSetCacheConfig",
    **dict.fromkeys(_REMOVED_FIELDS.split(), "pciDomainID"),
}


@dataclass(frozen=True)
class Source:
    """CUDA C++ and its options. Its quoted includes are searched for in `folder`."""

    text: str
    name: str
    folder: Path
    flags: Sequence[str] = ()
    instances: Sequence[str] = ()  # the templates to instantiate, such as "scale<float>"


@dataclass(frozen=True)
class Built:
    cubin: bytes
    compiler: str
    log: str
    notes: Sequence[str] = ()


def compile_source(source: Source, target: str) -> Built:
    """Compile for a target such as "sm_90a". Nothing is cached, since any header may have been edited."""
    if not source.text.strip():
        raise MicrobenchError("There is no source. Write a __global__ function.")
    try:
        return _with_repairs(_by_nvrtc, source, target)
    except MicrobenchError as error:
        rejection = str(error)
    try:
        return _with_repairs(_by_nvcc, source, target)
    except SkipError as error:
        raise MicrobenchError(f"{_brief(source, rejection)}\nOnly NVRTC was tried. {error}") from None
    except MicrobenchError as error:
        raise MicrobenchError(_brief(source, str(error))) from None


def assemble(ptx: str, target: str, flags: Sequence[str] = ()) -> Built:
    """Compile a whole PTX module. This uses nvJitLink, which both CUDA extras install."""
    from cuda.bindings import nvjitlink

    options = [f"-arch={target}", "-lineinfo", *flags]
    try:
        linker = nvjitlink.create(len(options), options)
    except nvjitlink.nvJitLinkError as error:
        raise MicrobenchError(f"nvJitLink rejects the options {' '.join(options)} ({error}).") from None
    try:
        data = ptx.encode() + b"\n\0"  # without a final newline, nvJitLink can overrun its buffer
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, data, len(data), "the PTX")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
    except nvjitlink.nvJitLinkError:
        log = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        errors = first_lines(log.rstrip(b"\0").decode(errors="replace"))
        raise MicrobenchError(f"The PTX does not compile for {target}:\n{errors}") from None
    finally:
        nvjitlink.destroy(linker)
    return Built(bytes(cubin), "nvJitLink {}.{}".format(*nvjitlink.version()), "")


def first_lines(log: str) -> str:
    """Return the start of a compiler's messages, and a count of the rest."""
    lines = [line for line in log.splitlines() if line.strip()]
    shown = [line if len(line) <= _SHOWN_COLUMNS else f"{line[:_SHOWN_COLUMNS]}..." for line in lines[:_SHOWN_LINES]]
    rest = [f"... and {len(lines) - len(shown)} more lines."] if len(lines) > len(shown) else []
    return "\n".join([*shown, *rest])


def _brief(source: Source, message: str) -> str:
    if missing := _MISSING_HEADER.search(message):
        header = missing[1] or missing[2]
        remedy = 'Put it beside the source, or name its folder, as in flags="-Iinclude".'
        if header.startswith(_PYTORCH_HEADERS):
            remedy = (
                "For a PyTorch extension, pass only the kernels, without PyTorch's headers and the code that uses "
                'them. Name a template\'s instance as in kernel="scale<float>". Or extract the cubin of the built '
                "extension with `cuobjdump -xelf all`, and pass that."
            )
        return f"{source.name} needs the header {header}, which was not found. {remedy}"
    if "when compiling for multiple GPU code instances" in message:
        return "The options name more than one target. Leave out -gencode, and name each architecture with `arch`."
    heading, *lines = message.splitlines()
    first_error = next((index for index, line in enumerate(lines) if _ERROR.search(line)), 0)  # warnings may precede it
    errors = first_lines("\n".join(lines[first_error:]))
    return f"{heading}\n{errors}".strip()


def _with_repairs(compiler: Callable[..., dict[str, str]], source: Source, target: str) -> Built:
    """Compile, and try again for as long as the errors suggest a repair that keeps the kernels' meaning."""
    flags = [flag for flag in source.flags if not _UNUSED_BY_KERNELS.fullmatch(flag)]
    repairs: dict[str, str] = {}
    while True:
        try:
            result = compiler(source, target, ["--generate-line-info", *repairs, *flags])
        except MicrobenchError as error:
            suggested = dict(_repairs(str(error)))
            if suggested.keys() <= repairs.keys():
                raise
            repairs |= suggested
        else:
            return Built(bytes.fromhex(result["cubin"]), result["compiler"], result["log"], list(repairs.values()))


def _repairs(log: str) -> Iterator[tuple[str, str]]:
    """Yield each compiler option that may mend an error in the log, with a note for the user."""
    for name in _UNDEFINED.findall(log):
        for pattern, header in _FORGOTTEN_HEADERS.items():
            if re.fullmatch(pattern, name):
                yield f"--pre-include={header}", f"The source needs `<{header}>`, so that was included."
    if _NEEDS_LINKING.search(log):
        yield "--relocatable-device-code=true", "A kernel calls code elsewhere, so this is unlinked relocatable code."
    for name in _REMOVED_NAME.findall(log):
        if name in _STAND_INS:
            yield f"-D{name}={_STAND_INS[name]}", f"The host code uses `{name}`, which CUDA 13 no longer has."


def _by_nvrtc(source: Source, target: str, flags: Sequence[str]) -> dict[str, str]:
    from cuda import pathfinder

    installed = map(pathfinder.find_nvidia_header_directory, ("cudart", "cccl", "nvcc"))
    folders = [*_folders(source), *filter(None, installed), _HOSTED]
    options = [flag for flag in _joined(flags) if not _NVCC_ONLY.fullmatch(flag)]
    options += [f"--include-path={folder}" for folder in folders]
    return nvrtc.compile_text(source.name, source.text, target, options, source.instances)


def _by_nvcc(source: Source, target: str, flags: Sequence[str]) -> dict[str, str]:
    # Taking a kernel's address instantiates it.
    uses = [f"auto microbench_instance{index} = &{name};" for index, name in enumerate(source.instances)]
    # These two only allow more programs, and most projects that need them set them in their build files.
    options = ["--expt-relaxed-constexpr", "--extended-lambda", *(flag for flag in flags if flag not in _NVRTC_ONLY)]
    text = "\n".join([source.text, *uses])
    return nvcc.compile_text(source.name, text, target, _folders(source), options)


def _folders(source: Source) -> list[Path]:
    """Return the folders of the source's own headers, of microbench's, and of CuPy's, such as <cupy/complex.cuh>."""
    cupy = importlib.util.find_spec("cupy")
    of_cupy = [Path(cupy.origin).parent / "_core" / "include"] if cupy and cupy.origin else []
    return [source.folder, _LIBRARY_HEADERS, *of_cupy]


def _joined(flags: Sequence[str]) -> list[str]:
    """Write `-I folder` and `-D NAME` as one word each, as NVRTC needs them."""
    words = iter(flags)
    return [word + next(words, "") if word in ("-I", "-D", "-U") else word for word in words]
