"""Runs a program, and makes one rank hang after its first optimizer step: `stalled.py RANK [-m] PROGRAM [ARG...]`."""

import os
import runpy
import sys
import threading
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_post_hook


def stall(*_: object) -> None:
    Path("stalled").write_text(f"stalled.py:{sys._getframe().f_lineno + 1}")
    threading.Event().wait()


rank, *program = sys.argv[1:]
if os.environ["RANK"] == rank:
    register_optimizer_step_post_hook(stall)
sys.argv = program[1:] if program[0] == "-m" else program
(runpy.run_module if program[0] == "-m" else runpy.run_path)(sys.argv[0], run_name="__main__")
