"""Decodes the modifiers and operands of wgmma, mbarrier, TMA and setmaxnreg instructions."""

import re

from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.operands import Decoding, UnknownFormError, immediate

RANKS = {f"{rank}D": rank for rank in range(1, s.MAX_RANK + 1)}
_SHAPES = {f"64x{n}x{k}": (n, k) for n in range(8, 257, 8) for k in (8, 16, 32)}
_DEPTH_BITS = 256  # K elements
_BITS = {ops.F16: 16, ops.BF16: 16, ops.TF32: 32, ops.E4M3: 8, ops.E5M2: 8, ops.INTEGER: 8}
_DESCRIPTORS = re.compile(r"(gdesc\[\w+\])(\.negA)?(\.negB)?(\.tnspA)?(\.tnspB)?")
# The arrivals and the expected bytes of each mode. None stands for the register operand.
_ARRIVAL_MODES: dict[str, tuple[int | None, int | None]] = {
    "A1TR": (1, None),
    "A1T0": (1, 0),
    "ART0": (None, 0),
    "A0TR": (0, None),
    "A0TX": (0, None),  # complete_tx, whose bytes have come
    "A0T1": (0, 1),
}
_NOT_EMULATED = {
    "SP": "sparse wgmma",
    "MULTICAST": "multicast in a thread block cluster",
    "IM2COL": "TMA's im2col mode",
    "TMASK": "mbarrier.arrive.noComplete",
}


def _refuse_features(ins: Decoding) -> None:
    for modifier in ins.modifiers:
        if modifier in _NOT_EMULATED:
            raise UnknownFormError(f"{ins.opcode}.{modifier} ({_NOT_EMULATED[modifier]})")


