"""The table of sm_90's opcodes: how each is decoded, and the pipe that runs it, as Nsight Compute names them."""

from collections.abc import Callable
from typing import NamedTuple

from microbench.kernels.emulator import ops
from microbench.kernels.emulator.operands import Decoding
from microbench.kernels.sm90 import control_forms as control
from microbench.kernels.sm90 import float_forms as floats
from microbench.kernels.sm90 import hopper_forms as hopper
from microbench.kernels.sm90 import integer_forms as integers
from microbench.kernels.sm90 import memory_forms as memory


class Opcode(NamedTuple):
    decode: Callable[[Decoding], None]
    pipe: str


NO_PIPE = "none"
_FENCE = control.bare(ops.NOTHING, "SC", "ALL", "CTA", "GPU", "SYS", "VIEW", "ASYNC", "S", "G")
_BY_PIPE: dict[str, dict[str, Callable[[Decoding], None]]] = {
    "alu": {
        "MOV": integers.move,
        "IADD3": integers.add3,
        "LEA": integers.shift_add,
        "LOP3": integers.logic,
        "PLOP3": integers.predicate_logic,
        "SHF": integers.shift,
        "ISETP": integers.compare,
        "SEL": integers.select,
        "VIMNMX VIMNMX3 VIADDMNMX": integers.min_max,
        "IABS": integers.absolute,
        "PRMT": integers.permute,
        "BMSK": integers.bit_mask,
        "SGXT": integers.extend,
        "VABSDIFF VABSDIFF4": integers.absolute_difference,
        "I2I I2IP": integers.pack_integers,
        "P2R": integers.from_predicates,
        "R2P": integers.to_predicates,
        "FSETP FSET HSETP2 HSET2": floats.compare,
        "FMNMX HMNMX2": floats.min_max,
        "FSEL": floats.select,
        "F2FP": floats.pack_floats,
        "F2IP": floats.float_to_integer,
        "I2FP": floats.integer_to_float,
        "CS2R": control.read_special,
        "VOTE": control.vote,
        "R2UR": control.to_uniform,
        "LEPC": control.load_address,
    },
    "fma": {
        "FADD FMUL FFMA HADD2 HMUL2 HFMA2": floats.arithmetic,
        "IMAD": integers.multiply_add,
        "VIADD": integers.add,
        "IDP": integers.dot_product,
    },
    "fp64": {"DADD DMUL DFMA": floats.arithmetic, "DSETP": floats.compare},
    "xu": {
        "MUFU": floats.special,
        "FCHK": floats.check_division,
        "F2F": floats.float_to_float,
        "F2I": floats.float_to_integer,
        "I2F": floats.integer_to_float,
        "FRND": floats.round_to_whole,
        "POPC": integers.count_ones,
        "FLO": integers.find_leading,
        "BREV": integers.reverse,
    },
    "tensor": {"HMMA IMMA DMMA": floats.matrix_product, "HGMMA QGMMA IGMMA": hopper.wgmma},
    "tma": {
        "UTMALDG UTMASTG": hopper.tensor_copy,
        "UBLKCP": hopper.bulk_copy,
        "UTMACMDFLUSH": control.bare(ops.BULK_COMMIT),
        # Prefetches, and the cache of tensor maps, change no value.
        "UTMAPF UBLKPF": control.bare(ops.NOTHING, "L2", *hopper.RANKS),
        "UTMACCTL": control.bare(ops.NOTHING, "IV", "IVALL", "PF"),
    },
    "lsu": {
        "LD LDG LDS LDL": memory.load,
        "ST STG STS STL": memory.store,
        "ATOM ATOMG ATOMS RED REDG": memory.atomic,
        "LDGSTS": memory.async_copy,
        "LDSM STSM": memory.move_matrices,
        "QSPC": memory.query_space,
        "LDGDEPBAR": control.bare(ops.COMMIT_COPIES),
        "ARRIVES": hopper.copy_arrive,
        "CCTL": control.bare(ops.NOTHING, "IVALL", "E", "PF1", "PF2"),
        "MEMBAR FENCE": _FENCE,
        "SHFL": control.shuffle,
        "MOVM": control.transpose,
        "S2R": control.read_special,
    },
    "adu": {
        "LDC": memory.load,
        "BAR": control.barrier,
        "B2R": control.barrier_result,
        "MATCH": control.match,
        "REDUX": control.reduce,
        "S2UR": control.read_special,
        "SYNCS": hopper.mbarrier,
        "WARPGROUP": hopper.warpgroup,
        "UCGABAR_ARV UCGABAR_WAIT": hopper.cluster_barrier,
    },
    "cbu": {
        "BRA": control.branch,
        "BRX BRXU RET": control.branch_indirect,
        "CALL": control.call,
        "EXIT": control.exit_thread,
        "BSSY BSYNC BREAK": control.convergence,
        "BMOV": control.move_convergence,
        "WARPSYNC": control.warp_sync,
        "ELECT": control.elect,
        "YIELD NANOSLEEP": control.bare(ops.YIELD, "SYNCS"),
        "ENDCOLLECTIVE": control.bare(ops.NOTHING),
        "BPT": control.bare(ops.TRAP, "TRAP"),
    },
    "uniform": {
        "UMOV": integers.move,
        "UIADD3": integers.add3,
        "UIMAD": integers.multiply_add,
        "ULEA": integers.shift_add,
        "ULOP3": integers.logic,
        "UPLOP3": integers.predicate_logic,
        "USHF": integers.shift,
        "UISETP": integers.compare,
        "USEL": integers.select,
        "UPRMT": integers.permute,
        "UPOPC": integers.count_ones,
        "UFLO": integers.find_leading,
        "UBREV": integers.reverse,
        "UBMSK": integers.bit_mask,
        "USGXT": integers.extend,
        "UP2UR": integers.from_predicates,
        "UR2UP": integers.to_predicates,
        "ULDC": memory.load,
        "VOTEU": control.vote,
        "USETMAXREG": hopper.set_registers,
    },
    NO_PIPE: {
        # ACQBULK and PREEXIT order a kernel after the one before it, which has always finished here.
        "NOP ERRBAR CGAERRBAR ACQBULK PREEXIT": control.bare(ops.NOTHING),
        "DEPBAR": control.wait_for_scoreboard,
    },
}
OPCODES = {
    name: Opcode(decode, pipe)
    for pipe, decoders in _BY_PIPE.items()
    for names, decode in decoders.items()
    for name in names.split()
}
PIPES = tuple(pipe for pipe in _BY_PIPE if pipe != NO_PIPE)
# What the opcodes that are not emulated belong to, by their first letters.
FEATURES = {
    "wgmma on single bits": ("BGMMA",),
    "TMA reductions": ("UTMARED", "UBLKRED"),
    "thread block clusters": ("UCGABAR", "STAS", "REDAS"),
    "textures and surfaces": ("TEX", "TLD", "TXQ", "TXD", "TMML", "SULD", "SUST", "SURED", "SUATOM"),
}
