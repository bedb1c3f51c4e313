"""Cuts TORCH_LOGS output and TORCH_TRACE logs into pieces for the other readers."""
