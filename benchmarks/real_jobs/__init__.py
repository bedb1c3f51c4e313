"""Takes training programs that others wrote through an installed fxlens. See docs/internals/real-jobs.md."""
