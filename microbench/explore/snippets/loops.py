"""Compiles a snippet into three loops: a short and a long chain for latency, and a wide loop for throughput."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from microbench.core.errors import MicrobenchError, unknown_name_error
from microbench.explore.snippets.parser import OPCODES, PREDICATE, Line, Snippet, UntimeableError, bits
from microbench.toolchain import sass
from microbench.toolchain.binary import Binary, build
from microbench.toolchain.contract import Contract, longest_chain, loop_body
from microbench.toolchain.source import Cuda

LANES, FULL_BLOCK, MAX_CHAINS = 32, 1024, 4
_MOVES = ("MOV", "IMAD.MOV", "UMOV", "CS2R")
_COSTLY = re.compile(r"\w*MMA|MUFU|SHFL|POPC|FLO|BREV|[FI]2[FI]|REDUX|MATCH|VOTE")
_SETUP = (*_MOVES, "LDG", "STG", "LDC", "LDCU", "ULDC")
_TIMED_PARAMETERS = "const u64* operands, u64* results, float* counts, Span* spans, int segments, int iterations"


class WrongTargetError(MicrobenchError):
    """The architecture lacks one of the instructions."""


@dataclass(frozen=True)
class Loop:
    kernel: str
    chains: int
    passes: int  # per chain per iteration
    threads: int
    body: Sequence[sass.Instruction] = ()


@dataclass(frozen=True)
class TimedLoops:
    """A snippet's three compiled loops, and what their machine code shows that the compiler did to it."""

    snippet: Snippet
    code: Cuda
    binary: Binary
    short: Loop
    long: Loop
    wide: Loop
    isolated: Counter[str]  # the mnemonics of one pass, compiled outside any loop

    @property
    def pass_mnemonics(self) -> dict[str, float]:
        """How many of each mnemonic one more pass adds to the loop."""
        added = _mnemonics(self.long.body) - _mnemonics(self.short.body)
        return {name: count / (self.long.passes - self.short.passes) for name, count in added.most_common()}

    @property
    def _instructions_per_pass(self) -> float:
        return sum(count for name, count in self.pass_mnemonics.items() if not name.startswith(_MOVES))

    @property
    def routines(self) -> Sequence[sass.Instruction]:
        """The code of the subroutines that the loop calls."""
        code = sass.disassemble(self.binary.cubin)[self.long.kernel]
        has_calls = any(name.startswith("CALL") for name in self.pass_mnemonics)
        return code[len(_before_routines(code)) :] if has_calls else ()

    @property
    def branches(self) -> bool:
        return any(name.startswith(("BRA", "CALL")) for name in self.pass_mnemonics)

    @property
    def why_untimeable(self) -> str | None:
        """Why timing the loops would not measure the user's lines, or None if it would."""
        if unused := self.snippet.unused:
            return f"The compiler removes `{unused[0]}`, since nothing reads its result. Use it, or leave the line out."
        # A loop-invariant line may be hoisted out of the loop, and gets its own warning.
        missing = _costly(self.isolated) - _costly(self.pass_mnemonics)
        if missing and all(line.opcode == "mov" for line in self.snippet.constant):
            return (
                f"The compiler removed the {', '.join(sorted(missing))} of these lines from the loop, and left "
                f"{mix_text(self.pass_mnemonics)}. Feed the result into an operand, so that it differs on each pass."
            )
        per_pass = self._instructions_per_pass
        depth = longest_chain(self.long.body) - longest_chain(self.short.body)
        # The dependent chain cannot be traced through a call, so it is not checked in code that has one.
        if per_pass >= 1 and (self.routines or depth >= self.long.passes - self.short.passes):
            return None
        if not per_pass:
            cause = "removed these lines: more passes add no instruction"
        elif per_pass < 1:
            cause = f"merged these lines: a pass adds only {per_pass:.2g} instructions"
        else:
            cause = "broke the chain: a pass does not wait for the one before"
        return (
            f"The compiler {cause}. Let two registers feed each other, as in `add.s32 x, x, y; add.s32 y, y, x;`, "
            "or add an instruction of another kind."
        )

    @property
    def warnings(self) -> list[str]:
        """The ways in which the timed code differs from the lines as written."""
        constant = [line for line in self.snippet.constant if not _sets_literal(line)]
        warnings = [f"`{line}` is loop-invariant, so it may have been hoisted out of the loop." for line in constant]
        if any(line.guard for line in self.snippet.lines):
            warnings.append("A line whose predicate is false does no work. Set the initial values so that it is true.")
        per_pass = self._instructions_per_pass
        input_predicates = [self.snippet.types[name] for name in self.snippet.inputs].count(PREDICATE)
        if per_pass < self.isolated.total() - input_predicates:
            warnings.append(
                f"One pass in isolation compiles to {mix_text(self.isolated)}. In the loop the compiler merged or "
                "hoisted part of that, so the values apply only to the SASS shown."
            )
        if len(self.wide.body) < 0.9 * per_pass * self.wide.chains * self.wide.passes:
            warnings.append("In the throughput loop, the compiler computes several chains with one instruction.")
        if self.branches:
            warnings.append("The code branches, so its time may depend on the values. Set them, as in `%%ptx x=1.5`.")
        return warnings


