"""The recorders of one job, indexed by rank and by process group."""

from bisect import bisect_right
from collections import defaultdict
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from fxlens.model import Bundle, SourceLine
from fxlens.model.recorders import TRANSFERS, WORLD, Operation, Recorder, Unfinished, group_title
from fxlens.model.stacks import users_line

_MOST_RANKS = 1 << 18


class Group(NamedTuple):
    """One backend of a process group."""

    name: str
    is_gloo: bool


class Channel(NamedTuple):
    """What runs in order on a rank: a group's collectives, or its transfers with one peer in one direction."""

    group: str
    transfer: str | None = None
    peer: int | None = None

    @classmethod
    def of(cls, operation: Operation) -> "Channel":
        return cls(operation.group, operation.op, operation.peer) if operation.op in TRANSFERS else cls(operation.group)


class Log:
    """One recorder of one rank."""

    def __init__(self, rank: int, graph: int, recorder: Recorder, is_watchdog: bool) -> None:
        self.rank, self.graph, self.recorder, self.is_watchdog = rank, graph, recorder, is_watchdog
        self.positions: dict[Channel, list[int]] = {}
        lists = [self.positions.setdefault(Channel.of(operation), []) for operation in recorder.operations]
        for at, place in enumerate(recorder.entries):
            lists[place].append(at)
        for channel, positions in self.positions.items():
            numbers = self.numbers(channel)
            if numbers != sorted(numbers):  # The group was destroyed, and its name used again.
                del positions[: max(at for at, (one, two) in enumerate(pairwise(numbers), 1) if two < one)]
        # A program that ends leaves work in flight on the device, and gloo's transfers open until they are waited for.
        has_ended = recorder.ending == "exited" or (recorder.ending == "raised" and not recorder.is_gloo)
        self.unfinished: dict[int, Unfinished] = {} if has_ended else {each.entry: each for each in recorder.unfinished}

    def numbers(self, channel: Channel) -> list[int]:
        return list(map(self.recorder.numbers.__getitem__, self.positions.get(channel, ())))

    def last(self, channel: Channel) -> int | None:
        """Returns the number of the channel's last entry. It is None if the entries that would say are lost."""
        if positions := self.positions.get(channel):
            return self.recorder.numbers[positions[-1]]
        return 0 if self.recorder.dropped == 0 else None

    def find(self, channel: Channel, number: int) -> "Entry | None":
        positions, numbers = self.positions.get(channel, []), self.recorder.numbers
        at = bisect_right(positions, number, key=numbers.__getitem__) - 1
        return self.entry(positions[at]) if at >= 0 and numbers[positions[at]] == number else None

    def entry(self, position: int) -> "Entry":
        return Entry(self, position, self.recorder.operation(position), self.recorder.numbers[position])


class Entry(NamedTuple):
    log: Log
    position: int | None
    """None for a call that only the stack shows."""
    operation: Operation
    number: int

    @property
    def rank(self) -> int:
        return self.log.rank

    @property
    def group(self) -> Group:
        return Group(self.operation.group, self.log.recorder.is_gloo)

    @property
    def line(self) -> SourceLine | None:
        return users_line(self.operation.stack)

    @property
    def state(self) -> Unfinished | None:
        return None if self.position is None else self.log.unfinished.get(self.position)

    @property
    def seconds(self) -> float | None:
        """How long the rank had waited in it when its recorder was saved."""
        return self.state.seconds if self.state else self.log.recorder.quiet_seconds


