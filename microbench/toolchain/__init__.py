"""From source to checked machine code. Needs no GPU, and loads no CUDA library until it compiles."""

from microbench.toolchain import cubin as cubin
from microbench.toolchain import tensor_forms as tensor_forms
