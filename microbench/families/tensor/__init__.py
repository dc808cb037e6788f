"""Tensor cores: number formats, instruction forms, the arithmetic model and the GEMM model.

`arithmetic` and `gemm_model` hold the models' equations. The `*_api` modules build them from a recording for users.
"""

import lazy_loader

# The public submodules, which load on first use.
__getattr__, __dir__, _ = lazy_loader.attach(__name__, ["tensor_forms"])
