"""Records two training steps of a whole model, and runs them again under the profiler. Kernels are built and run."""

import gc
import os
from functools import partial
from pathlib import Path

import fxlens
from benchmarks.sweep import truth
from benchmarks.sweep.cases import Case
from benchmarks.training import allocator_peak, train


def record(case: Case, folder: Path) -> None:
    folder.mkdir(parents=True)
    with (folder / "stderr.log").open("w") as log:
        os.dup2(log.fileno(), 2)
    program = partial(train, case.model, *case.words[1:])
    gc.collect()
    with fxlens.capture(folder / truth.CAPTURE_FILE, steps=2):
        program()
    truth.Truth(allocator_peak=allocator_peak(program)).save(folder)
