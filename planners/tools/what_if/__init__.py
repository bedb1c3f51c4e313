"""Predicts the memory of a graph with one thing changed."""
