"""All that is particular to sm_90: its opcodes, its limits and its rates."""
