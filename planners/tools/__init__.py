"""Order search, what-ifs, diff and repro. They use the passes, and no pass uses them."""
