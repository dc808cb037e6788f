"""CUDA C++ whose cubin is edited before it runs."""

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
    """CUDA C++ whose cubin is edited after compilation. A probe's `build` can return it.

    The source text of `change` and the settings identify the result, so pass anything else that it reads as a setting.

    Args:
        code: The code to compile, with its contracts.
        change: A function that makes all the edits. It is called as `change(editor, **settings)` with an `Editor`.
        **settings: Keyword arguments for `change`, which must be serializable as JSON.

    Example:
        def set_stall(editor, stall):
            editor.set_control("chain", editor.region("chain")[0], stall=stall)

        code = cubin.Edited(Cuda().expect(chain=timed(FADD=64)), set_stall, stall=2)
    """

    def __init__(self, code: Cuda, change: Callable[..., None], /, **settings: Any) -> None:
        if isinstance(code, Edited):
            raise MicrobenchError("This code is already edited. Make all the edits in one function.")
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
                f"The edit cannot be hashed: {error}. Give Edited a function that is defined in a file or a cell, and "
                "keywords that are serializable as JSON."
            ) from None

    def source_key(self) -> Hashable:
        return super().source_key(), self._change, repr(self._settings)


@functools.cache
def editor_identity() -> str:
    """Return a hash of the editor's source and the disassembler, so that a change to either expires cached edits."""
    dependencies = [Path(inspect.getfile(module)) for module in (assembly, control_bits, elf, sass)]
    sources = [*sorted(Path(__file__).parent.glob("*.py")), *dependencies]
    return cache.digest([cache.file_identity(sass.find_nvdisasm()), *(path.read_text() for path in sources)])