def _sets_literal(line: Line) -> bool:
    return line.opcode == "mov" and line.operands[-1].lstrip("-")[:1].isdigit()


def mix_text(counts: Mapping[str, float]) -> str:
    """Format an instruction mix, as in "FMUL + 2 FADD"."""
    return " + ".join(name if count == 1 else f"{count:.2g} {name}" for name, count in counts.items()) or "nothing"


def build_loops(snippet: Snippet, arch: int) -> TimedLoops:
    isolated_kernels = [
        f'extern "C" __global__ void bare{passes}(const u64* in, u64* out) {{ isolated<Chains1, {passes}>(in, out); }}'
        for passes in (0, 1)
    ]
    _, isolated_binary = _compile(snippet, isolated_kernels, {1}, arch)
    code = sass.disassemble(isolated_binary.cubin)
    without, once = (_mnemonics(_before_routines(code[f"bare{passes}"]), _SETUP) for passes in (0, 1))
    size = max(1, (once - without).total())
    words = sum(math.ceil(bits(snippet.types[name]) / 32) for name in snippet.carried)
    chains = min(MAX_CHAINS, max(1, 16 // words))  # a block of 1024 threads has 64 registers per thread

    def passes(instructions: int, minimum: int) -> int:
        return max(minimum, instructions // size // 4 * 4)  # a multiple of 4, so rotating registers need no MOV

    loops = [
        Loop("short_chain", 1, passes(16, 4), LANES),
        Loop("long_chain", 1, passes(64, 12), LANES),
        Loop("many_chains", chains, passes(512 // chains, 4), FULL_BLOCK),
    ]
    kernels = [
        f'extern "C" __global__ void __launch_bounds__({FULL_BLOCK}, 1) {loop.kernel}({_TIMED_PARAMETERS}) {{\n'
        f"  timed<Chains{loop.chains}, {loop.passes}>(operands, results, counts, spans, segments, iterations);\n}}"
        for loop in loops
    ]
    source, binary = _compile(snippet, kernels, {1, chains}, arch)
    short, long, wide = (_with_body(loop, binary) for loop in loops)
    return TimedLoops(snippet, source, binary, short, long, wide, once - without)


def _costly(mnemonics: Iterable[str]) -> set[str]:
    """Return the slow operations among these mnemonics. The compiler cannot replace them by other instructions."""
    opcodes = {mnemonic.partition(".")[0] for mnemonic in mnemonics}
    return set(filter(_COSTLY.fullmatch, opcodes)) | ({"FP64"} if opcodes & {"DADD", "DMUL", "DFMA"} else set())


def _mnemonics(code: Sequence[sass.Instruction], without: tuple[str, ...] = ()) -> Counter[str]:
    mnemonics = (instruction.mnemonic for instruction in code if not instruction.is_padding)
    return Counter(mnemonic for mnemonic in mnemonics if not mnemonic.startswith(without))


def _before_routines(code: Sequence[sass.Instruction]) -> Sequence[sass.Instruction]:
    return code[: 1 + max(index for index, instruction in enumerate(code) if instruction.opcode == "EXIT")]


def _with_body(loop: Loop, binary: Binary) -> Loop:
    code = sass.disassemble(binary.cubin)[loop.kernel]
    if any(instruction.opcode in ("LDL", "STL") for instruction in code):
        raise UntimeableError("These lines need so many registers that they spill to memory. Time fewer at once.")
    body = loop_body(Contract({}, 0, between_clock_reads=True).region(code) or ())
    if not body:
        raise UntimeableError(f"The compiler left no loop between the clock reads of {loop.kernel}. Write a probe.")
    return replace(loop, body=body)


def _compile(snippet: Snippet, kernels: Sequence[str], chains: set[int], arch: int) -> tuple[Cuda, Binary]:
    header = "\n".join([*(_struct(snippet, count) for count in sorted(chains)), *kernels])
    code = Cuda(Path(__file__).with_suffix(".cu")).with_header("snippet.cuh", header)
    try:
        return code, build(code, arch)
    except MicrobenchError as error:
        raise rejection(error, snippet, arch) from None


def rejection(error: MicrobenchError, snippet: Snippet, arch: int) -> MicrobenchError:
    """Reword a compile error of generated code in terms of the user's lines."""
    messages = "; ".join(list(dict.fromkeys(re.findall(r"line \d+; (?:error|fatal)\s*: (.+)", str(error))))[:4])
    if not messages:
        return error
    if unknown := re.search(r"any known instruction: '(\w+)", messages):
        return unknown_name_error("instruction", unknown[1], OPCODES)
    if re.search(r"(requires|not supported on) \.target", messages):
        return WrongTargetError(f"ptxas rejects these lines for sm_{arch}: {messages}. Name another architecture.")
    inferred = ", ".join(f"{name}: .{ptx_type}" for name, ptx_type in snippet.types.items())
    return MicrobenchError(
        f"ptxas rejects these lines for sm_{arch}: {messages}. The register types were inferred as "
        f"{inferred}. Fix the line, or declare a register, as in `.reg .b32 n;`"
    )


def storage(ptx_type: str) -> str:
    """Return the type to declare a register with. Untyped bits suit every instruction of their width."""
    return PREDICATE if ptx_type == PREDICATE else f"b{bits(ptx_type)}"


def _struct(snippet: Snippet, chains: int) -> str:
    """Generate the struct that loads, runs and stores the given number of independent chains.

    It uses PTX registers that persist between asm statements, so that a predicate can be carried too.
    """
    indices = {name: index for index, name in enumerate(snippet.types)}
    declared: dict[str, str] = {}
    loads: dict[str, str] = {}
    lines, stores = [], []
    for chain in range(chains):
        registers = {name: f"user{index}_{chain if name in snippet.written else 0}" for name, index in indices.items()}
        for name, ptx_type in snippet.types.items():
            declared[registers[name]] = f".reg .{storage(ptx_type)} {registers[name]};"
        for row, name in enumerate(snippet.inputs, chain * len(snippet.inputs)):
            load, store = load_and_store(registers[name], snippet.types[name], f"[%0+{8 * LANES * row}]")
            loads.setdefault(registers[name], load)
            if name in snippet.carried:
                stores.append(store)
        lines += [str(line.renamed(registers)) for line in snippet.lines]

    def method(head: str, statements: Sequence[str], arguments: str = "") -> str:
        text = "\n".join(f'      "{statement}"' for statement in statements)
        return f"  static __device__ __forceinline__ void {head} {{\n    asm volatile(\n{text} ::{arguments});\n  }}"

    methods = (
        method("load(const u64* at)", [*declared.values(), *loads.values()], '"l"(at)'),
        method("pass()", lines),
        method("store(u64* at)", stores, '"l"(at)'),
    )
    return "\n".join([f"struct Chains{chains} {{", *methods, "};"])


def load_and_store(register: str, ptx_type: str, address: str) -> tuple[str, str]:
    if ptx_type == PREDICATE:
        return (
            f"{{ .reg .b32 word; ld.global.b32 word, {address}; setp.ne.b32 {register}, word, 0; }}",
            f"@{register} st.global.b32 {address}, 1;",
        )
    return f"ld.global.b{bits(ptx_type)} {register}, {address};", f"st.global.b{bits(ptx_type)} {address}, {register};"
