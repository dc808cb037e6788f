"""Predicts a launch's time: what the simulator is given, and what follows from its result."""
