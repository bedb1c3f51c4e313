"""The memory of a run: its plot above the panes, and its Memory tab."""
