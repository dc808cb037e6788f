"""Taint analysis, which refuses an edit if a value that it may corrupt could make the kernel fault or hang."""

import re
from collections.abc import Sequence

from microbench.core.errors import MicrobenchError
from microbench.families.sm_core.cubin.accesses import Access
from microbench.toolchain.control_bits import MASK

# These opcodes only compute a value, whatever their operands hold.
ARITHMETIC = re.compile(
    r"[FD](ADD|MUL|FMA)|H(ADD|MUL|FMA|MNMX)2|[FI]2[FI]P?|FMNMX|FRND|F?SEL|MUFU|U?(IADD3|IMAD|LOP3|SHF|PRMT|MOV|LEA|POPC)"
    r"|VI(ADD|MNMX|ADDMNMX|MNMX3)|IABS|IDP|BREV|FLO|BMSK|SGXT|R2UR|SHFL|REDUX"
)
# The letters are the writable memory spaces that each opcode accesses: global, shared and local.
_LOADS = {"LDG": "G", "LDS": "S", "LDSM": "S", "LDL": "L", "LDC": "", "ULDC": ""}
_STORES = {"STG": "G", "STS": "S", "STL": "L", "ST": "GSL", "RED": "G", "REDG": "G"}
_CALLS_AND_JUMPS = ("CALL", "RET", "BRX", "BRXU", "JMP", "JMX", "JMXU")
_BARRIERS = ("BAR", "SYNCS", "WARPSYNC", "BSYNC", "UCGABAR_ARV")
_IN_BRACKETS = re.compile(r"\[([^\]]*)\]")
_REGISTER = re.compile(r"\b(U?R)([0-9]+)(\.64)?")
_CONSTANT = re.compile(r"\bc\[[^\]]*\]\[[^\]]*\]")
_LABEL = re.compile(r"`\((\S+)\)")


def check_edit(original: Sequence[Access], edited: Sequence[Access], region: range) -> None:
    """Raise an error if the edits in `region` can affect an address, a predicate, a barrier or a loop counter."""
    for access in edited:
        if access.instruction.opcode in _CALLS_AND_JUMPS:
            raise MicrobenchError(f"data flow cannot be followed through {access.instruction.text}. Inline all calls.")
    # An instruction counts as replaced if more than its control bits has changed.
    replaced = {
        index for index in region if (original[index].instruction.word ^ edited[index].instruction.word) & ~MASK
    }
    sources = _taint_sources(original, edited, region, replaced)
    if predicates := sorted(name for name in sources if "P" in name):
        raise MicrobenchError(f"the region sets the predicate {predicates[0]}. Move the comparison out of it.")
    successors = _successors(edited)
    tainted_before = [frozenset[str]()] * len(edited)
    # A memory space is tainted for every thread and at all times. Removing a store taints its space too.
    tainted_spaces = {space for index in replaced for space in _STORES.get(original[index].instruction.opcode, "")}
    previous = None
    while previous != (tainted_before, tainted_spaces):
        previous = list(tainted_before), set(tainted_spaces)
        for index, access in enumerate(edited):
            # The sources may hold anything from the start of the region until after its closing clock read.
            forced = sources if region.start <= index <= region.stop else frozenset()
            tainted_after = _propagate(access, tainted_before[index] | forced, tainted_spaces) | forced
            for successor in successors[index]:
                tainted_before[successor] |= tainted_after


def _taint_sources(
    original: Sequence[Access], edited: Sequence[Access], region: range, replaced: set[int]
) -> frozenset[str]:
    """Return the registers that the region wrote or now writes, except constants that nothing else in it touches."""
    sources: set[str] = set()
    for index in region:
        old, new = original[index], edited[index]
        constant = index not in replaced and not new.reads and "[R" not in new.instruction.text
        touched = (edited[other].reads | edited[other].writes for other in region if other != index)
        if not constant or any(new.writes & registers for registers in touched):
            sources |= old.writes | new.writes
    # An earlier load without a scoreboard relies on that of a later load, which may have been in the region.
    for access in reversed(original[: region.start - 1]):
        if access.instruction.opcode.startswith("LD") and access.instruction.control.write is None:
            sources |= access.writes
        if access.instruction.label:
            break
    return frozenset(sources)


def _successors(code: Sequence[Access]) -> list[list[int]]:
    label_indices = {access.instruction.label: index for index, access in enumerate(code)}
    successors = []
    for index, access in enumerate(code):
        text = access.instruction.text
        falls_through = text != "EXIT" and not text.startswith("BRA `") and index + 1 < len(code)
        targets = [label_indices[label] for label in _LABEL.findall(text) if label in label_indices]
        successors.append([*targets, index + 1] if falls_through else targets)
    return successors


def _propagate(access: Access, tainted: frozenset[str], tainted_spaces: set[str]) -> frozenset[str]:
    """Return the registers that are tainted after one instruction. A tainted store adds to `tainted_spaces`."""
    instruction = access.instruction
    tainted_reads = access.reads & tainted
    if not tainted_reads and not (tainted_spaces and _loads_from(access, tainted_spaces)):
        predicated = instruction.text.startswith("@")
        return tainted if predicated else tainted - access.writes
    if tainted_reads & _address_registers(instruction.text):
        raise _refusal("an address", access)
    if any("P" in name for name in access.writes):
        raise _refusal("a predicate or a loop counter", access)
    if instruction.opcode in _STORES:
        tainted_spaces.update(_STORES[instruction.opcode])
    elif instruction.opcode in _BARRIERS:
        raise _refusal("a barrier", access)
    elif instruction.opcode not in _LOADS and not ARITHMETIC.fullmatch(instruction.opcode):
        raise _refusal("an instruction whose effect is not known", access)
    return tainted | access.writes


def _loads_from(access: Access, spaces: set[str]) -> bool:
    instruction = access.instruction
    if instruction.opcode in _LOADS:
        return _LOADS[instruction.opcode] in spaces and not instruction.matches("LDG.CONSTANT")
    reads_texture = instruction.opcode.startswith(("TEX", "TLD", "SULD"))
    has_address = "[" in _CONSTANT.sub("", instruction.text)
    return (has_address or reads_texture) and instruction.opcode not in _STORES


def _address_registers(text: str) -> set[str]:
    registers: set[str] = set()
    for prefix, first, wide in _REGISTER.findall(" ".join(_IN_BRACKETS.findall(text))):
        count = 2 if wide else 1
        if prefix == "UR":  # it may begin a descriptor of up to four registers
            count = 4
        registers.update(f"{prefix}{int(first) + offset}" for offset in range(count))
    return registers


def _refusal(reached: str, access: Access) -> MicrobenchError:
    location = f"{access.instruction.address:04x} ({access.instruction.text})"
    return MicrobenchError(f"its effect reaches {reached} at {location}. Use the region's results only in stores.")
