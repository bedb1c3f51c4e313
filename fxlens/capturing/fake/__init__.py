"""Runs an unchanged training script without the memory, the GPUs or the other ranks that it needs.

A fake tensor here is an ordinary CPU tensor whose storage has addresses and no memory (`storages`). A dispatch `mode`
below the tracker gives each op results of the right `shapes`, and computes only what is small. PyTorch's FakeTensor
would lose the token ids, masks and counters that scripts branch on, and DDP and Inductor cannot run on it.

`gpu`, `kernels`, `ranks`, `libraries` and `files` stand in for what the machine lacks, and `process` installs them.
"""
