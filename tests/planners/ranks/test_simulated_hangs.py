"""Plants faults in simulated jobs, and expects exactly the planted ranks."""

import random
from collections import Counter
from dataclasses import replace

import msgspec

from fxlens.flight_recorder import Dump, recorder_of, run_of
from fxlens.model import Bundle
from planners.facts.rank_programs import ranks_in_words
from planners.ranks.recorded import find_hangs
from tests.planners.ranks.simulated import Call, Job

CHANGES = {"dtype": {"dtype": "Half"}, "size": {"size": 1000}, "op": {"name": "broadcast"}}


def result_of(job, rng, lost=(), **form):
    dumps = {rank: job.dump(rank, rng, **form) for rank in range(len(job.programs)) if rank not in lost}
    return find_hangs(Bundle([run_of(recorder_of(msgspec.convert(dump, Dump)), rank) for rank, dump in dumps.items()]))


def plant(job, rank, kind, rng):
    program = job.programs[rank]
    later = range(len(program) // job.steps, len(program))  # By then every group has been used.
    if kind == "host":
        job.host_stops[rank] = at = rng.choice(later)
        return at
    at = rng.choice([at for at in later if program[at].name == "all_reduce"])
    if kind == "device":
        job.device_stops[rank] = at
    else:
        program[at] = replace(program[at], **CHANGES[kind])
    return at


def shows(job, rank, kind, at, planted):
    """Whether any dump could tell: the fault was reached, and it holds up a healthy rank."""
    if kind == "device":
        return rank in job.dead and not job.dead.intersection(job.parties(rank)) - {rank}
    if job.done[rank] != at:
        return False
    if kind == "host":
        return any(rank in job.parties(other) for other in range(len(job.done)) if other not in planted)
    group = job.head(rank).group
    peers = [other for other in job.parties(rank) if other not in planted]
    is_majority = 2 * len(peers) > len(job.parties(rank))
    return is_majority and all(job.head(other) and job.head(other).group == group for other in peers)


def test_the_planted_ranks_and_no_others_are_blamed():
    tried = Counter()
    for seed in range(500):
        rng = random.Random(seed)
        backend = rng.choice(["nccl", "nccl", "gloo"])
        stages = rng.randint(1, 4) if backend == "nccl" else 1  # Gloo's dumps hold no transfers.
        job = Job((stages, rng.randint(1, 3), rng.randint(2, 3)), backend)
        forms = [{}, {"keep": 14}, {"only_unfinished": True}][: 3 if backend == "nccl" else 2]
        kinds = ["host", "host", *CHANGES, *["device"] * 2 * (backend == "nccl")]
        ranks = rng.sample(range(len(job.programs)), rng.choice([0, 1, 2, 2, 2]))
        # Two faults seldom both take effect, unless they strike at about the same call.
        faults = {rank: (kind := rng.choice(kinds), plant(job, rank, kind, random.Random(seed))) for rank in ranks}
        job.play()
        if not all(shows(job, rank, *fault, faults) for rank, fault in faults.items()):
            continue
        result = result_of(job, rng, **rng.choice(forms))
        blamed = sorted({rank for finding in result.findings for rank in finding.ranks})
        assert blamed == sorted(ranks), (seed, faults, [finding.message for finding in result.findings])
        assert len(result.findings) <= len(ranks) and not result.not_checked, seed
        if len(ranks) == 1:
            expected = {"host": "never_issued", "device": "never_finished"}.get(faults[ranks[0]][0], "mismatch")
            assert result.findings[0].cause == expected, seed
        tried.update([len(ranks), *(kind for kind, _ in faults.values()), (len(ranks), stages > 1)])
    assert all(tried[case] >= 10 for case in (0, 1, 2, (2, True), "host", "device", *CHANGES)), tried


def test_the_ranks_said_to_wait_for_the_culprit_are_those_whose_call_includes_it():
    for seed in range(20):
        rng, job = random.Random(seed), Job((1, 3, 2))
        plant(job, 2, "host", rng)
        job.play()
        direct = [rank for rank in range(6) if rank != 2 and 2 in job.parties(rank)]
        for finding in result_of(job, rng).findings:
            assert f". {ranks_in_words(direct)} wait" in finding.message.lower(), seed


def test_a_lost_dump_is_blamed_only_if_it_is_the_stalled_ranks():
    for seed in range(60):
        rng = random.Random(seed)
        job = Job((rng.randint(1, 3), 3, rng.randint(2, 3)))
        stalled, other = rng.sample(range(len(job.programs)), 2)
        plant(job, stalled, "host", rng)
        job.play()
        [finding] = result_of(job, rng, lost=[stalled]).findings
        assert (finding.ranks, finding.cause) == ([stalled], "no_dump"), seed
        if any(stalled in job.parties(rank) for rank in range(len(job.done)) if rank != other):
            result = result_of(job, rng, lost=[other])
            assert [finding.ranks for finding in result.findings] == [[stalled]], seed
            assert f"no dump from rank {other}" in result.not_checked[0].reason


def test_two_stages_that_both_receive_first_form_a_circle():
    job = Job((3, 2, 2))
    program = job.programs[5]
    at = max(at for at, call in enumerate(program) if (call.name, call.peer) == ("send", 9))
    program[at : at + 2] = program[at + 1], program[at]
    job.play()
    [finding] = result_of(job, random.Random(0)).findings
    assert (finding.ranks, finding.cause) == ([5, 9], "circle")


def test_the_picture_of_a_large_job_has_few_parties():
    job = Job((4, 8, 4))
    job.host_stops[37] = 14
    job.play()
    parties = result_of(job, random.Random(0)).details.parties
    assert [party.ranks for party in parties if party.is_culprit] == [[37]]
    assert sorted(rank for party in parties for rank in party.ranks) == list(range(128))
    assert len(parties) <= 17 and all(party.waits_for for party in parties if not party.is_culprit)


def test_a_call_that_one_rank_makes_is_named_although_it_matched_the_others_next():
    """As when rank 0 alone evaluates a DDP model, whose forward broadcasts the buffers."""
    step = [Call("0", "broadcast", line=6), Call("0", "all_reduce", 64, line=7)]
    evidence = {}
    for extra_line in (9, 6):
        job = Job((1, 3, 1))
        job.programs = [[*step, *[Call("0", "broadcast", line=extra_line)] * (rank == 0), *step] for rank in range(3)]
        job.play()
        (finding,) = result_of(job, random.Random(0)).findings
        evidence[extra_line] = " ".join(finding.evidence)
    assert "rank 0 (train.py:9) and rank 1 (train.py:6) already issued broadcast 3" in evidence[9]
    assert "already issued" not in evidence[6]
