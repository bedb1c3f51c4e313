"""Puts each cause of a hang into words. A mismatch or a circle of waits is reported as collective-mismatch."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from fxlens.model.recorders import TRANSFERS
from fxlens.wording import counted, with_article
from planners.facts.rank_programs import ranks_in_words
from planners.findings import Finding, Severity, rule
from planners.ranks.recorded.causes import Cause, Hang
from planners.ranks.recorded.compiled import place_of
from planners.ranks.recorded.job import Entry, Job
from planners.ranks.recorded.meetings import Kind, Meeting
from planners.ranks.recorded.mismatches import parting
from planners.ranks.recorded.phrases import (
    at,
    named,
    payload,
    ranks_that,
    sentence,
    whereabouts,
)

MOST_CAUSES = 50
_MOST_LINES = 8
_FIXES = {
    Kind.NEVER_ISSUED: "Look at what that rank does after its last collective: loading data, a lock, or a branch or a "
    "loop that differs from the other ranks'.",
    Kind.NEVER_FINISHED: "Look at that rank's device and link: its log for a CUDA error, and dmesg for an Xid.",
    Kind.ALL_ARRIVED: "Check that the members pass the same root, reduction, splits and tag, which no recorder holds, "
    "and then the devices and the network. With NCCL, TORCH_NCCL_ENABLE_TIMING=1 records which members started it.",
    Kind.NO_DUMP: "Read that rank's log. A rank leaves no dump if it was killed, crashed or lost its host.",
    Kind.CIRCLE: "Use the groups in the same order on every rank, and let one of two peers send first.",
    Kind.MISMATCH: "Issue the same collectives, in the same order, on every rank of the group.",
}
_RAISED_FIX = "Look at that exception in the rank's log. The errors of the ranks that waited only follow from it."
_UNTIMED = "A dump does not say how long a wait has lasted, so a healthy job that is dumped in mid-step can look alike."
_MISMATCH_FIXES = {
    "size": "Pad the input to the same size on every rank of the group, unless a rank has skipped a collective.",
    "dtype": "Cast the input to the same dtype on every rank of the group, unless a rank has skipped a collective.",
}


@rule("rank-stalled", Severity.ERROR)
def rank_stalled(hang: Hang) -> Iterator[Finding]:
    """A rank never issued, or never finished, a collective or a transfer in which other ranks wait. A rank that left
    no dump is reported too, if every other member has reached the collective. This is found in flight recorders and
    in the NCCL watchdog's log lines.

    Why it matters: the job hangs until a timeout ends it, and the ranks that then report an error are those that
    only waited.

    Example: rank 2 waits for its data loader. Rank 3 waits for rank 2 in their tensor-parallel group, and rank 1
    waits for rank 3 in their data-parallel group. Only rank 2 is reported.

    Fix: look at what the named rank is doing. Under `fxlens run`, the finding has its Python stack.
    """
    for cause in hang.causes[:MOST_CAUSES]:
        yield _finding(hang, cause)


def _finding(hang: Hang, cause: Cause) -> Finding:
    job = hang.job
    entry = cause.mismatch.first if cause.mismatch else cause.meetings[0].first
    if cause.kind is Kind.NEVER_FINISHED:
        entry = next(each for each in cause.meetings[0].waiters if each.rank in cause.ranks)
    lead, evidence = _WORDS[cause.kind](hang, cause, entry)
    lines = [job.line_of(cause.ranks[0]) if cause.kind is Kind.NEVER_ISSUED else None, entry.line]
    lines += [side[0].line for side in cause.mismatch.sides[:_MOST_LINES]] if cause.mismatch else []
    graphs = [job.main_log(rank).graph for rank in cause.ranks[:_MOST_LINES] if rank in job.logs]
    finding = Finding(
        "rank-stalled",
        Severity.ERROR,
        [],
        " ".join(filter(None, (sentence(lead), _victims(hang, cause), _UNTIMED * _is_untimed(job, cause)))),
        [*evidence, *_duration(cause)],
        _fix(job, cause),
        graphs=graphs or [entry.log.graph],
        ranks=cause.ranks,
        sources=list(dict.fromkeys(filter(None, lines))),
        cause=cause.kind,
    )
    place = None if entry.position is None else place_of(job.bundle, entry.log.graph, entry.position)
    if place and not job.bundle.graphs[place.graph].run:
        finding.evidence.append(f"On rank {entry.rank} it is the node {place.node} of a compiled graph.")
    if cause.kind not in (Kind.MISMATCH, Kind.CIRCLE):
        return finding
    finding = replace(finding, rule="collective-mismatch")
    if place is None:
        return finding
    return replace(
        finding, nodes=[place.node], subgraph=place.subgraph, graphs=[*dict.fromkeys([place.graph, *graphs])]
    )


def _fix(job: Job, cause: Cause) -> str:
    if cause.kind is Kind.NEVER_ISSUED and job.main_log(cause.ranks[0]).recorder.ending == "raised":
        return _RAISED_FIX
    if _is_excerpt(job, cause):
        return "Add every rank's dump, or the log of every host. If those ranks left none, they crashed or were killed."
    return _MISMATCH_FIXES.get(cause.mismatch.what if cause.mismatch else "", _FIXES[cause.kind])


def _is_excerpt(job: Job, cause: Cause) -> bool:
    """Whether most of the job is missing. That says more about what was uploaded than about those ranks."""
    return cause.kind is Kind.NO_DUMP and len(job.missing) >= max(len(job.logs), 2)


def _is_untimed(job: Job, cause: Cause) -> bool:
    """Whether nothing shows that the ranks were stuck, and not just on their way. A mismatch is a fault at any time."""
    waiters = (entry for meeting in cause.meetings for entry in meeting.waiters)
    return cause.kind is not Kind.MISMATCH and not job.has_watchdog and all(entry.seconds is None for entry in waiters)


def _victims(hang: Hang, cause: Cause) -> str | None:
    victims = hang.victims(cause.ranks, cause.meetings)
    first = sorted(rank for rank, step in victims.items() if step.distance == 1)
    if not first or _is_excerpt(hang.job, cause):
        return None
    text = f"{ranks_that(first, 'waits')} for {'it' if len(cause.ranks) == 1 else 'them'}"
    rest = sorted(victims.keys() - set(first))
    those = ranks_in_words(first) if len(first) == 1 else "those"
    return sentence(f"{text}, and {ranks_that(rest, 'waits')} for {those}" if rest else text)


def _duration(cause: Cause) -> list[str]:
    waits = [entry.state.seconds for meeting in cause.meetings for entry in meeting.waiters if entry.state]
    longest = max(filter(None, waits), default=0)
    return [f"The longest of these waits had lasted {longest:,.0f} s."] if longest >= 1 else []


def _waiting(job: Job, meeting: Meeting) -> str:
    waiters = sorted({entry.rank for entry in meeting.waiters})
    verb = ranks_that(waiters, "waits") if meeting.first.state or meeting.first.position is None else None
    text = f"{verb or ranks_that(waiters, 'gave up', 'gave up')} in {named(job, meeting.first)}{at(meeting.first.line)}"
    if meeting.kind in (Kind.NEVER_ISSUED, Kind.NO_DUMP) and meeting.first.operation.peer is None:
        text += f", which {'may lack' if meeting.is_guess else 'lacks'} {ranks_in_words(meeting.ranks)}"
    return sentence(text)


def _waits(job: Job, cause: Cause) -> list[str]:
    lines = [_waiting(job, meeting) for meeting in cause.meetings[:_MOST_LINES]]
    if (more := len(cause.meetings) - _MOST_LINES) > 0:
        lines.append(f"Other ranks wait in {more:,} more collectives or transfers.")
    if any(meeting.is_guess for meeting in cause.meetings[:1]):
        lines.append("The files do not say who takes part in it, so these are the ranks that could.")
    return lines


def _awaited(job: Job, cause: Cause, entry: Entry) -> str:
    """Names what the culprits lack. Those of several groups each lack their own group's."""
    if entry.operation.peer is not None:
        other_end = "receive" if entry.operation.op == "send" else "send"
        text = f"the {other_end} for rank {entry.rank}'s {entry.operation.op}{at(entry.line)}"
    else:
        text = f"{named(job, entry)}{at(entry.line)}"
    is_shared = set(cause.ranks) <= set(cause.meetings[0].ranks)
    return text if is_shared else f"{text} or its counterpart in another group"


