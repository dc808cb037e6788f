"""Small kernels that each exercise one instruction form or feature, for comparing the emulator with a real card."""
