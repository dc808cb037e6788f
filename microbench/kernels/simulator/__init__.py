"""The compiled loops that replay the emulator's traces on a few SMs, cycle by cycle."""
