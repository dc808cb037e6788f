"""Machine-code contracts, which check that the timed region holds what the probe means to time, and little else."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from microbench.core.errors import MicrobenchError
from microbench.core.finding import Proof
from microbench.toolchain.sass import Instruction, clock_reads

_SPILLS = ("LDL", "STL")
_FP64_OPCODES = ("DADD", "DFMA", "DMUL", "DSETP")
_BRANCH_TARGET = re.compile(r"`\((\.L\w+)\)")
_REGISTER_OR_PREDICATE = re.compile(r"\bU?[RP]\d+")
_PREDICATE = re.compile(r"U?P[T\d]")
_SERIALISATION_WARNING = re.compile(r"C7510|C7517|Potential Performance Loss")


@dataclass(frozen=True)
class Contract:
    """The instructions that a kernel's timed region must hold, and how many others it may hold."""

    counts: Mapping[str, int]
    others: int
    between_clock_reads: bool
    local_memory: bool = field(default=False, kw_only=True)

    def __str__(self) -> str:
        named = "".join(f"{count} {pattern}, " for pattern, count in self.counts.items())
        place = "between the clock reads" if self.between_clock_reads else "in the whole kernel"
        return f"{named}at most {self.others} others{'' if self.local_memory else ' and no spill'} {place}"

    def region(self, code: Sequence[Instruction]) -> Sequence[Instruction] | None:
        """Return the instructions that the contract covers, or `None` unless the clock reads enclose one region."""
        if not self.between_clock_reads:
            return code
        reads = clock_reads(code)
        return code[reads[0] + 1 : reads[1]] if len(reads) == 2 else None

    def verify(self, code: Sequence[Instruction], compiler_log: str = "") -> Proof:
        region = self.region(code)
        if not code:
            return Proof("failed", "the disassembly holds no instruction, so the kernel is unverified")
        if region is None:
            return Proof(
                "failed", "the kernel does not read the cycle counter exactly twice, so it has no timed region"
            )
        faults = self._count_faults([instruction for instruction in region if not instruction.is_padding])
        if not self.local_memory and any(instruction.opcode in _SPILLS for instruction in code):
            faults.append("the kernel spills to local memory")
        if warning := next(filter(_SERIALISATION_WARNING.search, compiler_log.splitlines()), None):
            faults.append(f"the compiler warned: {warning.strip()}")
        return Proof("failed", "; ".join(faults)) if faults else Proof("passed", str(self))

    def _count_faults(self, region: Sequence[Instruction]) -> list[str]:
        faults = []
        for pattern, expected in self.counts.items():
            count = sum(instruction.matches(pattern) for instruction in region)
            if count != expected:
                faults.append(f"expected {expected} {pattern} in the timed region, found {count}")
        others = [instruction for instruction in region if not any(map(instruction.matches, self.counts))]
        named_opcodes = {opcode for pattern in self.counts for opcode in pattern.partition(".")[0].split("|")}
        if variants := sorted({instruction.mnemonic for instruction in others if instruction.opcode in named_opcodes}):
            faults.append(f"the timed region also holds {', '.join(variants)}")
        if len(others) > self.others:
            commonest = _most_common((instruction.opcode for instruction in others), 4)
            faults.append(f"{len(others)} other instructions where {self.others} are allowed ({commonest})")
        return faults


@dataclass(frozen=True)
class LoopContract(Contract):
    """A contract on the loop in the timed region. It counts whole mnemonics, and any excess counts as others."""

    depth: int = 0

    def __str__(self) -> str:
        named = "".join(f"{count} {pattern.replace('|', ' or ')}, " for pattern, count in self.counts.items())
        chain = f", with a dependent chain of {self.depth}" if self.depth else ""
        return f"{named}at most {self.others} others and no spill in the loop between the clock reads{chain}"

    def _count_faults(self, region: Sequence[Instruction]) -> list[str]:
        body = loop_body(region)
        if not body:
            return ["the timed region holds no loop"]
        mnemonics = [instruction.mnemonic for instruction in body]
        faults = []
        for pattern, expected in self.counts.items():
            count = sum(map(mnemonics.count, pattern.split("|")))
            if count < expected:
                faults.append(f"expected {expected} {pattern} in the timed loop, found {count}")
        others = len(body) - sum(self.counts.values())
        if others > self.others:
            faults.append(f"{others} other instructions in the loop where {self.others} are allowed")
        if faults:
            faults.append(f"the loop holds {_most_common(mnemonics, 6)}")
        if (depth := longest_chain(body)) < self.depth:
            faults.append(f"the longest dependent chain has {depth} instructions, not {self.depth}")
        return faults


def _most_common(names: Iterable[str], limit: int) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(names).most_common(limit))


