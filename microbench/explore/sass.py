"""Defines `sass`, which shows the machine code of a user's kernels."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from microbench.core.errors import MicrobenchError, NoCardError
from microbench.display.markup import standalone
from microbench.explore.sass_diff import SassDiff
from microbench.gpu import in_process
from microbench.toolchain import nvrtc, user_source
from microbench.toolchain.annotated import Compiled, Kernel, annotate, function_name
from microbench.toolchain.elf import CubinFile
from microbench.toolchain.kernel_objects import KernelCode, code_of
from microbench.toolchain.source import TEXT_NAME
from microbench.toolchain.user_source import Built, Source

_ARCH_WITHOUT_GPU = 90
_ELF_MAGIC = b"\x7fELF"
_LOOKS_LIKE_PATH = re.compile(r"[^\s;{}#]+|(?!//|/\*)[^\n;{}#]+\.(cu|cuh|cubin|ptx|cpp|cc|h|hpp)")
_COMMENTS = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_PTX_TARGET = re.compile(r"\s*\.version\s+[\d.]+\s+\.target\s+sm_(\d+)([af]?)")
_KERNEL_TEMPLATE = re.compile(r"\btemplate\s*<[^;{}]*?\b__global__\b[^;{}]*?\b(?!__launch_b|__cluster_d)(\w+)\s*\(")
Arch = int | str | Sequence[int | str] | None


@dataclass(frozen=True, repr=False)
class Sass:
    """The machine code of some kernels, for one or more architectures. It displays itself in a notebook."""

    compiled: Sequence[Compiled]

    @property
    def kernels(self) -> list[Kernel]:
        """Every kernel, with its `name`, `resources` and `opcodes`."""
        return [kernel for build in self.compiled for kernel in build.kernels]

    def __getitem__(self, key: str | int) -> "Sass":
        """Return the listing of the kernels with this name, or of the one at this position in `kernels`."""
        kernels = self.kernels
        if isinstance(key, int):
            return self._only([kernels[key]])
        return self._only(named(kernels, key))

    def _only(self, kernels: Sequence[Kernel]) -> "Sass":
        kept = set(map(id, kernels))
        builds = (replace(one, kernels=[each for each in one.kernels if id(each) in kept]) for one in self.compiled)
        return Sass([build for build in builds if build.kernels])

    def diff(self, other: Any = None) -> SassDiff:
        """Compare this kernel with another, ignoring register numbers, addresses and control bits.

        Args:
            other: A listing, or anything that `sass` takes. Leave it out to compare a listing's two kernels.

        Example:
            >>> before = microbench.sass("__global__ void k(float* x) { *x *= 3; }", 90)
            >>> before.diff("__global__ void k(float* x) { *x += 3; }").opcodes
            {'FADD': (0, 1), 'FMUL': (1, 0)}
        """
        if other is None:
            sides = [self[index] for index in range(len(self.kernels))]
        elif isinstance(other, Sass):
            sides = [self, other]
        else:
            arch = target_arch(self.compiled[0].target)
            sides = [self, Sass([_listing(code, arch, (), ()) for code in code_from(other)])]
        kernels = [(kernel, build.target) for side in sides for build in side.compiled for kernel in build.kernels]
        if len(kernels) != 2:
            raise MicrobenchError(
                f"A diff needs two kernels, and got {len(kernels)}: {kernel_names([kernel for kernel, _ in kernels])}. "
                'Pick each by name or position, as in listing["scale"].diff(listing[1]).'
            )
        (before, before_target), (after, after_target) = kernels
        return SassDiff(before, after, before_target, after_target)

    def __repr__(self) -> str:
        lines = []
        for build in self.compiled:
            lines += [build.warnings, *build.notes]
            for kernel in build.kernels:
                resources = ", ".join(f"{count} {name}" for name, count in kernel.resources.items() if count)
                lines.append(f"{kernel.name} on {build.target}: {resources}")
                for passage in kernel.blocks:
                    if passage.heading:
                        lines.append(f"// {passage.heading}")
                    lines += map(str, passage.code)
        return "\n".join(filter(None, lines))

    def _repr_html_(self) -> str:
        return standalone("explore.html", "sass", self.compiled)._repr_html_()


def sass(source: Any, arch: Arch = None, *, flags: Sequence[str] = (), kernel: Sequence[str] = ()) -> Sass:
    """Return the SASS of some kernels, with source lines and control bits. This needs no GPU.

    Args:
        source: CUDA C++ or a PTX module, the path of either or of a cubin, a cubin's bytes, or a CuPy, Numba or Triton
            kernel. The C++ may be a whole program.
        arch: An architecture, such as 90 or "sm_90", or a list of them. The default is the visible GPU's, or sm_90.
            Code that is already compiled has its own.
        flags: Options for the compiler, such as "-DTILE=32 -Iinclude".
        kernel: The name of the kernel to show, or a list of names. One such as "scale<float>" instantiates a template.

    Returns:
        A listing. Index it by name or position to get one kernel's, and compare two with `diff`.

    Raises:
        MicrobenchError: The source does not compile, or has no kernel.

    Example:
        >>> "FMUL" in repr(microbench.sass("__global__ void scale(float* x) { *x *= 3; }", 90))
        True
    """
    given: Sequence[Any] = arch if isinstance(arch, list | tuple) and arch else [arch or None]
    arches = [None if one is None else target_arch(one) for one in given]
    options = split_flags(flags)
    names = [kernel] if isinstance(kernel, str) else list(kernel or ())
    listing = Sass([_listing(code, one, options, names) for code in code_from(source) for one in arches])
    for asked, build in zip(arches * len(listing.compiled), listing.compiled, strict=False):
        if asked and not asked // 10 * 10 <= target_arch(build.target) <= asked:
            raise MicrobenchError(f"This code is compiled for {build.target}, not sm_{asked}. Leave out `arch`.")
    if not names:
        return listing
    return listing._only([found for name in names for found in named(listing.kernels, name, instantiated=True)])


def target_arch(given: int | str | None = None) -> int:
    """Return the architecture to compile for: the given one, or else the visible GPU's, or else sm_90."""
    if given is None:
        try:
            return in_process.current_device().arch
        except NoCardError:
            return _ARCH_WITHOUT_GPU
    if match := re.fullmatch(r"(?:sm_?)?([0-9]{1,2})\.?([0-9])[af]?", str(given).strip().lower()):
        return int(match[1] + match[2])
    raise MicrobenchError(f"{given!r} is not an architecture. Write it like 90 or sm_90.")


