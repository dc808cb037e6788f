"""Defines `explain`, which counts what a user's kernel does, with no hardware counters and with or without a GPU."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from microbench.core.choices import choice
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError, NoCardError
from microbench.core.paths import user_path
from microbench.explore import sass
from microbench.gpu import cupti, in_process
from microbench.kernels import arguments, capture, recorder
from microbench.kernels.capture import KernelRecord
from microbench.kernels.cubin_module import CubinModule
from microbench.kernels.emulation import emulate, emulate_saved
from microbench.kernels.explanation import Explanation
from microbench.kernels.prediction.scenario import CACHES
from microbench.kernels.report import KernelReport
from microbench.kernels.sampling import DEFAULT_LIMIT
from microbench.kernels.sm90 import chip
from microbench.kernels.target import Target, require_emulated
from microbench.toolchain import nvrtc, user_source
from microbench.toolchain.annotated import Kernel
from microbench.toolchain.demangle import demangle
from microbench.toolchain.kernel_objects import KernelCode
from microbench.toolchain.user_source import Source

_GPU_WITHOUT_CARD = "h200"
_ZIP_MAGIC = b"PK\x03\x04"


def explain(
    code: Any,
    kernel: str | None = None,
    grid: int | Sequence[int] | None = None,
    block: int | Sequence[int] | None = None,
    args: Sequence[Any] = (),
    *,
    shared_bytes: int = 0,
    gpu: str | Device | None = None,
    cache: str = "warm",
    flags: Sequence[str] = (),
    all_blocks: bool = False,
    limit: float = 1,
    store: str | Path | None = None,
) -> Explanation:
    """Count what a kernel does, predict its time, find its faults, and say what to change, with no hardware counters.

    Sampled blocks of the real machine code are emulated on the CPU. Only sm_90 is emulated.

    Args:
        code: On a GPU, a callable, which is called once, and each kernel that it launches is explained. With or without
            one: CUDA C++, PTX, the path of either or of a cubin, a cubin's bytes, or the path of a saved capture.
        kernel: The kernel's name, if the code has several. For a callable or a capture, a part of the names to explain.
        grid: The number of blocks, as one to three numbers.
        block: The number of threads in a block, likewise.
        args: The kernel's arguments: NumPy arrays for pointers, and NumPy scalars for values. They are not changed.
            For a CUtensorMap, pass what `tensor_map` returns. A callable is called with them.
        shared_bytes: The size of a block's dynamic shared memory.
        gpu: The recorded GPU to answer for. The default is the capture's, or else the visible one, or else "h200".
            A `Device` gets counts even if nothing is recorded for it.
        cache: What L2 holds when the predicted launch starts: "warm" for what the same launch has just left there, as
            when it is launched back to back, or "cold" for nothing.
        flags: Options for the compiler, such as "-DTILE=32".
        all_blocks: Emulate every block, in order, instead of a sample. This takes as long as the grid is large.
        limit: How long one block may be, as a multiple of the default, which is about 10 seconds of emulation.
        store: The results folder in which the GPU is recorded.

    Raises:
        MicrobenchError: The arguments or the launch shape do not fit the kernel, the code is not for sm_90, a capture
            is damaged, or a kernel that was given as code does not end.

    Example:
        >>> import numpy as np
        >>> source = "__global__ void spread(float* x) { x[8 * threadIdx.x] = 1; }"
        >>> report = microbench.explain(source, "spread", 1, 32, (np.zeros(256, np.float32),), gpu="h200")
        >>> report.summary["global_store_sectors"]
        32
    """
    if not isinstance(args, tuple | list):
        raise MicrobenchError(f"args must be a tuple, not a {type(args).__name__}. For one argument, write (x,).")
    if kernel is not None and not isinstance(kernel, str):
        raise MicrobenchError(
            f"The kernel's name must be a str, not {kernel!r}. Write explain(code, name, grid, block, args)."
        )
    if isinstance(limit, bool) or not isinstance(limit, int | float) or not 0 < limit < 1e6:
        raise MicrobenchError(f"limit must be a number above 0, such as 10 for ten times the default, not {limit!r}.")
    cache = choice("cache", cache, CACHES)
    work_limit = round(limit * DEFAULT_LIMIT)
    describes_launch = grid is not None or block is not None or shared_bytes or flags
    if callable(code) and not describes_launch:
        return _on_card(functools.partial(code, *args), kernel or "", gpu, cache, all_blocks, work_limit, store)
    if callable(code):
        raise MicrobenchError(
            "A callable launches its own kernels, so it takes no launch shape or flags. Pass the whole launch, as in "
            "explain(lambda: kernel[grid, block](x))."
        )
    (given,) = sass.code_from(code)
    if isinstance(given.code, Path) and _looks_like_capture(path := user_path(given.code)):
        if describes_launch or args or all_blocks:
            raise MicrobenchError(
                f"{path} is a capture, which holds its launch and its blocks. Pass only gpu or kernel."
            )
        return _from_capture(path, kernel or "", gpu, cache, store)
    target = _target(gpu, cache, store)
    device = target.device
    if not arguments.is_whole_number(shared_bytes):
        raise MicrobenchError(f"shared_bytes must be a whole number of bytes, not {shared_bytes!r}.")
    module, source, notes = _module(given, kernel, sass.split_flags(flags))
    symbol = _symbol(module, kernel)
    if grid is None or block is None:
        raise MicrobenchError("Code needs a launch shape and arguments. Write explain(code, name, grid, block, args).")
    shape = arguments.shape_of("grid", grid), arguments.shape_of("block", block), int(shared_bytes)
    launch = arguments.launch_from(module, symbol, source, shape, args, device)
    emulation = emulate(KernelRecord(name=demangle(symbol), notes=notes), launch, device, all_blocks, work_limit)
    if emulation.never_ends:
        raise MicrobenchError(" ".join([emulation.reason, *map(str, emulation.problems[:2])]))
    return Explanation(
        [KernelReport(emulation, target, device)], arguments.placed_arrays(launch, module.parameters(symbol), args)
    )


def _target(gpu: str | Device | None, cache: str, store: str | Path | None) -> Target:
    if isinstance(gpu, Device):
        return Target(gpu, store, cache)
    if gpu is not None:
        return Target.named(gpu, store, cache)
    try:
        return Target(in_process.current_device(), store, cache)
    except NoCardError:
        return Target.named(_GPU_WITHOUT_CARD, store, cache)


def _on_card(
    call: Callable[[], object],
    wanted: str,
    gpu: str | Device | None,
    cache: str,
    all_blocks: bool,
    limit: int,
    store: str | Path | None,
) -> Explanation:
    try:
        card = in_process.current_card()
    except NoCardError as error:
        remedy = (
            "Without a GPU, pass the kernel's source or cubin with its launch shape and arguments, or a saved capture."
        )
        raise NoCardError(error.cause, remedy) from None
    require_emulated(card.device)
    target = _target(gpu, cache, store)
    try:
        emulations = recorder.Recorder(card, target.device, wanted, all_blocks, limit).record(call)
    except cupti.CuptiUnavailableError as error:
        raise MicrobenchError(
            f"Launches cannot be captured, since {error}. Use a fresh process, or pass the kernel's source."
        ) from None
    if not emulations:
        which = f"no kernel whose name has {wanted!r} in it" if wanted else "no kernel"
        raise MicrobenchError(
            f"The call launched {which}. Pass a function that does GPU work, as in explain(lambda: f(x))."
        )
    return Explanation([KernelReport(emulation, target, card.device) for emulation in emulations])


def _looks_like_capture(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return path.suffix.lower() == ".zip" or file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC
    except OSError:
        return path.suffix.lower() == ".zip"


def _from_capture(
    path: Path, wanted: str, gpu: str | Device | None, cache: str, store: str | Path | None
) -> Explanation:
    captures, captured_on = capture.load(path)
    target = _target(captured_on if gpu is None else gpu, cache, store)
    chosen = [one for one in captures if wanted in one.record.name]
    if not chosen:
        names = sass.kernel_names([Kernel(name, {}, []) for name in dict.fromkeys(one.record.name for one in captures)])
        raise MicrobenchError(f"{path} has no kernel whose name has {wanted!r} in it. Choose from: {names or 'none'}.")
    return Explanation([KernelReport(emulate_saved(one, target.device), target, captured_on) for one in chosen])


def _module(given: KernelCode, name: str | None, flags: list[str]) -> tuple[CubinModule, Source | None, list[str]]:
    """Return the cubin of some code, the source that it was compiled from, and the compiler's notes."""
    code = sass.read_code(given.code)[0] if isinstance(given.code, Path) else given.code
    if isinstance(code, bytes):
        sass.require_cubin(code, flags)
        return CubinModule(code), None, []
    target = nvrtc.target_for(chip.ARCH)
    if sass.ptx_target(code.text):
        return CubinModule(user_source.assemble(code.text, target, flags).cubin), None, []
    source = replace(code, flags=[*code.flags, *flags], instances=[name] if name and "<" in name else [])
    built = user_source.compile_source(source, target)
    return CubinModule(built.cubin), source, list(built.notes)


def _symbol(module: CubinModule, name: str | None) -> str:
    kernels = [Kernel(symbol, {}, []) for symbol in module.kernels]
    if not kernels:
        raise MicrobenchError(
            'This code has no kernel. Write a __global__ function, or name an instance such as "f<float>".'
        )
    found = sass.named(kernels, name, instantiated=True) if name else kernels
    if len(found) > 1:
        raise MicrobenchError(f"The code has several kernels. Name one of them: {sass.kernel_names(found)}.")
    return found[0].symbol
