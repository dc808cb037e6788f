"""A few lines of PTX, read and then built into loops that can be timed."""
