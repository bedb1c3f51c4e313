"""Writes data/recorders: plays `stalled_all_reduces` on gloo until it hangs, and keeps each rank's flight recorder.

The dumps are PyTorch's own bytes, as a pickle and as JSON, apart from the folders in their frames.
"""

import _thread
import multiprocessing
import os
import re
import shutil
import struct
import tempfile
import time

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _dump_fr_trace, _dump_fr_trace_json

from tests.corpus import RECORDERS
from tests.corpus.writing import without_paths
from tests.planners.ranks.simulated import stalled_all_reduces

SECONDS_TO_HANG = 5


def script_of(calls):
    """A program that makes each call on the line that the call names."""
    lines = {call.line: f"dist.all_reduce(torch.ones({call.size}), group=groups[{call.group!r}])" for call in calls}
    return compile("\n".join(lines[number] for number in range(1, len(lines) + 1)), "train.py", "exec")


def shorter_string(found):
    text = without_paths(found[1].decode()).encode()
    return b"X" + struct.pack("<I", len(text)) + text


def play(job, rank, store, together):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TORCH_FR_BUFFER_SIZE="2000")
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=len(job.programs))
    groups = {"0": dist.group.WORLD}
    groups |= {
        name: dist.new_group(ranks, group_desc=kind) for name, (kind, ranks) in job.groups.items() if name != "0"
    }
    script = script_of(job.programs[rank][: job.host_stops.get(rank)])
    together.wait()
    # A bare thread keeps this file out of the frames.
    _thread.start_new_thread(exec, (script, {"dist": dist, "torch": torch, "groups": groups}))
    time.sleep(SECONDS_TO_HANG)
    pickled = re.sub(rb"X..\0\0(/[\w./+-]+\.py)", shorter_string, _dump_fr_trace(), flags=re.DOTALL)
    (RECORDERS / "pickle" / f"trace_{rank}").write_bytes(pickled)
    (RECORDERS / "json" / f"trace_{rank}.json").write_bytes(_dump_fr_trace_json())
    together.wait()
    os._exit(0)


def main():
    shutil.rmtree(RECORDERS, ignore_errors=True)
    for form in ("pickle", "json"):
        (RECORDERS / form).mkdir(parents=True)
    job, fork = stalled_all_reduces(), multiprocessing.get_context("fork")
    together = fork.Barrier(len(job.programs), timeout=120)
    with tempfile.TemporaryDirectory() as scratch:
        ranks = [
            fork.Process(target=play, args=(job, rank, f"{scratch}/store", together))
            for rank in range(len(job.programs))
        ]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
    if any(rank.exitcode for rank in ranks):
        raise SystemExit("A rank failed.")


if __name__ == "__main__":
    main()
