"""Shows what `explain` found: as text, as a page, as figures and as plain data."""
