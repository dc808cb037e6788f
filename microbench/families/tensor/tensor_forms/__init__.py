"""PTX's tensor-core instructions: a table of their forms, CUDA source for each, and the SASS that each compiles to."""

from microbench.families.tensor.tensor_forms.forms import FORMS as FORMS
from microbench.families.tensor.tensor_forms.forms import Form as Form
from microbench.families.tensor.tensor_forms.forms import named as named
from microbench.families.tensor.tensor_forms.forms import wgmma as wgmma
from microbench.families.tensor.tensor_forms.lowering import is_native as is_native
from microbench.families.tensor.tensor_forms.lowering import operations as operations
from microbench.families.tensor.tensor_forms.source import definition as definition
from microbench.families.tensor.tensor_forms.support import architectures as architectures
from microbench.families.tensor.tensor_forms.support import compile_table as compile_table
from microbench.families.tensor.tensor_forms.support import overview as overview
from microbench.families.tensor.tensor_forms.support import supported as supported
from microbench.families.tensor.tensor_forms.support import table as table
