"""Machine-code contracts: the timed region holds what the probe says that it times, and little else."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from microbench.core.errors import MicrobenchError
from microbench.core.finding import Proof
from microbench.toolchain.sass import Instruction

_SPILLS = ("LDL", "STL")
_ON_PAIRS = ("DADD", "DFMA", "DMUL", "DSETP")
_TARGET = re.compile(r"`\((\.L\w+)\)")
_NAMES = re.compile(r"\bU?[RP]\d+")
_PREDICATE = re.compile(r"U?P[T\d]")
_SERIALISED = re.compile(r"C7510|C7517|Potential Performance Loss")


@dataclass(frozen=True)
class Contract:
    counts: Mapping[str, int]
    others: int
    between_clock_reads: bool

    def __str__(self) -> str:
        named = "".join(f"{count} {pattern}, " for pattern, count in self.counts.items())
        place = "between the clock reads" if self.between_clock_reads else "in the whole kernel"
        return f"{named}at most {self.others} others and no spill {place}"

    def region(self, code: Sequence[Instruction]) -> Sequence[Instruction] | None:
        if not self.between_clock_reads:
            return code
        reads = [index for index, instruction in enumerate(code) if "SR_CLOCKLO" in instruction.text]
        return code[reads[0] + 1 : reads[1]] if len(reads) == 2 else None

    def verify(self, code: Sequence[Instruction], compiler_log: str = "") -> Proof:
        region = self.region(code)
        if not code:
            return Proof("failed", "the disassembly holds no instruction, so the kernel is unverified")
        if region is None:
            return Proof("failed", "the kernel does not read the cycle counter exactly twice, so it has no region")
        faults = self._count_faults([item for item in region if not item.is_padding])
        if any(instruction.opcode in _SPILLS for instruction in code):
            faults.append("the kernel spills to local memory")
        if _SERIALISED.search(compiler_log):
            note = next(filter(_SERIALISED.search, compiler_log.splitlines()))
            faults.append(f"the compiler warned: {note.strip()}")
        return Proof("failed", "; ".join(faults)) if faults else Proof("passed", str(self))

    def _count_faults(self, region: Sequence[Instruction]) -> list[str]:
        faults = []
        for pattern, expected in self.counts.items():
            found = sum(instruction.matches(pattern) for instruction in region)
            if found != expected:
                faults.append(f"expected {expected} {pattern} in the timed region, found {found}")
        rest = [item for item in region if not any(map(item.matches, self.counts))]
        named_opcodes = {pattern.partition(".")[0] for pattern in self.counts}
        if variants := sorted({item.mnemonic for item in rest if item.opcode in named_opcodes}):
            faults.append(f"the timed region also holds {', '.join(variants)}")
        if len(rest) > self.others:
            commonest = ", ".join(f"{n} {op}" for op, n in Counter(item.opcode for item in rest).most_common(4))
            faults.append(f"{len(rest)} other instructions where {self.others} are allowed ({commonest})")
        return faults


@dataclass(frozen=True)
class ChainContract(Contract):
    """Its counts are of whole mnemonics, in the region's loop. Any beyond a count are among the others."""

    depth: int = 0

    def __str__(self) -> str:
        named = "".join(f"{count} {pattern.replace('|', ' or ')}, " for pattern, count in self.counts.items())
        chain = f", with a dependent chain of {self.depth}" * bool(self.depth)
        return f"{named}at most {self.others} others and no spill in the loop between the clock reads{chain}"

    def _count_faults(self, region: Sequence[Instruction]) -> list[str]:
        body = loop_body(region)
        if not body:
            return ["the timed region holds no loop"]
        seen, faults = Counter(item.mnemonic for item in body), []
        for pattern, expected in self.counts.items():
            if (found := sum(seen[mnemonic] for mnemonic in pattern.split("|"))) < expected:
                faults.append(f"expected {expected} {pattern} in the timed loop, found {found}")
        if (rest := len(body) - sum(self.counts.values())) > self.others:
            faults.append(f"{rest} other instructions in the loop where {self.others} are allowed")
        if faults:
            faults.append(f"the loop holds {', '.join(f'{count} {name}' for name, count in seen.most_common(6))}")
        if (depth := longest_chain(body)) < self.depth:
            faults.append(f"the longest dependent chain has {depth} instructions, not {self.depth}")
        return faults


