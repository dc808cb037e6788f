"""Decodes the modifiers and operands of branches, barriers, and instructions that span a warp."""

from collections.abc import Callable

from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.operands import Decoding, UnknownFormError, immediate
from microbench.kernels.sm90 import chip
from microbench.kernels.sm90.integer_forms import COMPARISONS

_CONVERGENCE_BARRIERS = {f"B{index}": index for index in range(16)}
_SCOREBOARDS = {f"SB{index}": index for index in range(chip.SCOREBOARDS)}
_SPECIAL_REGISTERS: dict[str, dict[str, int]] = {
    **{f"SR_TID.{axis}": {"variant": ops.THREAD_X + index} for index, axis in enumerate("XYZ")},
    **{f"SR_CTAID.{axis}": {"variant": ops.BLOCK_X + index} for index, axis in enumerate("XYZ")},
    **{f"SR_{name}MASK": {"variant": ops.LANE_MASK, "compare": bits} for name, bits in COMPARISONS.items()},
    **{f"SR_{name}LO": {"variant": ops.CLOCK} for name in ("CLOCK", "GLOBALTIMER")},
    **{f"SR_{name}HI": {"variant": ops.CLOCK, "high": True} for name in ("CLOCK", "GLOBALTIMER")},
    "SR_LANEID": {"variant": ops.LANE},
    "SR_SWINHI": {"variant": ops.SHARED_WINDOW},
    # A block's rank in its cluster is 0, since larger clusters are refused.
    **{name: {"op": ops.MOVE} for name in ("SRZ", "SR_CgaCtaId")},
}
_SHUFFLES = {"IDX": ops.SHUFFLE_INDEX, "UP": ops.SHUFFLE_UP, "DOWN": ops.SHUFFLE_DOWN, "BFLY": ops.SHUFFLE_BUTTERFLY}
_REDUCTIONS = {"OR": ops.OR, "XOR": ops.XOR, "SUM": ops.ADD, "MIN": ops.MIN, "MAX": ops.MAX}


def bare(op: int, *modifiers: str) -> Callable[[Decoding], None]:
    """Return a decoder for an instruction whose operands, if it has any, make no difference to any value."""

    def decode(ins: Decoding) -> None:
        ins.flag(*modifiers)
        ins.set(op=op)
        ins.operands.clear()

    return decode


def _target(ins: Decoding) -> int:
    if ins.target is None:
        raise UnknownFormError(f"{ins.opcode} to code outside the kernel")
    return ins.target


def branch(ins: Decoding) -> None:
    ins.set(op=ops.BRANCH, target=_target(ins))
    ins.predicate(s.TRUE)
    if ins.flag("U"):
        ins.set(variant=ops.IF_ANY if ins.flag("ANY") else ops.IF_ALL)
    elif ins.flag("DIV"):
        ins.set(op=ops.BRANCH_DIVERGED)
        if ins.operands:
            ins.integers()
        else:
            ins.sources.append(immediate(s.ALL_LANES))


def branch_indirect(ins: Decoding) -> None:
    """BRX, RET, and CALL through a register. Each adds a register to the address of its target."""
    ins.flag("REL", "NODEC", "NOINC")
    ins.predicate(s.TRUE)
    ins.integers(wide=True)
    if ins.opcode.startswith("BRX"):  # its number only takes it back to the start of the kernel
        ins.operands.clear()
    ins.set(op=ops.BRANCH_INDIRECT, target=0 if ins.opcode.startswith("BRX") else _target(ins))


def call(ins: Decoding) -> None:
    ins.flag("NOINC")
    if ins.flag("ABS"):
        ins.set(op=ops.CALL_ABSOLUTE)
        ins.integers(wide=True)
    elif any(operand.lstrip("U").startswith("R") for operand in ins.operands):
        branch_indirect(ins)
    else:  # the compiler has put the return address in a register
        ins.flag("REL")
        branch(ins)


def load_address(ins: Decoding) -> None:
    ins.set(op=ops.MOVE)
    ins.result(2)
    ins.sources.append(immediate(16 * _target(ins)))


def exit_thread(ins: Decoding) -> None:
    ins.set(op=ops.EXIT)
    ins.predicate(s.TRUE)


def convergence(ins: Decoding) -> None:
    ins.predicate(s.TRUE)
    op = {"BSSY": ops.SET_CONVERGENCE, "BSYNC": ops.CONVERGE, "BREAK": ops.BREAK}[ins.opcode]
    ins.set(op=op, variant=ins.keyword(_CONVERGENCE_BARRIERS))


