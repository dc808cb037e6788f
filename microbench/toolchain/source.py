"""Descriptions of code, which a probe's `build` returns. They are plain data that can be hashed without a compiler."""

import copy
import inspect
import re
import sys
import types
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from microbench.core.errors import MicrobenchError
from microbench.core.text import read_text
from microbench.toolchain.cache import digest
from microbench.toolchain.comments import cuda_without_comments, position_matters, python_without_comments
from microbench.toolchain.contract import Contract

SUM_WORDS = 2**15  # the length of the array that `deposit` in sums.cuh adds to
TEXT_NAME = "cell.cu"
_LIBRARY_HEADERS = Path(__file__).with_name("include")
_QUOTED_INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)


class Code(ABC):
    """The base class of what a probe's `build` returns: `Cuda`, `Numba` or `Library`.

    Attributes:
        contracts: The machine-code contract of each kernel that has one.

    Example:
        def build(point: Point) -> Code:
            return Cuda(LENGTH=point.length).expect(chain=timed(FADD=point.length))
    """

    def __init__(self) -> None:
        self.contracts: dict[str, Contract] = {}

    def expect(self, **contracts: Contract) -> Self:
        """Return a copy with machine-code contracts on some of its kernels.

        Args:
            **contracts: For each kernel by its name, a contract from `timed`, `whole` or `looped`.
        """
        bound = copy.copy(self)
        bound.contracts = {**self.contracts, **contracts}
        return bound

    def with_probe_path(self, path: Path) -> Self:
        """Return the same code, with any relative file name resolved from the probe's `.py` file at `path`."""
        return self

    @abstractmethod
    def source_hash(self, *, comments: bool = True) -> str:
        """Return a hash of everything that determines the machine code, except the compiler.

        With `comments`, the comments, the indentation and the source file's name count too.
        """

    def source_key(self) -> Hashable:
        """Return a key that is cheaper than `source_hash`. Equal keys mean equal hashes, as long as no file changes."""
        return self


def source_id(source_hash: str, kernels: Iterable[str]) -> str:
    """Return a short hash of a source and its kernels under contract, which distinguish points that share a source."""
    return digest([source_hash, list(kernels)])[:12]


class Cuda(Code):
    """CUDA C++ source, which NVRTC compiles.

    Args:
        file: The source file, relative to the probe. The default is the `.cu` file with the probe's name.
        flags: More options for NVRTC.
        **defines: Macros, as if given with `-D`.

    Example:
        >>> code = Cuda(LENGTH=64).expect(chain=timed(FADD=64))
    """

    def __init__(self, file: str | Path | None = None, /, *, flags: Sequence[str] = (), **defines: int | str) -> None:
        super().__init__()
        self.file = Path(file) if file else None
        self.flags = tuple(flags)
        self.defines = {name: str(int(value) if isinstance(value, bool) else value) for name, value in defines.items()}
        self.headers: dict[str, str] = {}

    @classmethod
    def of_text(cls, text: str, *, flags: Sequence[str] = ()) -> Self:
        """Return code whose source is a string. Its quoted includes are searched for in the working directory."""
        return cls(Path.cwd() / TEXT_NAME, flags=flags).with_header(TEXT_NAME, text)

    def with_header(self, name: str, text: str) -> Self:
        """Return a copy with a generated header.

        Args:
            name: The name by which the source includes it, as in `#include "name"`.
            text: The header's content.
        """
        extended = copy.copy(self)
        extended.headers = {**self.headers, name: text}
        return extended

    def with_probe_path(self, path: Path) -> Self:
        located = copy.copy(self)
        located.file = path.parent / (self.file or path.with_suffix(".cu").name)
        return located

    def edit(self, cubin: bytes) -> bytes:
        """Return the cubin to check and load. It is the compiler's output, unless `cubin.Edited` overrides this."""
        return cubin

    def files(self) -> dict[str, str]:
        """Return the text of the source, and then of every header that it reaches by quoted includes, by name."""
        if self.file is None or not (self.file.name in self.headers or self.file.is_file()):
            raise MicrobenchError(
                f"The kernel source {self.file and self.file.name} is missing. Put it in the probe's folder."
            )
        texts: dict[str, str] = {}
        paths = {self.file.name: self.file}
        while len(texts) < len(paths):
            name, path = list(paths.items())[len(texts)]
            texts[name] = self.headers[name] if name in self.headers else read_text(path)
            for included in _QUOTED_INCLUDE.findall(texts[name]):
                header = next(filter(Path.is_file, (path.parent / included, _LIBRARY_HEADERS / included)), None)
                if header and not paths.setdefault(included, header).samefile(header):
                    raise MicrobenchError(f'Two different headers are included as "{included}". Rename one.')
        return texts | self.headers

    def source_hash(self, *, comments: bool = True) -> str:
        files = self.files()
        if not comments and not any(map(position_matters, (*files.values(), *self.defines.values()))):
            _, *headers = files  # no #include names the first file, so its name is left out
            files = dict(zip(["", *headers], map(cuda_without_comments, files.values()), strict=True))
        return digest([files, self.defines, self.flags])

    def source_key(self) -> Hashable:
        return self.file, self.flags, tuple(self.defines.items()), tuple(self.headers.items())


