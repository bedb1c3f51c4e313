"""Plays a job on a pipeline × data × tensor mesh, and writes the dumps that PyTorch would.

Nothing here knows how fxlens finds a cause: a rank's device runs its calls in order, and a call ends once all who take
part stand at it and agree on it.
"""

import itertools
import random
from collections import Counter
from dataclasses import dataclass, field, replace

AXES = ("pp", "dp", "tp")


@dataclass(frozen=True)
class Call:
    group: str
    name: str
    size: int = 8
    dtype: str = "Float"
    peer: int | None = None
    line: int = 1


@dataclass
class Job:
    shape: tuple[int, int, int]
    backend: str = "nccl"
    steps: int = 2
    groups: dict[str, tuple[str, list[int]]] = field(default_factory=dict)
    programs: list[list[Call]] = field(default_factory=list)
    host_stops: dict[int, int] = field(default_factory=dict)
    """The rank never issues that call."""
    device_stops: dict[int, int] = field(default_factory=dict)
    """The rank does its share of that call, and then never finishes it."""
    done: list[int] = field(default_factory=list)

    def __post_init__(self):
        places = list(itertools.product(*map(range, self.shape)))
        self.groups["0"] = "default_pg", list(range(len(places)))
        own = [{} for _ in places]
        for axis, description in enumerate(AXES):
            lines = {}
            for rank, place in enumerate(places):
                lines.setdefault(place[:axis] + place[axis + 1 :], []).append(rank)
            for ranks in lines.values():
                name = str(len(self.groups))
                self.groups[name] = f"mesh_{description}", ranks
                for rank in ranks:
                    own[rank][description] = name
        self.programs = [self._step(rank, own[rank]) * self.steps for rank in range(len(places))]

    def _step(self, rank, own):
        stages = self.groups[own["pp"]][1]
        stage = stages.index(rank)
        width = 8 * (stage + 1)  # Stages differ in their sizes, and in how many layers they have.
        before, after = stages[max(stage - 1, 0) : stage], stages[stage + 1 : stage + 2]
        calls = [
            *(Call(own["pp"], "recv", peer=peer) for peer in before),
            *[Call(own["tp"], "_all_gather_base", width), Call(own["tp"], "all_reduce", width)] * (1 + stage % 2),
            Call(own["dp"], "all_to_all", 3 + rank),
            *(Call(own["pp"], name, peer=peer) for peer in after for name in ("send", "recv")),
            Call(own["tp"], "_reduce_scatter_base", width),
            *(Call(own["pp"], "send", peer=peer) for peer in before),
            Call(own["dp"], "all_reduce", 4 * width),
            Call(own["dp"], "gather", 2),
            Call("0", "all_reduce", 1),
        ]
        calls = [call for call in calls if len(self.groups[call.group][1]) > 1]
        return [replace(call, line=line) for line, call in enumerate(calls, 1)]

    def head(self, rank):
        at = self.done[rank]
        return self.programs[rank][at] if at < self.host_stops.get(rank, len(self.programs[rank])) else None

    def parties(self, rank):
        call = self.head(rank)
        return [] if call is None else self.groups[call.group][1] if call.peer is None else [rank, call.peer]

    def play(self):
        self.done = [0] * len(self.programs)
        self.dead = set()
        moved = set(range(len(self.done)))
        while moved:
            first = moved.pop()
            for rank in self.parties(first) if self._can_finish(first, self.dead) else ():
                if self.device_stops.get(rank) == self.done[rank]:
                    self.dead.add(rank)
                else:
                    self.done[rank] += 1
                    moved.add(rank)

    def _can_finish(self, rank, dead):
        parties = self.parties(rank)
        if any((self.head(each) or Call("", "")).group != self.head(rank).group for each in reversed(parties)):
            return False
        heads = [self.head(each) for each in parties]
        if not parties or None in heads or dead.intersection(parties):
            return False
        if heads[0].peer is not None:
            return heads[1].peer == rank and heads[0].name != heads[1].name
        return len({(each.group, each.name, each.dtype, each.name == "all_to_all" or each.size) for each in heads}) == 1

    def dump(self, rank, rng: random.Random, keep=2000, only_unfinished=False):
        is_nccl = self.backend == "nccl"
        limit = self.host_stops.get(rank, len(self.programs[rank]))
        issued = min(self.done[rank] + 1 + (rng.randrange(8) if is_nccl else 0), limit)
        joined = [name for name, (_, ranks) in self.groups.items() if rank in ranks]
        used = [name for name in joined if len(self.groups[name][1]) > 1]
        counts, transfers, entries = Counter(), Counter(), []
        status = {name: {"last_enqueued_collective": -1, "last_completed_collective": -1} for name in used}
        for at, call in enumerate(self.programs[rank][:issued]):
            description, members = self.groups[call.group]
            counter = counts if call.peer is None else transfers
            counter[call.group] += 1
            is_done = at < self.done[rank]
            status[call.group]["last_enqueued_collective"] = counter[call.group]
            if is_done:
                status[call.group]["last_completed_collective"] = counter[call.group]
            name = call.name
            if call.peer is not None:
                name += f" {members.index(rank)}{'->' if name == 'send' else '<-'}{members.index(call.peer)}"
            outputs = [[call.size * (len(members) if "gather" in name else 1)]]
            outputs = [] if name == "gather" and rank != members[0] else outputs
            entries.append(
                {
                    "frames": [{"name": "step", "filename": "train.py", "line": call.line}],
                    "record_id": at,
                    "pg_id": joined.index(call.group),
                    "process_group": (call.group, description),
                    "collective_seq_id": counts[call.group],
                    "p2p_seq_id": transfers[call.group],
                    "profiling_name": f"{self.backend}:{name}",
                    "input_sizes": [[call.size]],
                    "input_dtypes": [call.dtype],
                    "output_sizes": outputs,
                    "output_dtypes": [call.dtype] * len(outputs),
                    "state": "completed" if is_done and is_nccl else "scheduled",
                    "retired": is_done,
                    "is_p2p": call.peer is not None,
                }
            )
        config = {
            name: {"name": name, "desc": self.groups[name][0], "ranks": str(self.groups[name][1])} for name in used
        }
        return {
            "version": "2.10",
            "pg_config": config if is_nccl else {"": {"name": "", "desc": "", "ranks": "[]"}},
            "pg_status": {str(joined.index(name)): each for name, each in status.items()},
            "entries": [entry for entry in entries[-keep:] if not (only_unfinished and entry["retired"])],
        }


def stalled_all_reduces():
    """A job that gloo can run as it stands: three steps on a 2 × 2 mesh, of which rank 2 never starts the last."""
    job = Job((1, 2, 2), "gloo")
    for rank, program in enumerate(job.programs):
        own = {kind: name for name, (kind, ranks) in job.groups.items() if rank in ranks}
        groups = [own["default_pg"], *[own["mesh_tp"], own["mesh_dp"]] * 3]
        program[:] = [Call(group, "all_reduce", line=line) for line, group in enumerate(groups, 1)]
    job.host_stops[2] = 5
    job.play()
    return job
