"""Follows the values that an edit may have spoilt, and refuses the edit if one could steer or stop the kernel."""

import re
from collections.abc import Sequence

from microbench.core.errors import MicrobenchError
from microbench.families.sm_core.cubin.accesses import Access

# Whatever their operands hold, these only compute a value.
ARITHMETIC = re.compile(
    r"[FD](ADD|MUL|FMA)|H(ADD|MUL|FMA|MNMX)2|[FI]2[FI]P?|FMNMX|FRND|F?SEL|MUFU|U?(IADD3|IMAD|LOP3|SHF|PRMT|MOV|LEA|POPC)"
    r"|VI(ADD|MNMX|ADDMNMX|MNMX3)|IABS|IDP|BREV|FLO|BMSK|SGXT|R2UR|SHFL|REDUX"
)
_LOADS = {"LDG": "G", "LDS": "S", "LDSM": "S", "LDL": "L", "LDC": "", "ULDC": ""}  # and the spaces that they read
_STORES = {"STG": "G", "STS": "S", "STL": "L", "ST": "GSL", "RED": "G", "REDG": "G"}
_UNFOLLOWED = ("CALL", "RET", "BRX", "BRXU", "JMP", "JMX", "JMXU")
_BARRIERS = ("BAR", "SYNCS", "WARPSYNC", "BSYNC", "UCGABAR_ARV")
_IN_BRACKETS = re.compile(r"\[([^\]]*)\]")
_REGISTER = re.compile(r"\b(U?R)([0-9]+)(\.64)?")
_CONSTANT = re.compile(r"\bc\[[^\]]*\]\[[^\]]*\]")
_LABEL = re.compile(r"`\((\S+)\)")


def refuse_harm(code: Sequence[Access], region: range, spoilt: frozenset[str], replaced: Sequence[Access]) -> None:
    """`spoilt` registers may hold anything from the start of the region, and do so still after its closing read.

    So may the memory that one of the `replaced` instructions used to write.
    """
    for access in code:
        if access.instruction.opcode in _UNFOLLOWED:
            raise MicrobenchError(f"data flow cannot be followed through {access.instruction.text}. Inline all calls")
    if predicates := sorted(name for name in spoilt if "P" in name):
        raise MicrobenchError(f"the region sets {predicates[0]}, a predicate. Move the comparison out of it")
    following = _successors(code)
    entering = [frozenset[str]()] * len(code)
    # The spaces that may hold spoilt values, for every thread and at any time.
    memory = {space for access in replaced for space in _STORES.get(access.instruction.opcode, "")}
    settled = False
    while not settled:
        before = list(entering), set(memory)
        for index, access in enumerate(code):
            fenced = region.start <= index <= region.stop
            given = entering[index] | spoilt if fenced else entering[index]
            leaving = _step(access, given, memory) | (spoilt if fenced else frozenset())
            for successor in following[index]:
                entering[successor] |= leaving
        settled = before == (entering, memory)


def _successors(code: Sequence[Access]) -> list[list[int]]:
    places = {access.instruction.label: index for index, access in enumerate(code)}
    following = []
    for index, access in enumerate(code):
        text = access.instruction.text
        ends = text == "EXIT" or text.startswith("BRA `") or index + 1 == len(code)
        targets = [places[label] for label in _LABEL.findall(text) if label in places]
        following.append(targets if ends else [*targets, index + 1])
    return following


def _step(access: Access, spoilt: frozenset[str], memory: set[str]) -> frozenset[str]:
    """The registers that may be spoilt after one instruction."""
    item, used = access.instruction, access.reads & spoilt
    loaded = bool(memory) and _loads_from(access, memory)
    if not used and not loaded:
        return spoilt if item.text.startswith("@") else spoilt - access.writes
    if used & _address_registers(item.text):
        raise _reaches("an address", access)
    if any("P" in name for name in access.writes):
        raise _reaches("a predicate or a loop counter", access)
    if item.opcode in _STORES:
        memory.update(_STORES[item.opcode])
    elif item.opcode in _BARRIERS:
        raise _reaches("a barrier", access)
    elif item.opcode not in _LOADS and not ARITHMETIC.fullmatch(item.opcode):
        raise _reaches("an instruction whose effect is not known", access)
    return spoilt | access.writes


def _loads_from(access: Access, spaces: set[str]) -> bool:
    item = access.instruction
    if item.opcode in _LOADS:
        return _LOADS[item.opcode] in spaces and not item.matches("LDG.CONSTANT")
    addressed = "[" in _CONSTANT.sub("", item.text) or item.opcode.startswith(("TEX", "TLD", "SULD"))
    return addressed and item.opcode not in _STORES


def _address_registers(text: str) -> set[str]:
    """A uniform register in brackets may begin a descriptor of up to four."""
    named = (found for inside in _IN_BRACKETS.findall(text) for found in _REGISTER.findall(inside))
    return {
        f"{file}{int(first) + offset}"
        for file, first, wide in named
        for offset in range(4 if file == "UR" else 2 if wide else 1)
    }


def _reaches(what: str, access: Access) -> MicrobenchError:
    place = f"{access.instruction.address:04x} ({access.instruction.text})"
    return MicrobenchError(f"its effect reaches {what} at {place}. Let the region's results go only to stores")
