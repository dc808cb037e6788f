"""The editor. It hands out bytes only once disassembly has confirmed them and their effect has been followed."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from microbench.core.errors import MicrobenchError, unknown
from microbench.families.sm_core import assembly
from microbench.families.sm_core.cubin import encoding
from microbench.families.sm_core.cubin.accesses import accesses
from microbench.families.sm_core.cubin.draft import Draft
from microbench.toolchain import sass
from microbench.toolchain.control_bits import Control
from microbench.toolchain.elf import CubinFile

_CONTROL_FIELDS = [field.name for field in dataclasses.fields(Control)]


class Editor:
    """Edits the region between a kernel's first and last clock read. An instruction is named by its index."""

    def __init__(self, cubin: bytes) -> None:
        self._container = CubinFile(cubin)
        if self._container.arch != encoding.ARCH:
            raise MicrobenchError(
                f"Edits to sm_{self._container.arch} code cannot be confirmed. Compile for sm_{encoding.ARCH}."
            )
        self._original = accesses(cubin)
        self._drafts: dict[str, Draft] = {}

    @property
    def kernels(self) -> list[str]:
        return self._container.kernels

    def instructions(self, kernel: str) -> list[sass.Instruction]:
        """As edited so far. Each has `text`, `opcode` and `control`, and prints as a line of a listing."""
        if kernel not in self.kernels:
            raise unknown("kernel", kernel, self.kernels)
        if kernel in self._drafts:
            return list(self._drafts[kernel].code)
        return [access.instruction for access in self._original[kernel]]

    def region(self, kernel: str) -> range:
        with self._editing(kernel, keep=False) as draft:
            return draft.region

    def set_control(self, kernel: str, index: int, **changes: Any) -> None:
        """Changes any of `stall`, `yields`, `write`, `read`, `wait` and `reuse`; see `Control`."""
        if strange := sorted(changes.keys() - set(_CONTROL_FIELDS)):
            raise unknown("control field", strange[0], _CONTROL_FIELDS)
        if isinstance(wait := changes.get("wait"), int):  # as a listing writes one counter
            changes["wait"] = (wait,)
        with self._editing(kernel) as draft:
            draft.set_control(index, changes)

    def set_register(self, kernel: str, index: int, operand: int, register: int) -> None:
        """Operand 0 is the destination."""
        with self._editing(kernel) as draft:
            draft.set_register(index, operand, register)

    def lay_out(self, kernel: str, sequence: str) -> None:
        """Replaces the region. The sequence ends at the closing clock read, and NOPs fill the room before it."""
        with self._editing(kernel) as draft:
            draft.lay_out(assembly.parse(sequence))

    def finish(self) -> bytes:
        kernels = {}
        for kernel, draft in self._drafts.items():
            words = [item.word for item in draft.fenced()]
            kernels[kernel] = words + self._container.words(kernel)[len(words) :]
        cubin = self._container.with_words(kernels)
        try:
            result = accesses(cubin)
        except MicrobenchError as error:
            said = str(error).removesuffix(" Upgrade nvidia-cuda-nvdisasm.")
            raise MicrobenchError(f"The edits cannot be confirmed: {said} Check the reuse flags and stalls.") from None
        for kernel in self._drafts:
            with self._editing(kernel) as draft:
                draft.confirm(result[kernel])
        return cubin

    @contextlib.contextmanager
    def _editing(self, kernel: str, *, keep: bool = True) -> Iterator[Draft]:
        """A refused edit leaves the kernel as it was."""
        self.instructions(kernel)
        try:
            if kernel in self._container.relocated:
                raise MicrobenchError(
                    "the driver patches its code on loading. Use no __device__ variable or call in it"
                )
            draft = self._drafts.get(kernel) or Draft(self._original[kernel], self._container.register_counts[kernel])
            yield draft
        except MicrobenchError as error:
            raise MicrobenchError(f"The edit to {kernel} is refused: {str(error).removesuffix('.')}.") from None
        if keep:
            self._drafts[kernel] = draft
