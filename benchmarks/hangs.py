"""Times `fxlens check` and torchfrtrace on the NCCL flight recorders of a large hung job.

    python -m benchmarks.hangs [--ranks 256 512 1024] [--entries 2000] [--no-peer]

The dumps are synthetic: a data × tensor mesh with eight ranks in each tensor group, wrapped buffers, stacks of 20
frames, and one rank that has stopped issuing. Each tool runs as a whole process, from the files to its answer.
"""

import argparse
import json
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

_TP, _LAYERS, _DROPPED = 8, 24, 5000
_FRAMES = [{"name": "_call_impl", "filename": "site-packages/torch/nn/modules/module.py", "line": n} for n in range(19)]
_LINES = [{"name": "step", "filename": "train.py", "line": line} for line in range(10, 14)]
_OPS = ("nccl:all_reduce", "nccl:_all_gather_base", "nccl:_reduce_scatter_base", "nccl:all_reduce")


def dump_of(rank: int, ranks: int, entries: int, stalled: int) -> dict[str, Any]:
    """Each step has three collectives of the tensor group and then one of the data group."""
    tp = list(range(rank - rank % _TP, rank - rank % _TP + _TP))
    groups = [
        (("0", "default_pg"), list(range(ranks))),
        ((str(1 + rank // _TP), "mesh_tp"), tp),
        ((str(1 + ranks // _TP + rank % _TP), "mesh_dp"), list(range(rank % _TP, ranks, _TP))),
    ]
    last_step = (_DROPPED + entries) // 4 * 4
    finished = last_step + (0 if stalled in tp else 3)
    # The data groups of the stalled rank's peers lack a member too, so every other rank waits there.
    issued = finished + (rank != stalled)
    records = []
    for record in range(issued - entries, issued):
        step, part = divmod(record, 4)
        pg_id, number = (2, step + 1) if part == 3 else (1, 3 * step + part + 1)
        rows, is_done = 1024 + step % _LAYERS, record < finished
        records.append(
            {
                "frames": [*_FRAMES, _LINES[part]],
                "record_id": record,
                "pg_id": pg_id,
                "process_group": groups[pg_id][0],
                "thread_name": "python",
                "thread_id": "140000000000000",
                "collective_seq_id": number,
                "p2p_seq_id": 0,
                "op_id": number,
                "profiling_name": _OPS[part],
                "time_created_ns": 1_700_000_000_000_000_000 + record * 1000,
                "input_sizes": [[rows * (_TP if part == 2 else 1), 4096]],
                "input_dtypes": ["BFloat16"],
                "output_sizes": [[rows * (_TP if part == 1 else 1), 4096]],
                "output_dtypes": ["BFloat16"],
                "state": "completed" if is_done else "scheduled",
                "time_discovered_started_ns": None,
                "time_discovered_completed_ns": 1_700_000_000_000_000_500 + record * 1000 if is_done else None,
                "retired": is_done,
                "timeout_ms": 600_000,
                "is_p2p": False,
            }
        )
    return {
        "version": "2.10",
        "pg_config": {name: {"name": name, "desc": desc, "ranks": str(members)} for (name, desc), members in groups},
        "pg_status": {},
        "entries": records,
    }


def timed(*command: str, limit: float) -> tuple[float, str | None]:
    started = time.perf_counter()
    try:
        done = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True, timeout=limit)
    except subprocess.TimeoutExpired:
        return limit, None
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:
        raise SystemExit(f"{command[0]} failed with status {done.returncode}:\n{done.stderr[-2000:]}")
    return time.perf_counter() - started, done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=int, nargs="+", default=[256, 512, 1024], help="multiples of 8, from 16")
    parser.add_argument("--entries", type=int, default=2000)
    parser.add_argument("--no-peer", action="store_true", help="leave out torchfrtrace")
    parser.add_argument("--limit", type=float, default=900, help="seconds after which a tool is stopped")
    options = parser.parse_args()
    print("| Ranks | fxlens | For each rank | torchfrtrace | Ratio |\n|---|---|---|---|---|")
    for ranks in options.ranks:
        with tempfile.TemporaryDirectory() as folder:
            stalled = ranks // 2 + 3
            for rank in range(ranks):
                dump = dump_of(rank, ranks, options.entries, stalled)
                Path(folder, f"trace_{rank}").write_bytes(pickle.dumps(dump, protocol=2))
            ours, report = timed("viewer.cli", "check", folder, "--json", limit=options.limit)
            blamed = [finding["ranks"] for finding in json.loads(report or "{}").get("findings", ())]
            if blamed != [[stalled]]:
                raise SystemExit(f"fxlens blamed {blamed}, and the stalled rank is {stalled}.")
            peer = "| | |"
            if not options.no_peer:
                command = "torch.distributed.flight_recorder.fr_trace", folder, "--prefix", "trace_"
                theirs, answer = timed(*command, limit=options.limit)
                over = "over " if answer is None else ""
                peer = f"| {over}{theirs:.1f} s | {over}{theirs / ours:.1f} |"
            print(f"| {ranks:,} | {ours:.1f} s | {1000 * ours / ranks:.1f} ms {peer}", flush=True)


if __name__ == "__main__":
    main()