def loop_body(region: Sequence[Instruction]) -> Sequence[Instruction]:
    """Return the instructions from the target of the last backward branch to that branch. Empty if there is no loop."""
    labelled = {instruction.label: index for index, instruction in enumerate(region) if instruction.label}
    for index, instruction in reversed(list(enumerate(region))):
        target = _BRANCH_TARGET.search(instruction.text) if instruction.opcode == "BRA" else None
        if target and labelled.get(target[1], index) < index:
            return region[labelled[target[1]] : index + 1]
    return []


def longest_chain(body: Sequence[Instruction]) -> int:
    """Return the length of the longest chain of instructions that depend on each other by register or predicate."""
    depths: dict[str, int] = {}
    longest = 0
    skip_to = ""  # the target of a branch that may skip the current instruction
    for instruction in body:
        if instruction.label == skip_to:
            skip_to = ""
        if instruction.opcode == "BRA" and not skip_to and (target := _BRANCH_TARGET.search(instruction.text)):
            skip_to = target[1]
        written, read = _written_and_read(instruction)
        depth = 1 + max((depths.get(name, 0) for name in read), default=0)
        may_not_run = skip_to or instruction.text.startswith("@")
        for name in written:  # an instruction that may not run leaves the old value's chain alive
            depths[name] = max(depth, depths.get(name, 0)) if may_not_run else depth
        longest = max(longest, depth)
    return longest


def _written_and_read(instruction: Instruction) -> tuple[list[str], list[str]]:
    """Return the registers and predicates that an instruction writes, which come first, and those that it reads."""
    mnemonic = instruction.mnemonic
    guard, _, rest = instruction.text.partition(mnemonic)
    operands = [operand.strip() for operand in rest.split(",")]
    outputs = 2 if _PREDICATE.fullmatch(operands[0]) and len(operands) > 2 else 1
    while outputs < len(operands) - 1 and _PREDICATE.fullmatch(operands[outputs]):  # a carry, or DPX's flags
        outputs += 1
    written = _REGISTER_OR_PREDICATE.findall(" ".join(operands[:outputs]))
    read = _REGISTER_OR_PREDICATE.findall(" ".join([guard, *operands[outputs:]]))
    if instruction.opcode in _FP64_OPCODES or "64" in mnemonic.replace("64H", "") or "WIDE" in mnemonic:
        return _with_upper_halves(written), _with_upper_halves(read)
    return written, read


def _with_upper_halves(names: Sequence[str]) -> list[str]:
    """Add the second register of each pair, which a 64-bit operand uses without naming it."""
    return [*names, *(f"R{int(name[1:]) | 1}" for name in names if name.startswith("R"))]


def timed(counts: Mapping[str, int] | None = None, /, *, others: int = 8, **opcodes: int) -> Contract:
    """Return a contract on the machine code between a kernel's two reads of the cycle counter.

    Instructions are counted in the listing, so a loop's body counts once. The output check proves the number of
    iterations. The contract also fails on a spill, or on another variant of a named opcode.

    Args:
        counts: The exact count for each opcode with modifiers, such as `{"LDG.128": 4}`.
        others: The most other instructions that are allowed.
        **opcodes: The exact count for each plain opcode, such as `LDG=64`.

    Example:
        >>> print(timed(LDG=64, others=2))
        64 LDG, at most 2 others and no spill between the clock reads
    """
    if not counts and not opcodes:
        raise MicrobenchError("timed() names no instruction. Say what is timed, as in timed(LDG=64).")
    return Contract({**(counts or {}), **opcodes}, others, between_clock_reads=True)


def whole(
    counts: Mapping[str, int] | None = None, /, *, others: int = 8, local_memory: bool = False, **opcodes: int
) -> Contract:
    """Return a contract on all of a kernel's machine code, for a kernel that is timed by events or by the host.

    Args:
        counts: The exact count for each opcode with modifiers, such as `{"LDG.128": 4}`.
        others: The most other instructions that are allowed.
        local_memory: Whether the kernel may spill, or keep an array in local memory.
        **opcodes: The exact count for each plain opcode, such as `STG=1`.

    Example:
        >>> print(whole({"LDG.128": 4}, others=40))
        4 LDG.128, at most 40 others and no spill in the whole kernel
    """
    return Contract({**(counts or {}), **opcodes}, others, between_clock_reads=False, local_memory=local_memory)


def looped(counts: Mapping[str, int], /, *, others: int = 8, depth: int = 0) -> Contract:
    """Return a contract on the loop between a kernel's two reads of the cycle counter.

    Work that the compiler hoisted out of the loop does not count.

    Args:
        counts: The minimum count for each whole mnemonic. A `|` separates mnemonics that ptxas may choose between.
        others: The most other instructions that are allowed in the loop, including any beyond those counts.
        depth: The minimum length of a chain in which each instruction reads the previous one's result.

    Example:
        >>> contract = looped({"IADD3|IMAD.IADD": 64}, depth=64)
    """
    if not counts:
        raise MicrobenchError('looped() names no instruction. Say what is timed, as in looped({"FADD": 64}).')
    return LoopContract(dict(counts), others, between_clock_reads=True, depth=depth)
