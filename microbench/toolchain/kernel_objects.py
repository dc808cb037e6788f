"""Gets the code out of a CuPy, Numba or Triton kernel. Each is known by its attributes, so none is imported."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from microbench.core.errors import MicrobenchError
from microbench.toolchain.annotated import function_name
from microbench.toolchain.user_source import Source

_CUPY_HEADERS = ("cupy/complex.cuh", "cupy/carray.cuh", "cupy/atomics.cuh", "cupy/math_constants.h")


@dataclass(frozen=True)
class KernelCode:
    """One build of a kernel: a cubin, a file or a source, with what only the kernel object knows about it."""

    code: bytes | Path | Source
    compiler: str = ""
    name: str = ""  # the one kernel that is meant, if the code may hold others
    variant: str = ""
    resources: Mapping[str, int] = field(default_factory=dict)
    notes: Sequence[str] = ()


def code_of(kernel: Any) -> list[KernelCode]:
    """Return every build that a kernel object holds."""
    if isinstance(getattr(kernel, "asm", None), Mapping):
        return [_triton_build(kernel)]
    if hasattr(kernel, "device_caches"):
        return _triton_builds(kernel)
    if hasattr(kernel, "fn") and hasattr(kernel, "arg_names"):  # Triton's Autotuner or Heuristics
        builds = code_of(kernel.fn)
        if chosen := getattr(kernel, "best_config", None):
            return _triton_chosen(builds, chosen)
        return builds
    if hasattr(kernel, "dispatcher"):  # Numba's kernel[grid, block]
        return code_of(kernel.dispatcher)
    if hasattr(kernel, "overloads") and hasattr(kernel, "inspect_sass"):
        return _numba_builds(kernel)
    if hasattr(type(kernel), "cached_codes"):
        return _cupy_generated(kernel)
    if all(hasattr(kernel, name) for name in ("code", "options", "file_path")):
        return [_cupy_raw(kernel)]
    raise MicrobenchError(
        f"A {type(kernel).__name__} has no GPU code to show. Pass CUDA C++, a path, a cubin's bytes, "
        "or a CuPy, Numba CUDA or Triton kernel."
    )


def _never_ran(name: str, library: str) -> MicrobenchError:
    return MicrobenchError(f"{name} has no machine code yet: {library} compiles it on its first call. Call it once.")


def _triton_builds(function: Any) -> list[KernelCode]:
    kernels = [kernel for compiled, *_ in function.device_caches.values() for kernel in compiled.values()]
    if not kernels:
        raise _never_ran(function.__name__, "Triton")
    builds = [_triton_build(kernel if hasattr(kernel, "asm") else kernel.result()) for kernel in kernels]
    return list({(build.code, build.variant): build for build in builds}.values())  # each GPU has its own cache


def _triton_build(kernel: Any) -> KernelCode:
    if "cubin" not in kernel.asm:
        raise MicrobenchError("Triton did not compile this kernel for an NVIDIA GPU, so it has no SASS.")
    metadata, source = kernel.metadata, kernel.src
    names = getattr(getattr(source, "fn", None), "arg_names", ())
    constants = getattr(source, "constants", {})
    settings = [kind for kind in getattr(source, "signature", {}).values() if str(kind).startswith("*")]
    settings += [f"{names[at[0]]}={value}" for at, value in constants.items() if isinstance(at, tuple) and len(at) == 1]
    settings += [f"num_warps={metadata.num_warps}", f"num_stages={metadata.num_stages}"]
    resources = {"bytes of dynamic shared memory": metadata.shared}
    return KernelCode(kernel.asm["cubin"], "Triton", variant=f"[{', '.join(settings)}]", resources=resources)


def _triton_chosen(builds: list[KernelCode], config: Any) -> list[KernelCode]:
    """Return the builds with the configuration that the autotuner last chose."""
    settings = {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}
    wanted = {f"{name}={value}" for name, value in settings.items()}
    chosen = [build for build in builds if wanted <= set(build.variant[1:-1].split(", "))]
    if len(chosen) in (0, len(builds)):
        return builds
    note = f"This is the configuration that the autotuner last chose. Pass its `.fn` to see all {len(builds)} builds."
    return [replace(build, notes=[note]) for build in chosen]


def _numba_builds(dispatcher: Any) -> list[KernelCode]:
    if getattr(dispatcher, "targetoptions", {}).get("device"):
        raise MicrobenchError(f"{dispatcher.__name__} is a device function. Pass a kernel that calls it.")
    if not dispatcher.overloads:
        raise _never_ran(dispatcher.__name__, "Numba")
    builds = []
    for kernel in dispatcher.overloads.values():
        cubin = kernel.library.get_cubin()
        builds.append(KernelCode(bytes(getattr(cubin, "code", cubin)), "Numba", kernel.entry_name))
    return builds


def _cupy_raw(kernel: Any) -> KernelCode:
    name = getattr(kernel, "name", "")
    if kernel.file_path:
        return KernelCode(Path(os.fsdecode(kernel.file_path)), name=name)
    instances = getattr(kernel, "name_expressions", None) or ()
    if name.startswith("_Z") and not instances:  # a RawModule's function no longer knows its name expression
        instances = [function_name(name)]
    return _cupy_build(kernel.code, kernel.options, instances, name)


def _cupy_generated(kernel: Any) -> list[KernelCode]:
    with warnings.catch_warnings(action="ignore"):  # CuPy warns if there are none
        codes = kernel.cached_codes
    if not codes:
        raise _never_ran(kernel.name, "CuPy")
    options = getattr(kernel, "options", None) or getattr(kernel, "kwargs", {}).get("options", ())
    options = [*options, *(f"--pre-include={header}" for header in _CUPY_HEADERS)]
    builds = []
    for types, code in codes.items():
        variant = ", ".join(getattr(kind, "__name__", str(kind)) for kind in types)
        builds.append(_cupy_build(code, options, variant=f"[{variant}]"))
    return builds


def _cupy_build(
    code: str, options: Sequence[str], instances: Sequence[str] = (), name: str = "", variant: str = ""
) -> KernelCode:
    """CuPy keeps no cubin, so describe its source with the options that CuPy adds to the user's."""
    flags = [flag for flag in options if not flag.lstrip("-").startswith("ftz")]
    flags += ["--ftz=true", "--device-as-default-execution-space"]
    source = Source(code, "cupy.cu", Path.cwd(), flags, list(instances))
    note = "CuPy keeps no cubin, so its source was compiled again with its options, which include `--ftz=true`."
    return KernelCode(source, name=name, variant=variant, notes=[note])
