"""The passes: a graph goes in, findings and results come out."""

from fxlens.moved import keep_old_paths

keep_old_paths(__name__)
