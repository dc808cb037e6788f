"""Generates the CUDA struct of a form, on the base classes in tensor.cuh. Inline PTX must list every register."""

import functools

from microbench.families.tensor.tensor_forms.forms import Form


@functools.cache
def definition(form: Form, *, a_in_registers: bool = False) -> str:
    """Return CUDA source for `struct <form.name>`, whose `multiply` issues the instruction. It needs tensor.cuh.

    Args:
        form: The instruction, with its types and shape.
        a_in_registers: For `wgmma`, whether A comes from registers instead of shared memory.

    Example:
        >>> header = microbench.tensor_forms.definition(microbench.tensor_forms.wgmma("bf16", 64))
    """
    word_bits = max(32, form.operands.bits)
    b_row = form.k * form.operands.bits // word_bits  # the length of a row, in words
    a_row = b_row // 2 if form.sparse else b_row
    d_row = form.n * form.accumulator.bits // word_bits
    tile_words = {"a": form.m * a_row, "b": form.n * b_row, "d": form.m * d_row}
    threads_per_tile = 8 if form.by_quad_pairs else form.threads
    counts = {name: words // threads_per_tile for name, words in tile_words.items()}
    if form.family == "wmma" and form.operands.name == "fp16":
        counts |= {"a": 8, "b": 8}  # these fragments hold values more than once
    registers = {name: [f"{name}.words[{index}]" for index in range(count)] for name, count in counts.items()}
    base = "QuadPairs" if form.by_quad_pairs else "Fragments"
    members = [_wgmma(form, registers, a_in_registers) if form.is_wgmma else _mma(form, registers)]
    if form.family == "wmma":
        base = "Opaque"
        members += _wmma_loads_and_store(form, registers)
    sizes = ", ".join(map(str, (form.m, form.n, a_row, b_row, d_row, *counts.values())))
    body = "".join(f"  static __device__ __forceinline__ void {member}\n" for member in members)
    return f"struct {form.name} : {base}<u{word_bits}, {sizes}> {{\n{body}}};\n"


class _Statement:
    """One `asm` statement. It numbers operands in the order that they are added, so add the outputs first."""

    def __init__(self, form: Form) -> None:
        self._constraint = "l" if form.operands.bits == 64 else "r"
        self._outputs: list[str] = []
        self._inputs: list[str] = []

    def scalar(self, expression: str, constraint: str) -> str:
        (self._outputs if constraint[0] in "+=" else self._inputs).append(f'"{constraint}"({expression})')
        return f"%{len(self._outputs) + len(self._inputs) - 1}"

    def vector(self, registers: list[str], access: str = "") -> str:
        return "{" + ",".join(self.scalar(register, access + self._constraint) for register in registers) + "}"

    def body(self, ptx: str) -> str:
        return f'{{ asm volatile("{ptx}" : {",".join(self._outputs)} : {",".join(self._inputs)} : "memory"); }}'


def _mma(form: Form, registers: dict[str, list[str]]) -> str:
    asm = _Statement(form)
    d = asm.vector(registers["d"], "+")
    operands = [d, asm.vector(registers["a"]), asm.vector(registers["b"]), d, *_sparsity_operands(form, asm)]
    return "multiply(Sums& d, const A& a, const B& b, u32 metadata) " + asm.body(f"{form.ptx} {', '.join(operands)};")


def _wgmma(form: Form, registers: dict[str, list[str]], a_in_registers: bool) -> str:
    asm = _Statement(form)
    d = asm.vector(registers["d"], "+")
    a = asm.vector(registers["a"]) if a_in_registers else asm.scalar("a", "l")
    operands = [d, a, asm.scalar("b", "l"), *_sparsity_operands(form, asm), "keep"]
    if form.operands.is_float:
        operands += ["1", "1"]  # neither A nor B is negated
    if form.operands.bits == 16:
        operands += ["0"] if a_in_registers else ["0", "0"]  # no operand in shared memory is transposed
    keep = asm.scalar("keep_sums", "r")
    body = asm.body(f"{{ .reg .pred keep; setp.ne.u32 keep, {keep}, 0; {form.ptx} {', '.join(operands)}; }}")
    return f"multiply(Sums& d, {'const A&' if a_in_registers else 'u64'} a, u64 b, u32 metadata, u32 keep_sums) {body}"


def _sparsity_operands(form: Form, asm: _Statement) -> list[str]:
    return [asm.scalar("metadata", "r"), "0"] if form.sparse else []


def _wmma_loads_and_store(form: Form, registers: dict[str, list[str]]) -> list[str]:
    """Return members that use `wmma.load` and `wmma.store`, since the layout of a fragment is undocumented."""

    def load(signature: str, name: str, matrix: str, order: str, ptx_type: str) -> str:
        asm = _Statement(form)
        operands = f"{asm.vector(registers[name], '=')}, [{asm.scalar('tile', 'l')}]"
        ptx = f"wmma.load.{matrix}.sync.aligned.{order}.{form.shape}.{ptx_type} {operands};"
        return f"{signature}& {name}, const Word* tile) {asm.body(ptx)}"

    asm = _Statement(form)
    operands = f"[{asm.scalar('tile', 'l')}], {asm.vector(registers['d'])}"
    store = asm.body(f"wmma.store.d.sync.aligned.row.{form.shape}.{form.accumulator.ptx} {operands};")
    return [
        load("load_a(A", "a", "a", "row", form.operands.ptx),
        load("load_b(B", "b", "b", "col", form.operands.ptx),
        load("load_sums(Sums", "d", "c", "row", form.accumulator.ptx),
        f"store_sums(Word* tile, const Sums& d) {store}",
    ]
