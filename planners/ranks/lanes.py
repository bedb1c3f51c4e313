"""The ranks of one stage as lanes of collectives, with identical ranks folded into one."""

from collections.abc import Hashable

from msgspec import Struct

from planners.facts.rank_programs import Call, Stage
from planners.findings import Finding


class Lane(Struct):
    ranks: list[int]
    calls: list[Call]
    """The calls of the first of these ranks."""
    mark: int | None = None
    """The index in `calls` at which it diverges, which is `len(calls)` if they end too soon."""
    same_groups: bool = True
    """False if its ranks do the same in groups of other names, as the rows of a mesh do."""


class Lanes(Struct):
    title: str
    lanes: list[Lane]
    fault: Finding | None = None
    """The worst finding of the stage."""
    doubt: str | None = None
    """Why a difference between the lanes could not be judged. The marks are its own if there is no fault."""


class RankResults(Struct):
    stages: list[Lanes]
    graphs: set[int]
    """The places in the bundle of those that were compared."""


def lanes_of(stage: Stage, marks: dict[int, int]) -> list[Lane]:
    """Builds the lanes of a stage. `marks` says, by rank, where in all its calls the first fault is."""
    folded: dict[Hashable, Lane] = {}
    for rank, parts in stage.by_rank.items():
        calls = [call for part in parts for call in part.calls]
        groups = tuple([call.collective.group for call in calls])
        numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
        roles = tuple(map(numbers.__getitem__, groups))
        key = (
            marks.get(rank),
            groups[marks[rank] : marks[rank] + 1] if rank in marks else None,
            roles,
            tuple([call.collective.signature for call in calls]),
        )
        lane = folded.setdefault(key, Lane([], calls, marks.get(rank)))
        lane.ranks.append(rank)
        lane.same_groups = lane.same_groups and groups == tuple([call.collective.group for call in lane.calls])
    return sorted(folded.values(), key=lambda lane: (lane.mark is None, lane.ranks[0]))
