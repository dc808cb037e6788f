"""Measures many cards, locally or through Slurm, and accepts or rejects them. No other package stores node names."""
