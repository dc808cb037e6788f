"""Statistics that turn samples into values with intervals. These are pure functions: no GPU and no files."""
