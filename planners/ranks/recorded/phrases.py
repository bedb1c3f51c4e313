"""Words for ranks, entries and places, which the findings and the picture of a hang share."""

from fxlens.model import SourceLine
from fxlens.model.recorders import TRANSFERS, Operation
from fxlens.wording import counted
from planners.facts.rank_programs import ranks_in_words
from planners.ranks.recorded.job import Entry, Job


def ranks_that(ranks: list[int], singular: str, plural: str | None = None) -> str:
    """Gives ranks and their verb, as in `rank 3 waits` or `ranks 0 and 1 wait`."""
    return f"{ranks_in_words(ranks)} {singular if len(ranks) == 1 else plural or singular.removesuffix('s')}"


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def at(line: SourceLine | None) -> str:
    return f" ({line.brief})" if line else ""


def payload(operation: Operation) -> str:
    """Gives the type of a single input, such as `f32[4, 8]`, or else the count of elements."""
    if operation.shape is not None and operation.dtype:
        return f"{operation.dtype}[{', '.join(map(str, operation.shape))}]"
    return "" if operation.elements is None else counted(operation.elements, "element")


def named(job: Job, entry: Entry) -> str:
    """Names an entry, as in `all-reduce 3 of tp` or `a receive from rank 2`."""
    operation, group = entry.operation, job.title(entry.operation.group)
    if entry.position is None:
        return f"{operation.op}()"
    if operation.op not in TRANSFERS:
        return f"{operation.op} {entry.number} of {group}"
    if operation.peer is None:
        return f"a {'coalesced batch' if operation.op == 'coalesced' else operation.op} in {group}"
    return f"a send to rank {operation.peer}" if operation.op == "send" else f"a receive from rank {operation.peer}"


def whereabouts(job: Job, rank: int) -> str | None:
    """Says what a rank that waits for nobody is doing, as in `is at train.py:20`."""
    recorder, line = job.main_log(rank).recorder, job.line_of(rank)
    if recorder.ending == "exited":
        return "has exited"
    if recorder.ending == "raised":
        return f"raised {recorder.exception or 'an exception'}" + (f" at {line.brief}" if line else "")
    return f"is at {line.brief}" if line else None
