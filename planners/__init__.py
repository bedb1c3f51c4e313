"""The passes: a graph goes in, findings and figures come out."""