def _never_issued(hang: Hang, cause: Cause, entry: Entry) -> tuple[str, list[str]]:
    job, rank, is_one = hang.job, cause.ranks[0], len(cause.ranks) == 1
    who = ranks_in_words(cause.ranks)
    if cause.meetings[0].is_guess:
        who = f"{who} probably" if is_one else f"at least one of {who}"
    lead = f"{who} never reached {_awaited(job, cause, entry)}"
    if doing := whereabouts(job, rank):
        lead += f"; {'it' if is_one else 'each'} {doing}"
    evidence = _waits(job, cause)
    log = job.main_log(rank)
    if log.recorder.entries and log.recorder.dropped is not None:
        last = log.entry(len(log.recorder.entries) - 1)
        evidence.append(f"The last that rank {rank} issued was {named(job, last)}{at(last.line)}.")
    for wait in hang.meetings.waits.get(rank, [])[:2]:
        evidence.append(f"Rank {rank} has also left {named(job, wait)}{at(wait.line)} open, but went on after it.")
    if stack := next((each.recorder.threads[0].stack for each in job.logs[rank].values() if each.recorder.threads), []):
        frames = ", ".join(f"{frame.function} ({frame.brief})" for frame in stack[:_MOST_LINES])
        evidence.append(f"The stack of rank {rank}, from the innermost frame: {frames}.")
    elif log.is_watchdog:
        evidence.append(
            "A log shows only the waits that timed out, so that rank may be in a more recent one. Add the dumps."
        )
    elif log.recorder.is_gloo and not log.recorder.ending:
        evidence.append("Gloo records no send or receive, so that rank may be in one. `fxlens run` records those too.")
    return lead, evidence


