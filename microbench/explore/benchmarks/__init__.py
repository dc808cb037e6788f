"""Timing a user's own calls: `bench`, `sweep`, and saving and comparing their results."""