def source_of(function: Callable[..., Any], comments: bool) -> str:
    text = inspect.getsource(function)
    return text if comments else python_without_comments(text)


def _constants_in(module: types.ModuleType, names: Sequence[str]) -> dict[str, object]:
    """Return the constants that a kernel may read as `module.NAME`, since Numba compiles their values in."""
    if module.__name__.partition(".")[0] in (*sys.stdlib_module_names, "numpy", "numba"):
        return {}
    constants: dict[str, object] = {}
    for name in names:
        value = vars(module).get(name)
        if isinstance(value, types.ModuleType):
            constants |= _constants_in(value, [other for other in names if other != name])
        elif isinstance(value, int | float | complex | tuple) or hasattr(value, "tobytes"):
            constants[f"{module.__name__.rpartition('.')[2]}.{name}"] = value
    return constants


class Numba(Code):
    """A kernel written in Python, which numba-cuda compiles.

    Import `cuda`, `cycles` and the other device functions from `microbench` and not from Numba, so that the probe's
    results can be read where Numba is not installed.

    Args:
        kernel: The function. Annotate its parameters with NumPy types, such as `NDArray[np.uint32]` or `np.uint32`.
        **constants: Values for global names that the kernel reads, which are compiled in.

    Example:
        Numba(chase, LOADS=32).expect(chase=timed(LDG=32))
    """

    def __init__(self, kernel: Callable[..., None], /, **constants: int) -> None:
        super().__init__()
        self.kernel = kernel
        self.constants = constants

    def globals_used(self, function: Callable[..., Any]) -> dict[str, Any]:
        """Return the globals and constants that the kernel or one of its helpers refers to, by name."""
        known = {**function.__globals__, **self.constants}
        return {name: known[name] for name in function.__code__.co_names if name in known}

    def source_hash(self, *, comments: bool = True) -> str:
        return digest(self._describe(self.kernel, comments))

    def _describe(self, value: object, comments: bool) -> object:
        if isinstance(value, types.FunctionType):
            used = self.globals_used(value)
            for module in [item for item in used.values() if isinstance(item, types.ModuleType)]:
                used |= _constants_in(module, value.__code__.co_names)
            return [source_of(value, comments), {name: self._describe(item, comments) for name, item in used.items()}]
        if isinstance(value, types.ModuleType):
            return value.__name__
        return digest(value.tobytes()) if hasattr(value, "tobytes") and not isinstance(value, type) else repr(value)


class Library(Code):
    """Work that has no cubin to check, such as a library call. The machine-code proof does not apply to it.

    Args:
        reason: The text that is shown in place of the proof.

    Example:
        >>> code = Library("cuBLAS chooses the kernel")
    """

    def __init__(self, reason: str) -> None:
        super().__init__()
        self.reason = reason

    def source_hash(self, *, comments: bool = True) -> str:
        return ""


# The repr of this class is part of the source hash of Numba kernels, so its name and field must not change.
@dataclass(frozen=True)
class OnDevice:
    """A placeholder for a Numba name until compile time, so that reading a probe's results does not need Numba."""

    name: str


# microbench/__init__.pyi says what each of these does.
cuda: Any = OnDevice("cuda")
cycles: Any = OnDevice("cycles")
nanoseconds: Any = OnDevice("nanoseconds")
sm_id: Any = OnDevice("sm_id")
load_u64: Any = OnDevice("load_u64")  # from global memory, through L1
no_unroll: Any = OnDevice("no_unroll")
