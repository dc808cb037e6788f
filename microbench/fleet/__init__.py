"""Measuring many cards, on this machine or through Slurm, and judging them. The only home of node names."""
