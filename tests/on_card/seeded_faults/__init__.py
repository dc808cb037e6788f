"""Model-written CUDA kernels with seeded faults, and right variants of them, on which `verify` is measured.

They were written without sight of `verify`. To keep that worth, do not change a case to suit it.
"""
