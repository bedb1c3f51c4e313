"""What it costs to size a Llama with FSDP2: `fxlens run --fake` beside PyTorch's MemTracker on FakeTensors.

    python -m benchmarks.fake_runs [--size 8b] [--ranks 8] [--repeats 3]

It fails if fxlens takes 3 GB of memory or more, is the slower, or is more than 2% from MemTracker's peak.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fxlens import fxl
from fxlens.model.sizes import format_bytes
from planners.memory.runs.profile import run_memory

SCRIPT = Path(__file__).with_name("llama_fsdp.py")
MOST_RESIDENT = 3 * 10**9
TOLERANCE = 0.02


def measure(command: list[str]) -> tuple[float, int, str]:
    """Returns a process's seconds, its highest resident memory and its output."""
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed.")
    return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=("tiny", "8b", "70b"), default="8b")
    parser.add_argument("--ranks", default="8")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    program = [str(SCRIPT), "--size", arguments.size]
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run.fxl")
        fake = ["-m", "viewer.cli", "run", "--steps", "2", "--fake", "--world-size", arguments.ranks, "-o", str(out)]
        commands = ([sys.executable, *fake, *program], [sys.executable, *program, "--mem-tracker", arguments.ranks])
        rounds = [[measure(command) for command in commands] for _ in range(arguments.repeats)]
        memory = run_memory(fxl.loads(out.read_bytes(), str(out)).runs[0])
    assert memory is not None
    ours, theirs = (min(runs) for runs in zip(*rounds, strict=True))
    print("| | Seconds | Resident memory | Predicted peak |\n|---|---|---|---|")
    peaks = memory.peak.bytes, int(theirs[2].split()[-1])
    for name, (seconds, resident, _), peak in zip(("fxlens", "MemTracker"), (ours, theirs), peaks, strict=True):
        print(f"| {name} | {seconds:.1f} | {format_bytes(resident)} | {format_bytes(peak)} ({peak:,} bytes) |")
    return int(ours[1] >= MOST_RESIDENT or ours[0] > theirs[0] or abs(peaks[0] / peaks[1] - 1) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
