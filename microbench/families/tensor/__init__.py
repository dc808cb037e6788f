"""Tensor cores: number formats, instruction forms, the arithmetic model and the GEMM model."""

import lazy_loader

# The public submodules, which load on first use.
__getattr__, __dir__, _ = lazy_loader.attach(__name__, ["tensor_forms"])
