"""The page, the command line, the share store and the report. It draws, and decides nothing about a graph."""

from fxlens.moved import keep_old_paths

keep_old_paths(__name__)
