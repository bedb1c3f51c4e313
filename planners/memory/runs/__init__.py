"""The memory of a run: `usage` works on allocations alone, and `profile` joins its results to the run's nodes."""