def _never_finished(hang: Hang, cause: Cause, entry: Entry) -> tuple[str, list[str]]:
    job, meeting = hang.job, cause.meetings[0]
    started = len({each.rank for each in meeting.waiters}) > len(meeting.ranks)
    peers = "its peer" if entry.operation.op in TRANSFERS else "other members"
    what = f"{named(job, entry)}{at(entry.line)}"
    what += "" if set(cause.ranks) <= set(meeting.ranks) else " or its counterpart in another group"
    lead = f"{ranks_in_words(cause.ranks)} issued {what} and never {'started' if started else 'finished'} it"
    return f"{lead}, although {peers} did", _waits(job, cause)


def _all_arrived(hang: Hang, cause: Cause, entry: Entry) -> tuple[str, list[str]]:
    job, evidence = hang.job, _waits(hang.job, cause)
    is_whole = job.knows_members(entry.group.name) or entry.operation.peer is not None
    lead = f"{ranks_in_words(cause.ranks)} issued {named(job, entry)}{at(entry.line)}, and it never finished"
    if is_whole:
        return f"{lead}, although no member is absent", evidence
    return f"{lead}. The files do not list the group's members, so one that left no trace may be absent", evidence


def _no_dump(hang: Hang, cause: Cause, entry: Entry) -> tuple[str, list[str]]:
    trace = "logged no timeout" if entry.log.is_watchdog else "left no dump"
    what = f"{named(hang.job, entry)}{at(entry.line)}"
    if _is_excerpt(hang.job, cause):
        waiters = ranks_that(sorted({each.rank for each in cause.meetings[0].waiters}), "waits")
        lead = f"{waiters} in {what}, but the upload cannot show why: it has nothing from {ranks_in_words(cause.ranks)}"
        return lead, _waits(hang.job, cause)
    if entry.operation.peer is not None:
        return f"{ranks_in_words(cause.ranks)} {trace}, and rank {entry.rank} is in {what}", _waits(hang.job, cause)
    return f"{ranks_in_words(cause.ranks)} {trace}, and every other member has reached {what}", _waits(hang.job, cause)


