"""Launch overhead: what one kernel launch costs on a recorded card."""
