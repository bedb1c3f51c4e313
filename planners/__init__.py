"""The passes: a graph goes in, findings and figures come out."""

from fxlens.moved import keep_old_paths

keep_old_paths()
