"""Decodes the modifiers and operands of memory instructions."""

from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.operands import Decoding, UnknownFormError
from microbench.kernels.sm90.integer_forms import COMBINERS

# The letter after LD, ST, ATOM or RED.
_SPACES = {"G": ops.GLOBAL, "S": ops.SHARED, "L": ops.LOCAL, "C": ops.CONSTANT, "": ops.GENERIC}
# Each width in bytes, and whether it is sign-extended.
_WIDTHS = {"U8": (1, False), "S8": (1, True), "U16": (2, False), "S16": (2, True), "64": (8, False), "128": (16, False)}
# Eviction priorities, prefetch sizes and the read-only path, which change no value and no request.
_HINTS = ("EF", "EL", "EU", "NA", "LU", "LTC64B", "LTC128B", "LTC256B", "CONSTANT", "PRIVATE")
_ATOMICS = COMBINERS | {
    "ADD": ops.ADD,
    "MIN": ops.MIN,
    "MAX": ops.MAX,
    "INC": ops.INCREMENT,
    "DEC": ops.DECREMENT,
    "EXCH": ops.EXCHANGE,
    "CAS": ops.COMPARE_SWAP,
    "CAST": ops.COMPARE_STORE,
}
# Each atomic type's format, bytes, and whether it is signed.
_ATOMIC_TYPES = {
    "32": (ops.INTEGER, 4, False),
    "64": (ops.INTEGER, 8, False),
    "128": (ops.INTEGER, 16, False),
    "S32": (ops.INTEGER, 4, True),
    "S64": (ops.INTEGER, 8, True),
    "F32": (ops.F32, 4, True),
    "F64": (ops.F64, 8, True),
    **{f"F32x{count}": (ops.F32, 4 * count, True) for count in (2, 4)},
    **{f"F16x{count}": (ops.F16, 2 * count, True) for count in (2, 4, 8)},
    **{f"BF16x{count}": (ops.BF16, 2 * count, True) for count in (2, 4, 8)},
}


def _address(ins: Decoding, space: int) -> None:
    ins.flag(*_HINTS, "STRONG", "SM", "CTA", "MMIO")
    ins.set(space=space, bypass_l1=ins.flag("GPU", "SYS", "BYPASS"))  # L1 is not coherent beyond its SM
    ins.address(wide=ins.flag("E"))


def load(ins: Decoding) -> None:
    width, signed = ins.choice(_WIDTHS, (4, False))
    ins.set(op=ops.LOAD, width=width, signed=signed)
    ins.result(max(1, width // 4))
    _address(ins, _SPACES[ins.opcode.partition("LD")[2]])


def store(ins: Decoding) -> None:
    ins.set(op=ops.STORE, width=ins.choice(_WIDTHS, (4, False))[0])
    _address(ins, _SPACES[ins.opcode.removeprefix("ST")])
    ins.registers()


def atomic(ins: Decoding) -> None:
    counts_lanes = ins.flag("POPC")
    how = ins.choice({"INC": ops.ADD} if counts_lanes else _ATOMICS)
    fmt, width, signed = ins.choice(_ATOMIC_TYPES, _ATOMIC_TYPES["32"])
    ins.flag("RN", "SPIN")
    ins.set(op=ops.ATOMIC, combine=how, format=fmt, width=width, signed=signed, variant=counts_lanes)
    ins.set(bits=64 if fmt == ops.F64 or (fmt == ops.INTEGER and width == 8) else 32, flush=ins.flag("FTZ"))
    if ins.opcode.startswith("ATOM"):
        ins.predicate_results(1)
        ins.result(width // 4)
    _address(ins, _SPACES[ins.opcode.removeprefix("ATOM").removeprefix("RED")])
    for _ in range(2 if how in (ops.COMPARE_SWAP, ops.COMPARE_STORE) else 0 if counts_lanes else 1):
        ins.registers()


def async_copy(ins: Decoding) -> None:
    ins.set(op=ops.ASYNC_COPY, width=ins.choice({"64": 8, "128": 16}, 4), variant=ins.flag("ZFILL"))
    ins.address(wide=False)
    _address(ins, ops.GLOBAL)
    ins.sources = ins.sources[2:] + ins.sources[:2]
    ins.predicate(s.TRUE)


def move_matrices(ins: Decoding) -> None:
    if not ins.flag("16"):
        raise UnknownFormError(".".join([ins.opcode, *ins.modifiers]))
    count = ins.choice({"2": 2, "4": 4}, 1)
    ins.set(width=16, words=count, variant=ins.choice({"M88": False, "MT88": True}))
    if ins.opcode == "LDSM":
        ins.set(op=ops.LOAD_MATRIX)
        ins.result(count)
        _address(ins, ops.SHARED)
    else:
        ins.set(op=ops.STORE_MATRIX)
        _address(ins, ops.SHARED)
        ins.registers()


def query_space(ins: Decoding) -> None:
    ins.set(op=ops.QUERY_SPACE)
    ins.predicate_results(1)
    ins.keyword({"RZ": 0})
    _address(ins, ins.choice({"G": ops.GLOBAL, "S": ops.SHARED, "L": ops.LOCAL, "D": ops.SHARED}))
