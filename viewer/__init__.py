"""The page, the command line, the share store and the report. It draws, and decides nothing about a graph."""
