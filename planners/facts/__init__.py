"""Facts that are derived once for a graph and shared by the passes."""
