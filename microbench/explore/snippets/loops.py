"""A snippet in three loops: a short and a long chain for latency, and several chains for the rate."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from microbench.core.errors import MicrobenchError
from microbench.explore.snippets.parser import PREDICATE, Snippet, bits
from microbench.toolchain import sass
from microbench.toolchain.binary import Binary, build
from microbench.toolchain.contract import Contract, longest_chain, loop_body
from microbench.toolchain.source import Cuda

LANES, FULL_BLOCK, MOST_CHAINS = 32, 1024, 4
_COPIES = ("MOV", "IMAD.MOV", "UMOV", "CS2R")
_COSTLY = re.compile(r"\w*MMA|MUFU|SHFL|POPC|FLO|BREV|[FI]2[FI]|REDUX|MATCH|VOTE")
_SET_UP = (*_COPIES, "LDG", "STG", "LDC", "LDCU", "ULDC")
_TIMED = "const u64* operands, u64* kept, float* tallies, Span* spans, int laps, int trips"


@dataclass(frozen=True)
class Loop:
    kernel: str
    chains: int
    passes: int  # of each chain, in one trip
    threads: int
    body: Sequence[sass.Instruction] = ()


@dataclass(frozen=True)
class Built:
    snippet: Snippet
    code: Cuda
    binary: Binary
    short: Loop
    long: Loop
    wide: Loop
    alone: Counter[str]  # the mnemonics of one pass with nothing next to it

    @property
    def a_pass(self) -> dict[str, float]:
        """The mnemonics that each further pass adds to the loop."""
        more = _mnemonics(self.long.body) - _mnemonics(self.short.body)
        return {name: count / (self.long.passes - self.short.passes) for name, count in more.most_common()}

    @property
    def _work(self) -> float:
        return sum(share for name, share in self.a_pass.items() if not name.startswith(_COPIES))

    @property
    def routines(self) -> Sequence[sass.Instruction]:
        """What the loop calls."""
        code = sass.disassemble(self.binary.cubin)[self.long.kernel]
        return code[len(_before_routines(code)) :] if any(name.startswith("CALL") for name in self.a_pass) else ()

    @property
    def branches(self) -> bool:
        return any(name.startswith(("BRA", "CALL")) for name in self.a_pass)

    @property
    def removed(self) -> str | None:
        """Why there is nothing honest to time, or None."""
        if unused := self.snippet.unused:
            return f"The compiler removes `{unused[0]}`, since nothing reads its result. Use it, or leave the line out."
        # A line that is the same on every pass may leave the loop, and has a remark of its own.
        if all(line.opcode == "mov" for line in self.snippet.constant) and (
            gone := _costly(self.alone) - _costly(self.a_pass)
        ):
            return (
                f"The compiler removed the {', '.join(sorted(gone))} of these lines from the loop, and left "
                f"{mix(self.a_pass)}. Feed the result into an operand of that work, so that it differs on each pass."
            )
        work, depth = self._work, longest_chain(self.long.body) - longest_chain(self.short.body)
        # A chain cannot be followed through a call.
        if work >= 1 and (self.routines or depth >= self.long.passes - self.short.passes):
            return None
        if not work:
            cause = "removed these lines: more passes add no instruction"
        elif work < 1:
            cause = f"merged these lines: a pass adds only {work:.2g} instructions"
        else:
            cause = "broke the chain: a pass does not wait for the one before"
        return (
            f"The compiler {cause}. Let two registers feed each other, as in `add.s32 x, x, y; add.s32 y, y, x;`, "
            "or add an instruction of another kind."
        )

    @property
    def remarks(self) -> list[str]:
        """Where what is timed differs from what was written."""
        constant = self.snippet.constant
        found = [f"`{line}` is the same on every pass, so it may have left the loop." for line in constant]
        if any(line.guard for line in self.snippet.lines):
            found.append("A line whose predicate is false does no work. Set the starting values so that it is true.")
        work, loaded_flags = self._work, [self.snippet.types[name] for name in self.snippet.inputs].count(PREDICATE)
        if work < self.alone.total() - loaded_flags:
            found.append(
                f"A pass on its own becomes {mix(self.alone)}. In the loop the compiler merged a part of that or "
                "moved it out, so the figures are only of the SASS shown."
            )
        if len(self.wide.body) < 0.9 * work * self.wide.chains * self.wide.passes:
            found.append("For the throughput, the compiler serves several chains with one instruction.")
        if self.branches:
            found.append("The code branches, so its time may depend on the values. Set them, as in `%%ptx x=1.5`.")
        return found


def mix(counts: Mapping[str, float]) -> str:
    return " + ".join(name if count == 1 else f"{count:.2g} {name}" for name, count in counts.items()) or "nothing"


def build_loops(snippet: Snippet, arch: int) -> Built:
    straight = [
        f'extern "C" __global__ void alone{passes}(const u64* in, u64* out) {{ alone<Chains1, {passes}>(in, out); }}'
        for passes in (0, 1)
    ]
    code = sass.disassemble(_compiled(snippet, straight, {1}, arch)[1].cubin)
    without, once = (_mnemonics(_before_routines(code[f"alone{passes}"]), _SET_UP) for passes in (0, 1))
    size = max(1, (once - without).total())
    words = sum(-(-bits(snippet.types[name]) // 32) for name in snippet.carried)
    chains = min(MOST_CHAINS, max(1, 16 // words))  # a block of 1024 threads leaves each 64 registers

    def passes(instructions: int, fewest: int) -> int:
        return max(fewest, instructions // size // 4 * 4)  # so that registers which take turns need no move

    loops = [
        Loop("short_chain", 1, passes(16, 4), LANES),
        Loop("long_chain", 1, passes(64, 12), LANES),
        Loop("many_chains", chains, passes(512 // chains, 4), FULL_BLOCK),
    ]
    kernels = [
        f'extern "C" __global__ void __launch_bounds__({FULL_BLOCK}, 1) {loop.kernel}({_TIMED}) {{\n'
        f"  timed<Chains{loop.chains}, {loop.passes}>(operands, kept, tallies, spans, laps, trips);\n}}"
        for loop in loops
    ]
    source, binary = _compiled(snippet, kernels, {1, chains}, arch)
    short, long, wide = (_with_body(loop, binary) for loop in loops)
    return Built(snippet, source, binary, short, long, wide, once - without)


def _costly(mnemonics: Iterable[str]) -> set[str]:
    """The slow kinds of work among these, which no other instruction can stand in for."""
    opcodes = {mnemonic.partition(".")[0] for mnemonic in mnemonics}
    return set(filter(_COSTLY.fullmatch, opcodes)) | ({"FP64"} if opcodes & {"DADD", "DMUL", "DFMA"} else set())


def _mnemonics(code: Sequence[sass.Instruction], without: tuple[str, ...] = ()) -> Counter[str]:
    return Counter(item.mnemonic for item in code if not item.is_padding and not item.mnemonic.startswith(without))


def _before_routines(code: Sequence[sass.Instruction]) -> Sequence[sass.Instruction]:
    return code[: 1 + max(index for index, item in enumerate(code) if item.opcode == "EXIT")]


def _with_body(loop: Loop, binary: Binary) -> Loop:
    code = sass.disassemble(binary.cubin)[loop.kernel]
    if any(item.opcode in ("LDL", "STL") for item in code):
        raise MicrobenchError("These lines need so many registers that they spill to memory. Time fewer at once.")
    body = loop_body(Contract({}, 0, between_clock_reads=True).region(code) or ())
    if not body:
        raise MicrobenchError(f"The compiler left no loop between the clock reads of {loop.kernel}. Write a probe.")
    return Loop(loop.kernel, loop.chains, loop.passes, loop.threads, body)


def _compiled(snippet: Snippet, kernels: Sequence[str], chains: set[int], arch: int) -> tuple[Cuda, Binary]:
    header = "\n".join([*(_struct(snippet, count) for count in sorted(chains)), *kernels])
    code = Cuda(Path(__file__).with_suffix(".cu")).with_header("snippet.cuh", header)
    try:
        return code, build(code, arch)
    except MicrobenchError as error:
        complaints = dict.fromkeys(re.findall(r"line \d+; (?:error|fatal)\s*: (.+)", str(error)))
        if not complaints:
            raise
        taken = ", ".join(f"{name} as .{kind}" for name, kind in snippet.types.items())
        raise MicrobenchError(
            f"The assembler refuses these lines for sm_{arch}: {'; '.join(complaints)}. The registers were taken so: "
            f"{taken}. Mend the line, or declare a register, as in `.reg .b32 n;`"
        ) from None


def _struct(snippet: Snippet, chains: int) -> str:
    """PTX registers that last from one asm statement to the next, so that a predicate can be carried too."""
    places = {name: index for index, name in enumerate(snippet.types)}
    declared: dict[str, str] = {}
    loads: dict[str, str] = {}
    lines, stores = [], []
    for chain in range(chains):
        own = {name: f"user{at}_{chain if name in snippet.written else 0}" for name, at in places.items()}
        for name, kind in snippet.types.items():
            declared[own[name]] = f".reg .{PREDICATE if kind == PREDICATE else f'b{bits(kind)}'} {own[name]};"
        for row, name in enumerate(snippet.inputs, chain * len(snippet.inputs)):
            load, store = _transfers(own[name], snippet.types[name], f"[%0+{8 * LANES * row}]")
            loads.setdefault(own[name], load)
            stores += [store] * (name in snippet.carried)
        lines += [str(line.renamed(own)) for line in snippet.lines]

    def method(head: str, statements: Sequence[str], arguments: str = "") -> str:
        text = "\n".join(f'      "{statement}"' for statement in statements)
        return f"  static __device__ __forceinline__ void {head} {{\n    asm volatile(\n{text} ::{arguments});\n  }}"

    methods = (
        method("load(const u64* at)", [*declared.values(), *loads.values()], '"l"(at)'),
        method("pass()", lines),
        method("store(u64* at)", stores, '"l"(at)'),
    )
    return "\n".join([f"struct Chains{chains} {{", *methods, "};"])


def _transfers(register: str, kind: str, address: str) -> tuple[str, str]:
    if kind == PREDICATE:
        return (
            f"{{ .reg .b32 word; ld.global.b32 word, {address}; setp.ne.b32 {register}, word, 0; }}",
            f"@{register} st.global.b32 {address}, 1;",
        )
    return f"ld.global.b{bits(kind)} {register}, {address};", f"st.global.b{bits(kind)} {address}, {register};"
