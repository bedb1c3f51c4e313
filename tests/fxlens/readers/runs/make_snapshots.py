"""Takes memory snapshots on a GPU, each with the allocator's own counters: `python make_snapshots.py FOLDER`."""

import contextlib
import gzip
import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

CASES = ("step", "late", "cut", "state", "leak", "expandable", "full", "fragmented")
MIB = 1 << 20


def train(steps, kept=None, after_first=lambda: None):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(1024, 2048), torch.nn.GELU(), torch.nn.Linear(2048, 1024)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(steps):
        result = model(torch.randn(2048, 1024, device="cuda"))
        if kept is not None:
            kept.append(result.detach() * 2)  # The leak.
        result.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if step == 0:
            after_first()
    return model, optimizer


def take(case, folder):
    import torch

    def record(**options):
        torch.cuda.reset_peak_memory_stats()
        torch.cuda.memory._record_memory_history(**{"stacks": "python", **options})

    options = {"step": {"stacks": "all"}, "cut": {"max_entries": 100}, "state": {"enabled": "state"}}
    torch.cuda.init()
    if case != "late":
        record(**options.get(case, {}))
    held = []
    if case in ("full", "fragmented"):
        torch.cuda.set_per_process_memory_fraction(210 * MIB / torch.cuda.mem_get_info()[1])
        held = [torch.empty(4 * MIB, dtype=torch.uint8, device="cuda") for _ in range(50)]
        if case == "fragmented":
            del held[::2]
        with contextlib.suppress(torch.OutOfMemoryError):
            torch.empty(40 * MIB, dtype=torch.uint8, device="cuda")
    else:
        held.append(train(3, held if case == "leak" else None, record if case == "late" else lambda: None))
    snapshot, stats = torch.cuda.memory._snapshot(), torch.cuda.memory_stats()
    stacks = [block["frames"] for segment in snapshot["segments"] for block in segment["blocks"]]
    stacks += [entry.get("frames", ()) for entry in (*snapshot["segments"], *snapshot["device_traces"][0])]
    for frame in {id(frame): frame for stack in stacks for frame in stack}.values():
        inside = re.search(r"/(?:site|dist)-packages/.*|/lib/python3.*", frame["filename"])
        frame["filename"] = inside[0] if inside else os.path.basename(frame["filename"])
    (folder / f"{case}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(snapshot), mtime=0))
    names = ("requested_bytes.all.peak", "requested_bytes.all.current", "reserved_bytes.all.peak", "num_ooms")
    counters = {
        "torch": torch.__version__,
        "gpu": torch.cuda.get_device_name(),
        **{name: stats[name] for name in names},
    }
    (folder / f"{case}.json").write_text(json.dumps(counters, indent=1) + "\n")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        take(sys.argv[2], Path(sys.argv[1]))
    else:
        Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
        for name in CASES:
            settings = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"} if name == "expandable" else {}
            subprocess.run([sys.executable, *sys.argv, name], env=os.environ | settings, check=True)
