"""How much capture adds to compiling a transformer's training step.

A cold compile is mostly the C++ compiler, and varies by more than capture costs. So it is timed once, and what capture
adds is measured on repeated compiles that redo everything but the C++.
"""

import contextlib
import io
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from fxlens.capturing.session import capture

REPEATS = 3
TARGET = 1.10


def compile_seconds(recording: Any) -> float:
    import torch

    from samples.scripts.transformer import LENGTH, VOCABULARY, Transformer

    torch.compiler.reset()
    model, tokens = Transformer(), torch.randint(VOCABULARY, (8, LENGTH + 1))
    started = time.perf_counter()
    with contextlib.redirect_stderr(io.StringIO()), recording:
        torch.compile(model)(tokens).backward()
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = os.environ["TORCHINDUCTOR_AUTOGRAD_CACHE"] = "0"
        out = Path(folder, "out.fxl")
        cold = compile_seconds(contextlib.nullcontext())
        rounds = [
            [compile_seconds(way) for way in (contextlib.nullcontext(), capture(out), capture(out, trace_passes=True))]
            for _ in range(REPEATS)
        ]
    plain, captured, traced = map(statistics.median, zip(*rounds, strict=True))
    print("| compile | alone | capture adds | ratio | target |\n|---|---|---|---|---|")
    for name, alone, added, target in (
        ("cold", cold, captured - plain, f"at most {TARGET:.2f}"),
        ("cold, with --trace-passes", cold, traced - plain, "none"),
        ("C++ kernels cached", plain, captured - plain, "none"),
    ):
        print(f"| {name} | {alone:.1f} s | {added:.2f} s | {(alone + added) / alone:.2f} | {target} |")


if __name__ == "__main__":
    main()