def wgmma(ins: Decoding) -> None:
    _refuse_features(ins)
    columns, depth = ins.choice(_SHAPES)
    commits = ins.operands[-1] == "gsb0"
    if commits:
        ins.operands.pop()
    ins.set(op=ops.WGMMA, variant=columns, width=depth, commits=commits)
    if commits and ins.operands == ["RZ", "gdesc[URZ]", "RZ", "!UPT"]:  # the compiler's commit with no product
        ins.flag("F16")
        ins.set(op=ops.WGMMA_COMMIT)
        ins.operands.clear()
        return
    _wgmma_formats(ins)
    ins.result(columns // 2)
    negate = 0
    if ins.operands[0].startswith("gdesc"):
        ins.set(space=ops.SHARED)
        ins.sources.append(immediate(0))
    else:
        negate = ops.MATRIX_A * ins.operands[0].startswith("-")
        ins.operands[0] = ins.operands[0].removeprefix("-")
        ins.registers()
    if not (match := _DESCRIPTORS.fullmatch(ins.operands[0])):
        raise UnknownFormError(f"the operand {ins.operands[0]} of {ins.opcode}")
    ins.operands[0], negates_a, negates_b, transposes_a, transposes_b = match.groups()
    negate |= ops.MATRIX_A * bool(negates_a) | ops.MATRIX_B * bool(negates_b)
    transposed = ops.MATRIX_A * bool(transposes_a) | ops.MATRIX_B * bool(transposes_b)
    ins.set(negate=negate, transposed=transposed)
    ins.uniform_registers("gdesc[{}]", 4)
    ins.registers()
    ins.predicate(s.TRUE)
    bits, accumulator = ins.fields["bits"], ins.sources[2][s.ROW]
    last_register = max(ins.fields["result"], 0 if accumulator == s.ZERO else accumulator) + columns // 2
    is_valid = bits * depth == _DEPTH_BITS and (bits == 16 or not transposed) and last_register <= s.ZERO
    if not is_valid or (negate and ins.opcode == "IGMMA"):
        raise UnknownFormError(f"this form of {ins.opcode}")


def _wgmma_formats(ins: Decoding) -> None:
    if ins.opcode == "IGMMA":
        signs = {"S8": True, "U8": False}
        fmt = other_format = ops.INTEGER
        ins.set(signed=ins.choice(signs), other_signed=ins.choice(signs), saturate=ins.flag("SAT"))
    elif not ins.flag("F32"):
        raise UnknownFormError(f"{ins.opcode}.F16 (wgmma with an FP16 accumulator)")
    elif ins.opcode == "QGMMA":
        fmt, other_format = (ins.choice({"E4M3": ops.E4M3, "E5M2": ops.E5M2}) for _ in range(2))
    else:
        fmt = other_format = ins.choice({"BF16": ops.BF16, "TF32": ops.TF32}, ops.F16)
    ins.set(format=fmt, other_format=other_format, bits=_BITS[fmt])


def warpgroup(ins: Decoding) -> None:
    op = ins.choice({"ARRIVE": ops.GROUP_ARRIVE, "WAIT": ops.GROUP_WAIT, "DEPBAR": ops.WGMMA_WAIT})
    ins.set(op=op, variant=ops.WARPGROUP)
    if op == ops.WGMMA_WAIT:
        ins.choice({"LE": 0})
        ins.keyword({"gsb0": 0})
        ins.set(table=ins.number())


def cluster_barrier(ins: Decoding) -> None:
    ins.set(op=ops.GROUP_ARRIVE if ins.opcode.endswith("ARV") else ops.GROUP_WAIT, variant=ops.CLUSTER)


def set_registers(ins: Decoding) -> None:
    ins.choice({"CTAPOOL": 0})
    ins.predicate_results(ins.choice({"TRY_ALLOC": 1, "DEALLOC": 0}))
    ins.set(op=ops.SET_REGISTERS, table=ins.number())


def mbarrier(ins: Decoding) -> None:
    _refuse_features(ins)
    op = ins.choice(
        {"EXCH": ops.MBARRIER_INIT, "ARRIVE": ops.MBARRIER_ARRIVE, "PHASECHK": ops.MBARRIER_WAIT, "CCTL": ops.NOTHING}
    )
    ins.set(op=op)
    if op == ops.NOTHING:  # mbarrier.inval
        ins.choice({"IV": 0})
        ins.address(wide=False)
    elif op == ops.MBARRIER_INIT:
        ins.choice({"64": 0})
        ins.keyword({"URZ": 0})
        ins.address(wide=False)
        ins.integers(wide=True)
    elif op == ops.MBARRIER_WAIT:
        ins.choice({"TRANS64": 0})
        ins.flag("TRYWAIT")
        ins.predicate_results(1)
        ins.address(wide=False)
        ins.registers()
    else:
        _arrive(ins)


def _arrive(ins: Decoding) -> None:
    ins.choice({"TRANS64": 0})
    ins.flag("RED")  # it returns nothing
    ins.set(negate="A0TX" in ins.modifiers, variant=ins.flag("OPTOUT"))
    amounts = ins.choice(_ARRIVAL_MODES, _ARRIVAL_MODES["A1TR"])
    ins.result(2)
    ins.address(wide=False)
    ins.registers()
    register = ins.sources.pop()
    ins.sources += [register if amount is None else immediate(amount) for amount in amounts]


def copy_arrive(ins: Decoding) -> None:
    """cp.async.mbarrier.arrive. Without .noinc, the compiler has first made the mbarrier expect one byte more."""
    ins.choice({"LDGSTSBAR": 0})
    ins.choice({"64": 0})
    amounts = ins.choice({"ARVCNT": (1, 0), "TRANSCNT": (0, 1)})
    ins.set(op=ops.COPY_ARRIVE, negate=True)
    ins.address(wide=False)
    ins.sources += map(immediate, amounts)


def _cache_policy(ins: Decoding) -> None:
    if ins.operands:  # it changes no value
        ins.uniform_registers("desc[{}]", 2)
        ins.sources.pop()


def tensor_copy(ins: Decoding) -> None:
    _refuse_features(ins)
    rank, is_load = ins.choice(RANKS), ins.opcode == "UTMALDG"
    ins.set(op=ops.BULK_LOAD if is_load else ops.BULK_STORE, variant=rank, width=16, bypass_l1=True)
    ins.uniform_registers("[{}]", 1 + is_load + rank)
    ins.uniform_registers("[{}]", 2)
    _cache_policy(ins)


def bulk_copy(ins: Decoding) -> None:
    _refuse_features(ins)
    spaces = ins.modifiers[:2]  # the destination, and then the source
    if spaces == ["S", "S"]:
        raise UnknownFormError("UBLKCP.S.S (a copy within a thread block cluster)")
    if spaces not in (["S", "G"], ["G", "S"]):
        raise UnknownFormError(".".join([ins.opcode, *ins.modifiers]))
    ins.flag(*spaces)
    is_load = spaces[0] == "S"
    ins.set(op=ops.BULK_LOAD if is_load else ops.BULK_STORE, width=16, bypass_l1=True)
    ins.uniform_registers("[{}]", 2)
    ins.uniform_registers("[{}]", 2)
    if not is_load:
        ins.sources.reverse()
    ins.uniform_registers("{}", 1)
    _cache_policy(ins)
