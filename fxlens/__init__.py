"""The graph model, the .fxl format, readers and capture: all that a training process imports."""

from fxlens.errors import Unreadable
from fxlens.fxl import load, save
from fxlens.model import Bundle, Graph

__all__ = ["Bundle", "Graph", "Unreadable", "load", "save"]
