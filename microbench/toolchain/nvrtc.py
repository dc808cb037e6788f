"""Compiles CUDA C++ to a cubin with NVRTC."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from microbench.core.errors import MicrobenchError
from microbench.toolchain import cache
from microbench.toolchain.source import Cuda

INSTALL_HINT = 'Install the CUDA extra from the checkout: pip install ".[cu13]", or ".[cu12]" for drivers before 580.'


@functools.cache
def _library() -> tuple[Any, str]:
    """Return the NVRTC bindings, and the identity of their shared library for the cache key."""
    try:
        from cuda import pathfinder
        from cuda.bindings import nvrtc

        path = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
    except (ImportError, RuntimeError) as error:
        raise MicrobenchError(f"NVRTC cannot be loaded ({error}). {INSTALL_HINT}") from None
    return nvrtc, cache.file_identity(Path(path)) if path else ""


def library_identity() -> str:
    """Return a string that changes with NVRTC's file, even for a patch release that reports the same version."""
    return _library()[1]


def version() -> tuple[int, int]:
    _, major, minor = _library()[0].nvrtcVersion()
    return major, minor


def target_for(arch: int) -> str:
    """Return the target with the most features that runs on this architecture, such as "sm_90a" for 90."""
    supported = _library()[0].nvrtcGetSupportedArchs()[1]
    if arch in supported:
        return f"sm_{arch}a" if arch >= 90 else f"sm_{arch}"
    # A cubin also runs on later chips of its own major version.
    if older := [known for known in supported if known // 10 == arch // 10 and known < arch]:
        return f"sm_{max(older)}"
    alternatives = f"It supports {', '.join(map(str, supported))}; the cu12 extra also supports older chips"
    remedy = "Upgrade nvidia-cuda-nvrtc" if arch > max(supported) else alternatives
    raise MicrobenchError("NVRTC {}.{} cannot compile for sm_{}. {}.".format(*version(), arch, remedy))


def compile_cuda(code: Cuda, target: str) -> dict[str, str]:
    """Return the "cubin" in hex, the "ptx", the compiler's "log" and the name of the "compiler"."""
    files = code.files()
    options = [f"--gpu-architecture={target}", "--std=c++17", "--ptxas-options=-v", *code.flags]
    options += [f"-D{name}={value}" for name, value in code.defines.items()]
    if version() >= (12, 9):
        options.append("--no-cache")  # NVRTC's own cache skips ptxas, whose log the contracts read
    return cache.get_or_compute(
        ["nvrtc", library_identity(), version(), files, options], lambda: _compile(files, options)
    )


def compile_text(name: str, text: str, target: str, flags: Sequence[str], instances: Sequence[str]) -> dict[str, str]:
    """Like `compile_cuda`, but with no cache, and with the named kernel templates instantiated."""
    standard = [] if any(flag.lstrip("-").startswith("std") for flag in flags) else ["--std=c++17"]
    no_cache = ["--no-cache"] if version() >= (12, 9) else []
    options = [f"--gpu-architecture={target}", "--ptxas-options=-v", *standard, *flags, *no_cache]
    return _compile({name: text}, options, instances)


def _compile(files: dict[str, str], options: list[str], instances: Sequence[str] = ()) -> dict[str, str]:
    nvrtc = _library()[0]
    source_name, *header_names = map(str.encode, files)
    source, *headers = map(str.encode, files.values())
    _, program = nvrtc.nvrtcCreateProgram(source, source_name, len(headers), headers, header_names)

    def fetch(part: str) -> bytes:
        # The bindings write into the buffer, so it must be a new bytearray and not bytes.
        buffer = bytearray(getattr(nvrtc, f"nvrtcGet{part}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{part}")(program, buffer)
        return bytes(buffer)

    try:
        for instance in instances:
            nvrtc.nvrtcAddNameExpression(program, instance.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace").strip()
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise MicrobenchError(f"{source_name.decode()} does not compile:\n{log}")
        ptx = fetch("PTX").rstrip(b"\0").decode()
        release = re.search(r"\bV(\d+\.\d+\.\d+)", ptx)
        compiler = f"NVRTC {release[1] if release else '{}.{}'.format(*version())}"
        return {"cubin": fetch("CUBIN").hex(), "ptx": ptx, "log": log, "compiler": compiler}
    finally:
        nvrtc.nvrtcDestroyProgram(program)
