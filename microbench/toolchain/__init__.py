"""Compiles source to machine code and checks it. It needs no GPU, and loads no CUDA library until it compiles."""