def move_convergence(ins: Decoding) -> None:
    ins.flag("32")
    if ins.operands[0] in _CONVERGENCE_BARRIERS:
        ins.set(op=ops.RESTORE_CONVERGENCE, variant=ins.keyword(_CONVERGENCE_BARRIERS))
        ins.integers()
    else:
        ins.result()
        ins.set(op=ops.SAVE_CONVERGENCE, variant=ins.keyword(_CONVERGENCE_BARRIERS), flush=ins.flag("CLEAR"))


def warp_sync(ins: Decoding) -> None:
    ins.flag("EXCLUSIVE")
    ins.set(op=ops.WARP_SYNC, variant=ins.flag("COLLECTIVE"))
    if ins.flag("ALL"):
        ins.sources.append(immediate(s.ALL_LANES))
    else:
        ins.integers()


def barrier(ins: Decoding) -> None:
    ins.flag("DEFER_BLOCKING")
    ins.set(op=ops.BARRIER, variant=ins.choice({"SYNC": ops.SYNC, "RED": ops.SYNC, "ARV": ops.ARRIVE}))
    ins.set(combine=ins.choice({"AND": ops.AND, "OR": ops.OR, "POPC": ops.ADD}, ops.AND))
    ins.integers()
    if ins.operands and not ins.has_predicate():
        ins.integers()
    else:
        ins.sources.append(immediate(0))
    ins.reads.append(s.TRUE)
    ins.predicate(s.TRUE)


def barrier_result(ins: Decoding) -> None:
    ins.set(op=ins.choice({"RESULT": ops.BARRIER_RESULT}))
    ins.result()
    ins.predicate_results(1)


def wait_for_scoreboard(ins: Decoding) -> None:
    """DEPBAR. Every result is there at once, so it matters only to copies, whose groups scoreboard 0 counts.

    `variant` is a mask of the scoreboards that must fall to `table`.
    """
    if ins.flag("LE"):
        scoreboards, unfinished = 1 << ins.keyword(_SCOREBOARDS), ins.number()
    else:
        listed = [operand.strip("{}") for operand in ins.operands]
        scoreboards, unfinished = sum(1 << index for index in _SCOREBOARDS.values() if str(index) in listed), 0
    ins.set(op=ops.WAIT_COPIES if scoreboards & 1 else ops.NOTHING, variant=scoreboards, table=unfinished)
    ins.operands.clear()


def read_special(ins: Decoding) -> None:
    ins.result(2 if ins.opcode == "CS2R" and not ins.flag("32") else 1)
    ins.set(**{"op": ops.READ_SPECIAL} | ins.keyword(_SPECIAL_REGISTERS))
    ins.sources.append(immediate(0))


def to_uniform(ins: Decoding) -> None:
    ins.set(op=ops.TO_UNIFORM, combine=ops.OR if ins.flag("OR") else ops.AND)
    ins.predicate_results(1)
    ins.result()
    ins.integers()


def shuffle(ins: Decoding) -> None:
    ins.set(op=ops.SHUFFLE, variant=ins.choice(_SHUFFLES))
    ins.predicate_results(1)
    ins.result()
    ins.integers(3)


def vote(ins: Decoding) -> None:
    ins.set(op=ops.VOTE, combine=ins.choice({"ALL": ops.AND, "ANY": ops.OR, "EQ": ops.ALL_EQUAL}))
    if not ins.has_predicate():
        ins.result()
    ins.predicate_results(1)
    ins.predicate()


def match(ins: Decoding) -> None:
    ins.set(op=ops.MATCH, combine=ins.choice({"ANY": ops.OR, "ALL": ops.ALL_EQUAL}))
    ins.predicate_results(1)
    ins.result()
    ins.integers(wide=ins.flag("U64"))


def reduce(ins: Decoding) -> None:
    ins.set(op=ops.REDUCE, combine=ins.choice(_REDUCTIONS, ops.AND), signed=ins.flag("S32"))
    ins.result()
    ins.integers()


def elect(ins: Decoding) -> None:
    ins.set(op=ops.ELECT)
    ins.predicate_results(1)
    ins.result()
    ins.keyword({"PT": 0})


def transpose(ins: Decoding) -> None:
    ins.flag("16")
    ins.set(op=ins.choice({"MT88": ops.TRANSPOSE}))
    ins.result()
    ins.integers()