def loop_body(region: Sequence[Instruction]) -> Sequence[Instruction]:
    """From the target of the last backward branch to that branch."""
    labelled = {item.label: index for index, item in enumerate(region) if item.label}
    for index, item in reversed(list(enumerate(region))):
        target = _TARGET.search(item.text) if item.opcode == "BRA" else None
        if target and labelled.get(target[1], index) < index:
            return region[labelled[target[1]] : index + 1]
    return []


def longest_chain(body: Sequence[Instruction]) -> int:
    """Follows registers and predicates, from an instruction's leading operands to any later one's others."""
    depths: dict[str, int] = {}
    longest, skip_to = 0, ""
    for item in body:
        skip_to = "" if item.label == skip_to else skip_to
        if item.opcode == "BRA" and not skip_to and (target := _TARGET.search(item.text)):
            skip_to = target[1]
        guard, _, rest = item.text.partition(item.mnemonic)
        operands = [operand.strip() for operand in rest.split(",")]
        results = 2 if _PREDICATE.fullmatch(operands[0]) and len(operands) > 2 else 1
        while results < len(operands) - 1 and _PREDICATE.fullmatch(operands[results]):  # a carry, or DPX's flags
            results += 1
        written, read = (_NAMES.findall(" ".join(part)) for part in (operands[:results], [guard, *operands[results:]]))
        if item.opcode in _ON_PAIRS or "64" in item.mnemonic.replace("64H", "") or "WIDE" in item.mnemonic:
            written, read = (_with_upper_halves(names) for names in (written, read))
        depth = 1 + max((depths.get(name, 0) for name in read), default=0)
        for name in written:  # what may not run leaves the old value's chain alive
            depths[name] = max(depth, depths.get(name, 0)) if guard or skip_to else depth
        longest = max(longest, depth)
    return longest


def _with_upper_halves(names: Sequence[str]) -> list[str]:
    return [*names, *(f"R{int(name[1:]) | 1}" for name in names if name.startswith("R"))]


def timed(counts: Mapping[str, int] | None = None, /, *, others: int = 8, **opcodes: int) -> Contract:
    """A contract on the code between a kernel's two cycle reads: `timed(LDG=64)`, `timed({"LDG.128": 4})`.

    Counts are of the listing, so a loop's body counts once. The output check proves the trip count.
    """
    if not counts and not opcodes:
        raise MicrobenchError("timed() names no instruction. Say what is timed, as in timed(LDG=64).")
    return Contract({**(counts or {}), **opcodes}, others, between_clock_reads=True)


def whole(counts: Mapping[str, int] | None = None, /, *, others: int = 8, **opcodes: int) -> Contract:
    """A contract on all of a kernel, for one that is timed from outside."""
    return Contract({**(counts or {}), **opcodes}, others, between_clock_reads=False)


def looped(counts: Mapping[str, int], /, *, others: int = 8, depth: int = 0) -> Contract:
    """A contract on the loop between a kernel's two cycle reads: `looped({"IADD3|IMAD.IADD": 64}, depth=64)`.

    Names are whole mnemonics, and `|` parts those that the assembler may choose between. Work that was hoisted out of
    the loop does not count. `depth` is the length of a chain in which each instruction reads the last one's result.
    """
    if not counts:
        raise MicrobenchError('looped() names no instruction. Say what is timed, as in looped({"FADD": 64}).')
    return ChainContract(dict(counts), others, between_clock_reads=True, depth=depth)
