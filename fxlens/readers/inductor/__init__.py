"""The readers of Inductor's scheduler dumps and generated code."""
