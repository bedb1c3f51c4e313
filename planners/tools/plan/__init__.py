"""Predicts the memory of a recorded training step after the changes that people make, and chooses among them."""
