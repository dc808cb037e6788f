"""The tensor-core instructions of PTX: a table of forms, their CUDA source, and what each becomes on a chip."""

from microbench.toolchain.tensor_forms.forms import FORMS as FORMS
from microbench.toolchain.tensor_forms.forms import Form as Form
from microbench.toolchain.tensor_forms.forms import named as named
from microbench.toolchain.tensor_forms.forms import wgmma as wgmma
from microbench.toolchain.tensor_forms.lowering import is_native as is_native
from microbench.toolchain.tensor_forms.lowering import operations as operations
from microbench.toolchain.tensor_forms.source import definition as definition
from microbench.toolchain.tensor_forms.support import architectures as architectures
from microbench.toolchain.tensor_forms.support import compile_table as compile_table
from microbench.toolchain.tensor_forms.support import emulated_on as emulated_on
from microbench.toolchain.tensor_forms.support import overview as overview
from microbench.toolchain.tensor_forms.support import supported as supported
from microbench.toolchain.tensor_forms.support import table as table
