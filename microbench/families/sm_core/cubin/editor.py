"""The cubin editor, which returns edited bytes only after disassembly and taint analysis have accepted them."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from microbench.core.errors import MicrobenchError, unknown_name_error
from microbench.families.sm_core import assembly
from microbench.families.sm_core.cubin import encoding
from microbench.families.sm_core.cubin.accesses import accesses
from microbench.families.sm_core.cubin.draft import Draft
from microbench.toolchain import sass
from microbench.toolchain.control_bits import Control
from microbench.toolchain.elf import CubinFile

_CONTROL_FIELDS = [field.name for field in dataclasses.fields(Control)]


class Editor:
    """Edits the region between a kernel's first and last clock read.

    An edit that is refused raises `MicrobenchError`, and leaves the kernel unchanged.

    Args:
        cubin: The bytes of an sm_90 cubin.

    Example:
        editor = cubin.Editor(Path("chain.cubin").read_bytes())
        editor.set_control("chain", editor.region("chain")[0], stall=2)
        edited = editor.finish()
    """

    def __init__(self, cubin: bytes) -> None:
        self._file = CubinFile(cubin)
        if self._file.arch != encoding.ARCH:
            raise MicrobenchError(
                f"Edits to sm_{self._file.arch} code cannot be confirmed. Compile for sm_{encoding.ARCH}."
            )
        self._original = accesses(cubin)
        self._drafts: dict[str, Draft] = {}

    @property
    def kernels(self) -> list[str]:
        """The names of the cubin's kernels."""
        return self._file.kernels

    def instructions(self, kernel: str) -> list[sass.Instruction]:
        """Return a kernel's instructions with the edits so far. Each has a `text`, an `opcode` and a `control`.

        Args:
            kernel: The kernel's name.
        """
        if kernel not in self.kernels:
            raise unknown_name_error("kernel", kernel, self.kernels)
        if kernel in self._drafts:
            return list(self._drafts[kernel].code)
        return [access.instruction for access in self._original[kernel]]

    def region(self, kernel: str) -> range:
        """Return the indices of the instructions that can be edited.

        Args:
            kernel: The kernel's name.
        """
        with self._editing(kernel, keep=False) as draft:
            return draft.region

    def set_control(self, kernel: str, index: int, **changes: Any) -> None:
        """Change an instruction's control bits. Its scoreboards can be renumbered, but not added or removed.

        Args:
            kernel: The kernel's name.
            index: The instruction's index in `instructions`.
            **changes: New values for any of the fields of `Control`. `wait` also accepts a single scoreboard.
        """
        if unknown_fields := sorted(changes.keys() - set(_CONTROL_FIELDS)):
            raise unknown_name_error("control field", unknown_fields[0], _CONTROL_FIELDS)
        if isinstance(changes.get("wait"), int):
            changes["wait"] = (changes["wait"],)
        with self._editing(kernel) as draft:
            draft.set_control(index, changes)

    def set_register(self, kernel: str, index: int, operand: int, register: int) -> None:
        """Change a register operand of an instruction.

        Args:
            kernel: The kernel's name.
            index: The instruction's index in `instructions`.
            operand: The operand's index, where 0 is the destination.
            register: The new register number.
        """
        with self._editing(kernel) as draft:
            draft.set_register(index, operand, register)

    def lay_out(self, kernel: str, sequence: str) -> None:
        """Replace the region with a sequence that ends at the closing clock read. NOPs fill the space before it.

        Args:
            kernel: The kernel's name.
            sequence: SASS with one instruction per line.
        """
        with self._editing(kernel) as draft:
            draft.lay_out(assembly.parse(sequence))

    def finish(self) -> bytes:
        """Check all the edits, and return the edited cubin.

        Raises:
            MicrobenchError: An edit does not disassemble as intended, or could make the kernel fault or hang.
        """
        kernels = {}
        for kernel, draft in self._drafts.items():
            words = [instruction.word for instruction in draft.fenced()]
            kernels[kernel] = words + self._file.words(kernel)[len(words) :]
        cubin = self._file.with_words(kernels)
        try:
            disassembled = accesses(cubin)
        except MicrobenchError as error:
            raise MicrobenchError(
                f"The edits cannot be confirmed. Check their reuse flags and stall counts first. In detail: {error}"
            ) from None
        for kernel in self._drafts:
            with self._editing(kernel) as draft:
                draft.confirm(disassembled[kernel])
        return cubin

    @contextlib.contextmanager
    def _editing(self, kernel: str, *, keep: bool = True) -> Iterator[Draft]:
        """Yield the kernel's draft, and add the kernel's name to any refusal. `keep` marks the kernel as edited."""
        self.instructions(kernel)  # refuses an unknown name
        try:
            if kernel in self._file.relocated:
                raise MicrobenchError("the driver relocates its code. Remove its __device__ variables and calls.")
            draft = self._drafts.get(kernel) or Draft(self._original[kernel], self._file.register_counts[kernel])
            yield draft
        except MicrobenchError as error:
            raise MicrobenchError(f"The edit to {kernel} is refused: {error}") from None
        if keep:
            self._drafts[kernel] = draft