def split_flags(flags: Sequence[str]) -> list[str]:
    try:
        return shlex.split(flags) if isinstance(flags, str) else list(map(str, flags))
    except ValueError as error:
        raise MicrobenchError(f"The flags cannot be split ({error}). Pass them as a list.") from None


def code_from(source: Any) -> list[KernelCode]:
    """Return the code in bytes, in text, in the file that a path or text names, or in a kernel object."""
    if isinstance(source, bytes | bytearray | memoryview):
        return [KernelCode(bytes(source))]
    if isinstance(source, os.PathLike):
        return [KernelCode(Path(source))]
    if not isinstance(source, str):
        return code_of(source)
    source = source.removeprefix("\ufeff")  # `open(path).read()` keeps a byte-order mark
    if os.path.isfile(source) or _LOOKS_LIKE_PATH.fullmatch(source.strip()):  # noqa: PTH113 (Path raises on long text)
        return [KernelCode(Path(source.strip()))]
    return [KernelCode(Source(source, TEXT_NAME, Path.cwd()))]


def read_code(path: Path) -> tuple[bytes | Source, float]:
    """Return a file's cubin or source, and the time at which it was written."""
    try:
        path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path raises on an unknown user)
        if not path.is_file():
            raise MicrobenchError(f"There is no file {path}. Pass the path of a .cu, .ptx or .cubin file, or source.")
        content, written = path.read_bytes(), path.stat().st_mtime
    except OSError as error:
        raise MicrobenchError(f"{path} cannot be read ({error.strerror}). Check its name and its rights.") from None
    if content.startswith(_ELF_MAGIC) or path.suffix in (".cubin", ".fatbin"):
        return content, written
    # Older sources have comments in other encodings, and those written on Windows may be UTF-16.
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    text = content.decode(encoding, errors="replace").replace("\r\n", "\n")
    return Source(text, re.sub(r'["\\\n]', "_", path.name), path.absolute().parent), written


def ptx_target(text: str) -> tuple[int, str] | None:
    """Return the architecture of a PTX module and its suffix, such as (90, "a"), or None if the text is not PTX."""
    module = _PTX_TARGET.match(_COMMENTS.sub("", text))
    return (int(module[1]), module[2]) if module else None


