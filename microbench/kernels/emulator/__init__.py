"""An emulator of sm_90 machine code, which Numba compiles for the CPU."""
