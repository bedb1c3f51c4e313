"""The code of a repro's test. `pytest_file` copies from these modules; they may import only torch and each other."""