def _listing(given: KernelCode, arch: int | None, flags: Sequence[str], names: Sequence[str]) -> Compiled:
    code, written = read_code(given.code) if isinstance(given.code, Path) else (given.code, None)
    if isinstance(code, bytes):
        require_cubin(code, flags)
        build = annotate(Built(code, given.compiler or "From a cubin", ""), built_at=written)
    elif module := ptx_target(code.text):
        # A module for a target such as sm_90a compiles for no other.
        least, suffix = module
        target = nvrtc.target_for(arch or (least if suffix else max(least, target_arch())))
        build = annotate(user_source.assemble(code.text, target, flags), built_at=written)
    else:
        instances = [*code.instances, *(name for name in names if "<" in name)]
        build = _compiled(replace(code, flags=[*code.flags, *flags], instances=instances), target_arch(arch))
    if not build.kernels:
        raise MicrobenchError("This code has no kernel. Write a __global__ function.")
    kernels = [
        replace(kernel, variant=given.variant, resources={**kernel.resources, **given.resources})
        for kernel in (named(build.kernels, given.name) if given.name else build.kernels)
    ]
    return replace(build, kernels=kernels, notes=[*given.notes, *build.notes])


def require_cubin(cubin: bytes, flags: Sequence[str]) -> None:
    if flags:
        raise MicrobenchError("This code is already compiled, so no option can apply. Leave out `flags`.")
    try:
        CubinFile(cubin)
    except MicrobenchError:
        raise MicrobenchError(
            "This is not a cubin with a kernel. Build one with `nvcc -cubin`, or extract those of a program or a "
            "library with `cuobjdump -xelf all`. Pass source as a str."
        ) from None


def _compiled(source: Source, arch: int) -> Compiled:
    build = annotate(user_source.compile_source(source, nvrtc.target_for(arch)), source)
    unused = [
        f'The template `{name}` is never instantiated. Name an instance with its arguments, as in kernel="{name}<...>".'
        for name in _uninstantiated(source.text, build.kernels)
    ]
    # CUB's headers define an empty kernel, which it uses to ask for the PTX version.
    kernels = [kernel for kernel in build.kernels if not re.match(r"cub::.*EmptyKernel<void>", kernel.name)]
    # Thrust and CUB add long kernels of their own, which would bury the user's.
    kernels.sort(key=lambda kernel: kernel.name.startswith(("cub::", "thrust::")))
    if unused and not kernels:
        raise MicrobenchError(f"The source compiles to no kernel. {' '.join(unused[:3])}")
    return replace(build, kernels=kernels, notes=[*build.notes, *([] if source.instances else unused)])


def _uninstantiated(text: str, kernels: Sequence[Kernel]) -> Iterator[str]:
    compiled = {_bare(function_name(kernel.symbol)) for kernel in kernels}
    templates = dict.fromkeys(_KERNEL_TEMPLATE.findall(_COMMENTS.sub("", text)))
    return (name for name in templates if name not in compiled)


def _bare(name: str) -> str:
    return name.partition("<")[0].rpartition("::")[2].strip()


def named(kernels: Sequence[Kernel], name: str, instantiated: bool = False) -> list[Kernel]:
    """Return the kernels that have this symbol or C++ name. Without template arguments, it names every instance."""
    wanted = _spelling(name)

    def matches(kernel: Kernel) -> bool:
        spellings = map(_spelling, (kernel.symbol, kernel.name, function_name(kernel.symbol)))
        return any(f"::{spelling}".endswith(f"::{wanted}") for spelling in spellings)

    if found := list(filter(matches, kernels)):
        return found
    instances = [kernel for kernel in kernels if _bare(function_name(kernel.symbol)) == _bare(name)]
    # An instance that was just compiled may be spelt differently, through a typedef or a default argument.
    if instances and (instantiated or "<" not in name):
        return instances
    raise MicrobenchError(f"No kernel is named {name!r}. Choose from: {kernel_names(instances or kernels)}.")


def _spelling(name: str) -> str:
    """Drop the spaces and the suffixes of integers, which the demangler writes differently from people."""
    return re.sub(r"\s|(?<=\d)u?l{0,2}\b", "", name)


def kernel_names(kernels: Sequence[Kernel], shown: int = 8) -> str:
    return "; ".join([*(kernel.name for kernel in kernels[:shown]), *(["..."] if len(kernels) > shown else [])])