def _circle(hang: Hang, cause: Cause, entry: Entry) -> tuple[str, list[str]]:
    job, inside = hang.job, set(cause.ranks)
    steps = []
    for awaited, own in islice(_around(hang, entry.rank, inside), 4):
        steps.append(f"rank {own.rank} for rank {awaited} in {_in_circle(job, own)}")
    lead = f"{ranks_in_words(cause.ranks)} wait for one another in a circle: {', '.join(steps)}"
    return lead + (", and so on" if len(inside) > len(steps) else ""), _waits(job, cause)


def _in_circle(job: Job, entry: Entry) -> str:
    return (f"a {entry.operation.op}" if entry.operation.peer is not None else named(job, entry)) + at(entry.line)


def _around(hang: Hang, rank: int, inside: set[int]) -> Iterator[tuple[int, Entry]]:
    seen = set()
    while rank not in seen:
        seen.add(rank)
        steps = [(each, other) for each in hang.meetings.of_rank[rank] for other in each.ranks if other in inside]
        meeting, awaited = next((step for step in steps if step[1] != rank), steps[0])
        yield awaited, next(entry for entry in meeting.waiters if entry.rank == rank)
        rank = awaited


def _mismatch(hang: Hang, cause: Cause, entry: Entry) -> tuple[str, list[str]]:
    job, mismatch = hang.job, cause.mismatch
    sides = mismatch.sides if mismatch else [[each] for each in cause.meetings[0].waiters]
    issued = [_issued(side, in_full=bool(mismatch and mismatch.what == "size")) for side in sides[: _MOST_LINES + 1]]
    if mismatch is None:
        return f"a send and its receive differ: {issued[0]}, while {issued[-1]}", []
    where = f"collective {entry.number} of {job.title(entry.group.name)}"
    lead = f"{where} differs in its {mismatch.what}: {issued[0]}, while {_issued(sides[-1], mismatch.what == 'size')}"
    evidence = [sentence(text) for text in issued[1 : len(sides) - 1]]
    if pair := parting(mismatch):
        lines = " and ".join(f"rank {each.rank}{at(each.line)}" for each in pair)
        evidence.append(f"The cause may be earlier: {lines} already issued {named(job, pair[0])} from different lines.")
    if others := sorted(set(cause.ranks) - set(mismatch.culprits)):
        evidence.append(sentence(f"{ranks_that(others, 'differs')} in the same way in other groups"))
    if not mismatch.has_majority:
        evidence.append("Neither side is the majority, so look at both.")
    if through := sorted(each.rank for side in sides for each in side if not each.state):
        evidence.append(sentence(f"it has ended on {ranks_in_words(through)}, where it failed or gave wrong data"))
    return lead, evidence


def _issued(side: list[Entry], in_full: bool) -> str:
    operation = side[0].operation
    what = with_article(operation.op)
    what += f" of {text}" if (text := payload(operation)) else ""
    if in_full and operation.shape is not None and operation.elements is not None:
        what += f", {counted(operation.elements, 'element')} in all"
    return f"{ranks_in_words([entry.rank for entry in side])} issued {what}{at(side[0].line)}"


_WORDS = {
    Kind.NEVER_ISSUED: _never_issued,
    Kind.NEVER_FINISHED: _never_finished,
    Kind.ALL_ARRIVED: _all_arrived,
    Kind.NO_DUMP: _no_dump,
    Kind.CIRCLE: _circle,
    Kind.MISMATCH: _mismatch,
}
