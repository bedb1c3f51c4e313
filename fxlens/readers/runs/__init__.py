"""Readers of what a running job leaves behind: memory snapshots, profiler traces and flight recorders."""
