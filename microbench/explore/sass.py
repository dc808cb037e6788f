"""Defines `sass`, which shows the machine code of a user's CUDA C++."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from microbench.core.errors import MicrobenchError, NoCardError
from microbench.display.markup import standalone
from microbench.gpu import in_process
from microbench.toolchain.annotated import Compiled, annotate

_ARCH_WITHOUT_GPU = 90


@dataclass(frozen=True, repr=False)
class Sass:
    """The machine code of one source, for one or more architectures. It displays itself in a notebook."""

    compiled: Sequence[Compiled]

    def __repr__(self) -> str:
        lines = []
        for build in self.compiled:
            lines.append(build.warnings)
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


def sass(source: str, arch: int | str | Sequence[int | str] | None = None, *, flags: Sequence[str] = ()) -> Sass:
    """Compile CUDA C++, and return its SASS with source lines and control bits. This needs no GPU.

    Args:
        source: CUDA C++ that defines at least one kernel.
        arch: An architecture, such as 90 or "sm_90", or a list of them. The default is the visible GPU's, or sm_90.
        flags: Options for NVRTC, such as "-DTILE=32".

    Raises:
        MicrobenchError: The source does not compile, or has no kernel.

    Example:
        >>> "FMUL" in repr(microbench.sass("__global__ void scale(float* x) { *x *= 3; }", 90))
        True
    """
    arches: Sequence[Any] = arch if isinstance(arch, list | tuple) and arch else [arch or None]
    options = flags.split() if isinstance(flags, str) else list(map(str, flags))
    return Sass([annotate(source, target_arch(given), options) for given in arches])


def target_arch(given: int | str | None = None) -> int:
    """Return the architecture to compile for: the given one, or else the visible GPU's, or else sm_90."""
    if given is None:
        try:
            return in_process.current_device().arch
        except NoCardError:
            return _ARCH_WITHOUT_GPU
    if match := re.fullmatch(r"(?:sm_?)?([0-9]{1,2})\.?([0-9])a?", str(given).strip().lower()):
        return int(match[1] + match[2])
    raise MicrobenchError(f"{given!r} is not an architecture. Write it like 90 or sm_90.")
