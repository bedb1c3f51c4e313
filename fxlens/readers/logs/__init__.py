"""Cuts TORCH_LOGS output and TORCH_TRACE logs into pieces for the other readers."""

WITHOUT_GRAPH = "this log holds no graph. Run again with TORCH_LOGS=aot_graphs and the caches off, or use fxlens run."
