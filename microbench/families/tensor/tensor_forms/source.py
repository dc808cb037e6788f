"""A form as a CUDA struct, on the bases in tensor.cuh. Inline PTX needs its operands spelt out, so it is generated."""

import functools

from microbench.families.tensor.tensor_forms.forms import Form


@functools.cache
def definition(form: Form, *, a_in_registers: bool = False) -> str:
    """`struct <form.name>`, whose `multiply` is the instruction. `a_in_registers` is for `wgmma`."""
    word_bits = max(32, form.operands.bits)
    b_row = form.k * form.operands.bits // word_bits
    a_row, sum_row = b_row // (1 + form.sparse), form.n * form.sums.bits // word_bits
    counts = {"a": form.m * a_row, "b": form.n * b_row, "d": form.m * sum_row}
    counts = {name: words * (4 if form.by_quad_pairs else 1) // form.threads for name, words in counts.items()}
    if form.family == "wmma" and form.operands.name == "fp16":
        counts |= {"a": 8, "b": 8}  # its fragments repeat values
    registers = {name: [f"{name}.words[{index}]" for index in range(count)] for name, count in counts.items()}
    base = "Opaque" if form.family == "wmma" else "QuadPairs" if form.by_quad_pairs else "Fragments"
    sizes = ", ".join(map(str, (form.m, form.n, a_row, b_row, sum_row, *counts.values())))
    if form.threads == 128:
        members = [_wgmma(form, registers, a_in_registers)]
    else:
        members = [_mma(form, registers), *(_wmma_moves(form, registers) if form.family == "wmma" else ())]
    body = "".join(f"  static __device__ __forceinline__ void {member}\n" for member in members)
    return f"struct {form.name} : {base}<u{word_bits}, {sizes}> {{\n{body}}};\n"


class _Statement:
    """One `asm` statement. It numbers operands as they are named, so outputs must be named first."""

    def __init__(self, form: Form) -> None:
        self._word = "l" if form.operands.bits == 64 else "r"
        self._outputs: list[str] = []
        self._inputs: list[str] = []

    def one(self, expression: str, constraint: str) -> str:
        (self._outputs if constraint[0] in "+=" else self._inputs).append(f'"{constraint}"({expression})')
        return f"%{len(self._outputs) + len(self._inputs) - 1}"

    def vector(self, registers: list[str], access: str = "") -> str:
        return "{" + ",".join(self.one(register, access + self._word) for register in registers) + "}"

    def body(self, ptx: str) -> str:
        return f'{{ asm volatile("{ptx}" : {",".join(self._outputs)} : {",".join(self._inputs)} : "memory"); }}'


def _mma(form: Form, registers: dict[str, list[str]]) -> str:
    asm = _Statement(form)
    sums = asm.vector(registers["d"], "+")
    operands = [sums, asm.vector(registers["a"]), asm.vector(registers["b"]), sums]
    operands += [asm.one("metadata", "r"), "0"] if form.sparse else []
    return "multiply(Sums& d, const A& a, const B& b, u32 metadata) " + asm.body(f"{form.ptx} {', '.join(operands)};")


def _wgmma(form: Form, registers: dict[str, list[str]], a_in_registers: bool) -> str:
    asm = _Statement(form)
    operands = [asm.vector(registers["d"], "+"), asm.vector(registers["a"]) if a_in_registers else asm.one("a", "l")]
    operands += [asm.one("b", "l"), *([asm.one("metadata", "r"), "0"] if form.sparse else []), "keep"]
    operands += ["1", "1"] * form.operands.is_float  # neither operand is negated
    operands += ["0"] * (2 - a_in_registers) * (form.operands.bits == 16)  # nor transposed
    keep = asm.one("keep_sums", "r")
    ptx = f"{{ .reg .pred keep; setp.ne.u32 keep, {keep}, 0; {form.ptx} {', '.join(operands)}; }}"
    return f"multiply(Sums& d, {'const A&' if a_in_registers else 'u64'} a, u64 b, u32 metadata, u32 keep_sums) " + (
        asm.body(ptx)
    )


def _wmma_moves(form: Form, registers: dict[str, list[str]]) -> list[str]:
    """The layout of a `wmma` fragment is not documented, so only its own instructions may load and store it."""

    def load(signature: str, name: str, matrix: str, order: str, ptx_type: str) -> str:
        asm = _Statement(form)
        operands = f"{asm.vector(registers[name], '=')}, [{asm.one('tile', 'l')}]"
        ptx = f"wmma.load.{matrix}.sync.aligned.{order}.{form.shape}.{ptx_type} {operands};"
        return f"{signature}& {name}, const Word* tile) {asm.body(ptx)}"

    asm = _Statement(form)
    operands = f"[{asm.one('tile', 'l')}], {asm.vector(registers['d'])}"
    store = asm.body(f"wmma.store.d.sync.aligned.row.{form.shape}.{form.sums.ptx} {operands};")
    return [
        load("load_a(A", "a", "a", "row", form.operands.ptx),
        load("load_b(B", "b", "b", "col", form.operands.ptx),
        load("load_sums(Sums", "d", "c", "row", form.sums.ptx),
        f"store_sums(Word* tile, const Sums& d) {store}",
    ]
