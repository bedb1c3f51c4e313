"""Turns bytes into clean lines, and parses the sizes and types that PyTorch prints in them."""
