"""Cuts a graph down to the fewest nodes that still have a finding."""

from planners.tools.repro.pytest_file import pytest_source
from planners.tools.repro.reduce import NoRepro, Repro, reproduce

__all__ = ["NoRepro", "Repro", "pytest_source", "reproduce"]
