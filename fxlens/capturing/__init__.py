"""Copies live PyTorch graphs into the model, and records them while a program compiles."""
