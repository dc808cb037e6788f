"""CUDA C++ whose cubin is edited before it runs, as something that a probe's `build` can return."""

import functools
import inspect
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

from microbench.core.errors import MicrobenchError
from microbench.families.sm_core import assembly
from microbench.families.sm_core.cubin.editor import Editor
from microbench.toolchain import cache, control_bits, elf, sass
from microbench.toolchain.source import Cuda, source_of


class Edited(Cuda):
    """`change(editor, **settings)` makes the edits. Its own text and the settings, as JSON, identify the result."""

    def __init__(self, code: Cuda, change: Callable[..., None], /, **settings: Any) -> None:
        if isinstance(code, Edited):
            raise MicrobenchError("This code is edited already. Make all the edits in one function.")
        vars(self).update(vars(code))
        self._change, self._settings = change, settings

    def edit(self, cubin: bytes) -> bytes:
        editor = Editor(cubin)
        self._change(editor, **self._settings)
        return editor.finish()

    def source_hash(self, *, comments: bool = True) -> str:
        compiled = super().source_hash(comments=comments)
        try:
            return cache.digest([compiled, source_of(self._change, comments), self._settings])
        except (TypeError, OSError) as error:
            raise MicrobenchError(
                f"The edit cannot be identified: {error}. Give Edited a function from a file or a cell, and keywords "
                "that JSON can hold."
            ) from None

    def source_key(self) -> Hashable:
        return super().source_key(), self._change, repr(self._settings)


@functools.cache
def editor_identity() -> str:
    """Changes with the editor's rules and with the disassembler, so that no cached edit outlives its confirmation."""
    used = [Path(inspect.getfile(module)) for module in (assembly, control_bits, elf, sass)]
    sources = [*sorted(Path(__file__).parent.glob("*.py")), *used]
    return cache.digest([cache.file_identity(sass.find_nvdisasm()), *(path.read_text() for path in sources)])