class Job:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.unranked: list[int] = []
        """The places in the bundle of the recorders whose rank is unknown."""
        self.repeated: set[int] = set()
        """The ranks that have several dumps which differ."""
        found: dict[tuple[int, bool], list[Log]] = defaultdict(list)
        sizes = [0]
        for at, graph in enumerate(bundle.graphs):
            if graph.run and (recorder := graph.run.recorder):
                if graph.rank is None or not 0 <= graph.rank < _MOST_RANKS:
                    self.unranked.append(at)
                    continue
                log = Log(graph.rank, at, recorder, graph.run.source == "watchdog_log")
                found[graph.rank, recorder.is_gloo].append(log)
                sizes += [graph.rank + 1, graph.run.world_size or 0]
        self.has_watchdog = any(log.is_watchdog for logs in found.values() for log in logs)
        """The watchdog logs only once a wait has timed out."""
        self.world = range(min(max(sizes), _MOST_RANKS))
        self.logs: dict[int, dict[bool, Log]] = {}
        """By rank, and by whether they are gloo's."""
        for (rank, is_gloo), logs in sorted(found.items()):
            self.logs.setdefault(rank, {})[is_gloo] = max(logs, key=_quality)
            if len({_tail(log.recorder) for log in logs if not log.is_watchdog}) > 1:
                self.repeated.add(rank)
        self.descriptions: dict[str, str] = {}
        self._stated: dict[str, tuple[int, ...]] = {}
        self._naming: dict[str, dict[int, int | None]] = defaultdict(dict)
        for log in self.all_logs:
            for name, group in log.recorder.groups.items():
                self.descriptions[name] = group.description or self.descriptions.get(name, "")
                self._naming[name][log.rank] = group.own_rank
                if group.ranks:
                    self._stated[name] = group.ranks
        self._members: dict[str, list[int]] = {}

    @cached_property
    def all_logs(self) -> list[Log]:
        return [log for logs in self.logs.values() for log in logs.values()]

    @cached_property
    def signalled_at(self) -> float | None:
        """When the first rank was told to stop."""
        return min(filter(None, (log.recorder.signalled_at for log in self.all_logs)), default=None)

    def since_signal(self, log: Log) -> float | None:
        """Returns how long after that a recorder was saved, or None if it was saved before."""
        saved, signalled = log.recorder.saved_at, self.signalled_at
        return saved - signalled if saved and signalled and saved >= signalled else None

    @cached_property
    def missing(self) -> list[int]:
        return [rank for rank in self.world if rank not in self.logs]

    @cached_property
    def groups_with_transfers(self) -> set[str]:
        return {channel.group for log in self.all_logs for channel in log.positions if channel.transfer}

    def log_of(self, rank: int, group: Group) -> Log | None:
        return self.logs[rank].get(group.is_gloo) if rank in self.logs else None

    def knows_members(self, name: str) -> bool:
        return name in self._stated

    def members(self, name: str) -> list[int]:
        """Returns a group's members. Where no dump lists them, they are the ranks that name it."""
        if name not in self._members:
            found = self._stated.get(name) or (self.world if name == WORLD else _filled_in(self._naming[name]))
            self._members[name] = sorted(set(found))
        return self._members[name]

    def without_a_group_like(self, name: str) -> list[int]:
        """Returns the ranks that may be in a group although they do not name it, as they name none of its kind."""
        if name == WORLD or self.knows_members(name):
            return []
        return self._without_a_group.get(self.descriptions.get(name, ""), [])

    @cached_property
    def _without_a_group(self) -> dict[str, list[int]]:
        placed: dict[str, set[int]] = defaultdict(set)
        for name, description in self.descriptions.items():
            placed[description].update(() if name == WORLD else self._naming[name])
        return {kind: [rank for rank in self.world if rank not in ranks] for kind, ranks in placed.items()}

    def title(self, name: str) -> str:
        return group_title(name, self.descriptions.get(name, ""))

    def line_of(self, rank: int) -> SourceLine | None:
        """Returns where the rank's main thread was, or where it raised."""
        stacks = (log.recorder.threads[0].stack for log in self.logs.get(rank, {}).values() if log.recorder.threads)
        return users_line(next(stacks, []))

    def main_log(self, rank: int) -> Log:
        return max(self.logs[rank].values(), key=lambda log: (bool(log.unfinished), len(log.recorder.entries)))


def _tail(recorder: Recorder) -> tuple[object, ...]:
    last = [recorder.operations[place] for place in recorder.entries[-8:]]
    return *recorder.numbers[-8:], *((each.group, each.op, each.dtype, each.elements) for each in last)


def _quality(log: Log) -> tuple[object, ...]:
    """Of several records of one rank, a dump beats a log, a later one an earlier, and one with stacks one without."""
    recorder = log.recorder
    has_stacks = any(operation.stack for operation in recorder.operations)
    return not log.is_watchdog, (recorder.dropped or 0) + len(recorder.entries), bool(recorder.threads), has_stacks


def _filled_in(places: dict[int, int | None]) -> list[int]:
    """Adds the members that a log does not show, if those that it shows are evenly spaced, as on a mesh."""
    known = sorted((place, rank) for rank, place in places.items() if place is not None)
    if len(known) < 2 or known[0][0] == known[-1][0]:
        return list(places)
    stride = (known[-1][1] - known[0][1]) // (known[-1][0] - known[0][0])
    start = known[0][1] - stride * known[0][0]
    if stride < 1 or start < 0 or any(start + stride * place != rank for place, rank in known):
        return list(places)
    return [*places, *range(start, known[-1][1], stride)]
