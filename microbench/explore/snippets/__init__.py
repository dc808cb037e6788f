"""Parses a few lines of PTX, builds loops around them, and times those loops."""
