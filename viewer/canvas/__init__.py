"""Turns a graph of any size into a small picture, and draws it with vis-network."""
