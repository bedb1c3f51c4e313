"""Finds why a job hangs from what its ranks really issued: flight recorders, or the NCCL watchdog's log lines."""

from collections.abc import Iterator

from fxlens.model import Bundle
from fxlens.model.recorders import WORLD
from fxlens.wording import counted
from planners.facts.rank_programs import ranks_in_words
from planners.findings import Gap, NotChecked, PassResult
from planners.ranks.recorded.causes import SHORTEST_HANG, Hang
from planners.ranks.recorded.job import Job
from planners.ranks.recorded.overview import Overview, parties_of
from planners.ranks.recorded.phrases import ranks_that, sentence, whereabouts
from planners.ranks.recorded.rank_stalled import MOST_CAUSES, rank_stalled

_SUBJECT = "whether some ranks hang"
_MOST_EXCEPTIONS = 4


def find_hangs(bundle: Bundle) -> PassResult:
    job = Job(bundle)
    if not job.logs and not job.unranked:
        return PassResult()
    hang = Hang(job)
    result = PassResult(list(rank_stalled(hang)), details=Overview(_scope(job), parties_of(hang)))
    result.not_checked = [NotChecked("ranks", reason, _SUBJECT, Gap.NOT_COMPARED) for reason in _gaps(hang)]
    if len(hang.causes) > MOST_CAUSES:
        reason = f"Only the first {MOST_CAUSES} of {len(hang.causes):,} causes are listed."
        result.not_checked.append(NotChecked("ranks", reason, _SUBJECT, Gap.CAP))
    for finding in result.findings:
        finding.evidence.append(result.details.scope)
    return result


def _scope(job: Job) -> str:
    dumps = [log for log in job.all_logs if not log.is_watchdog]
    dumped = {log.rank for log in dumps}
    sources = [f"the flight recorders of {counted(len(dumped), 'rank')}"] if dumped else []
    if logged := len(job.logs) - len(dumped):
        sources.append(f"the watchdog's lines of {counted(logged, 'rank')}")
    if not sources:
        return "Nothing was compared."
    entries = sum(len(log.recorder.entries) for log in job.all_logs)
    parts = [f"Compared {' and '.join(sources)}, with {entries:,} {'entry' if entries == 1 else 'entries'} in all."]
    if job.missing:
        parts.append(f"There is nothing from {ranks_in_words(job.missing)}.")
    if wrapped := sorted({log.rank for log in dumps if log.recorder.dropped}):
        parts.append(f"The buffer has wrapped on {ranks_in_words(wrapped)}, so the earlier entries were not compared.")
    if partial := sorted({log.rank for log in dumps if log.recorder.dropped is None}):
        parts.append(f"Only unfinished entries were dumped on {ranks_in_words(partial)}.")
    if any(log.recorder.is_gloo and not log.recorder.ending for log in dumps):
        parts.append("Gloo's dumps hold no sends or receives.")
    return " ".join([*parts, *_exceptions(job)])


def _exceptions(job: Job) -> list[str]:
    """Says who raised what, as that may have ended the job before any rank stalled. The rarest come first."""
    raised: dict[str | None, list[int]] = {}
    for rank in job.logs:
        if job.main_log(rank).recorder.ending == "raised":
            raised.setdefault(whereabouts(job, rank), []).append(rank)
    rarest = sorted(raised, key=lambda what: len(raised[what]))[:_MOST_EXCEPTIONS]
    return [sentence(f"{ranks_in_words(raised[what])} {what}") for what in rarest]


def _gaps(hang: Hang) -> Iterator[str]:
    job = hang.job
    if job.unranked:
        yield (
            f"The rank of {counted(len(job.unranked), 'dump')} is unknown, so nothing was compared there. A dump does "
            "not hold its rank: end each file's name with it, as in trace_3."
        )
    blamed = {rank for cause in hang.causes for rank in cause.ranks}
    if missing := [rank for rank in job.missing if rank not in blamed]:
        yield f"There is no dump from {ranks_in_words(missing)}, so a fault there would not show. Add all the dumps."
    elif len(job.world) == 1 and not job.knows_members(WORLD):
        yield "There is only one rank's dump, so nothing was compared. Add those of the other ranks."
    if job.repeated:
        several = sentence(f"{ranks_that(sorted(job.repeated), 'has', 'have')} several dumps that differ")
        yield f"{several} Only the longest of each was used. Open one job's dumps at a time."
    if hang.brief:
        waiters = sorted({entry.rank for cause in hang.brief for each in cause.meetings for entry in each.waiters})
        moment = "job was told to stop" if job.signalled_at else "recorders were saved"
        yield (
            f"When the {moment}, {ranks_in_words(waiters)} had waited for less than {SHORTEST_HANG:.0f} s, as "
            "the ranks of a healthy job do. If the job hangs, let it hang for a few seconds first."
        )
    if hang.meetings.ahead and not hang.causes:
        yield (
            f"The dumps were taken at different times: {ranks_in_words(sorted(hang.meetings.ahead))} finished "
            "collectives that other members had yet to issue."
        )
    recorders = [log.recorder for log in job.all_logs]
    if recorders and not any(each.entries or each.inside or each.dropped is None for each in recorders):
        yield "The dumps hold no entries. Set TORCH_FR_BUFFER_SIZE above 0, and dump the backend that the job uses."
