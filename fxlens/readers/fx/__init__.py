"""The readers of FX graphs: printed text, pickles and .pt2 archives."""
