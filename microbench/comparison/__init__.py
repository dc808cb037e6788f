"""Compares several GPUs or runs: ratios, verdicts, published values, charts and the comparison page."""
