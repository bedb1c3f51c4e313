"""Flight recorders and watchdog logs, from the files to the verdict."""

import json
import os
import pickle
import random
import shutil

import pytest

import fxlens
from fxlens import Unreadable, fxl
from planners.analysis import analyse
from planners.completeness import omissions
from tests.corpus import RECORDERS
from tests.planners.ranks.simulated import Call, Job, stalled_all_reduces
from viewer.service.sharing.privacy import without_source

WATCHDOG = "[rank{rank}]:[E1002 16:04:30.860963433 ProcessGroupNCCL.cpp:2252] "


def stalled_job(backend="nccl"):
    job = Job((1, 3, 2), backend)
    job.host_stops[2] = 8
    job.play()
    return job


def dumps_of(job, **form):
    return [job.dump(rank, random.Random(rank), **form) for rank in range(len(job.programs))]


def write(folder, dumps, encode=pickle.dumps, name="trace_{}"):
    folder.mkdir(exist_ok=True)
    for rank, dump in enumerate(dumps):
        (folder / name.format(rank)).write_bytes(encode(dump))
    return folder


def findings_in(path):
    return analyse(fxlens.load(path)).all_findings()


def gaps_in(path):
    bundle = fxlens.load(path)
    return " ".join(each.reason for each in omissions(bundle, analyse(bundle)))


@pytest.mark.parametrize(("form", "line"), [("pickle", " (train.py:6)"), ("json", "")])
def test_the_dumps_of_a_real_hang_name_the_rank_that_stopped(form, line):
    """PyTorch leaves the frames out of its JSON."""
    [finding] = findings_in(RECORDERS / form)
    assert (finding.rule, finding.ranks) == ("rank-stalled", [2])
    assert finding.message.startswith(f"Rank 2 never reached all-reduce 3 of tp{line}. Ranks 0 and 3 wait for it")


@pytest.mark.parametrize("rank", range(4))
def test_the_simulation_writes_the_entries_that_pytorch_does(rank):
    simulated = dumps_of(stalled_all_reduces())[rank]
    real = pickle.loads((RECORDERS / "pickle" / f"trace_{rank}").read_bytes())
    assert simulated.keys() <= real.keys() and simulated["pg_config"].keys() == real["pg_config"].keys()
    for ours, theirs in zip(simulated["entries"], real["entries"], strict=True):
        assert ours.pop("frames")[-1]["line"] == theirs["frames"][-1]["line"]
        assert ours == {key: theirs[key] for key in ours}


@pytest.mark.parametrize(
    "encode",
    [
        lambda dump: pickle.dumps(dump, 2),
        lambda dump: pickle.dumps(dump, 5),
        lambda dump: json.dumps(dump).encode(),
        lambda dump: json.dumps(dump, indent=1, sort_keys=True).replace("\n", "\r\n").encode("utf-16"),
        lambda dump: json.dumps(dump).encode("utf-8-sig"),
    ],
)
def test_every_form_of_a_dump_gives_the_same_finding(tmp_path, encode):
    folder = write(tmp_path / "rank0_is_fine", dumps_of(stalled_job()), encode)
    [finding] = findings_in(shutil.make_archive(tmp_path / "dumps", "gztar", tmp_path, folder.name))
    assert (finding.rule, finding.ranks) == ("rank-stalled", [2])
    assert finding.message == (
        "Rank 2 never reached all-reduce 5 of tp (train.py:2)."
        " Ranks 0, 3–4 wait for it, and ranks 1 and 5 wait for those."
        " A dump does not say how long a wait has lasted, so a healthy job that is dumped in mid-step can look alike."
    )


def test_the_watchdogs_timeout_shows_that_the_dumps_are_of_a_hang(tmp_path):
    folder = write(tmp_path / "dumps", dumps_of(stalled_job()))
    (folder / "job.log").write_text(timeout(3))
    [finding] = findings_in(folder)
    assert finding.ranks == [2] and "healthy" not in finding.message


def test_a_saved_or_shared_job_keeps_its_verdict_but_not_its_paths(tmp_path):
    bundle = fxlens.load(write(tmp_path / "dumps", dumps_of(stalled_job(), keep=6)))
    [finding] = analyse(fxl.loads(fxl.dumps(bundle))).all_findings()
    assert finding.ranks == [2] and "The buffer has wrapped on ranks 0–5" in finding.evidence[-1]
    bare = without_source(bundle)
    assert "train.py" in repr(bundle) and "train.py" not in repr(bare)
    assert [finding.ranks for finding in analyse(bare).all_findings()] == [[2]]


def test_what_could_not_be_compared_is_said(tmp_path):
    healthy = Job((1, 2, 2))
    healthy.play()
    dumps = dumps_of(healthy)
    assert not gaps_in(write(tmp_path / "all", dumps))
    assert "no dump from rank 3" in gaps_in(write(tmp_path / "some", dumps[:3]))
    assert "rank of 4 dumps is unknown" in gaps_in(write(tmp_path / "unnamed", dumps, name="trace_{}_old"))
    dumps[0]["entries"][-7:] = []
    assert "taken at different times" in gaps_in(write(tmp_path / "early", dumps))
    assert not findings_in(tmp_path / "early")


def test_gloo_retires_a_collective_that_timed_out(tmp_path):
    dumps = dumps_of(stalled_job("gloo"))
    for entry in (entry for dump in dumps for entry in dump["entries"]):
        entry["retired"] = True
    [finding] = findings_in(write(tmp_path / "dumps", dumps))
    assert finding.ranks == [2] and "Rank 3 gave up in all-reduce 5 of tp" in finding.evidence[0]


@pytest.mark.parametrize("only_unfinished", [False, True])
@pytest.mark.parametrize("stalled", [None, 2])
def test_a_ring_of_coalesced_transfers(tmp_path, stalled, only_unfinished):
    """The parts of a batch never complete. Only its closing entry does."""
    job = Job((1, 1, 5))
    job.programs = [
        [Call("0", "send", peer=(rank + 1) % 5), Call("0", "recv", peer=(rank - 1) % 5), Call("0", "coalesced")] * 3
        for rank in range(5)
    ]
    # The stall spreads round the ring by one rank in each batch.
    finished = [3 if stalled is None else max(abs(rank - stalled), 1) for rank in range(5)]
    job.host_stops = {rank: 3 * min(count + (rank != stalled), 3) for rank, count in enumerate(finished)}
    job.done = list(job.host_stops.values())
    dumps = dumps_of(job)
    for rank, dump in enumerate(dumps):
        for at, entry in enumerate(dump["entries"]):
            is_done = at % 3 == 2 and at // 3 < finished[rank]
            entry.update(collective_seq_id=0, p2p_seq_id=1 + at // 3, state="completed" if is_done else "scheduled")
        dump["entries"] = [each for each in dump["entries"] if not only_unfinished or each["state"] != "completed"]
    blamed = [finding.ranks for finding in findings_in(write(tmp_path / "dumps", dumps))]
    assert blamed == ([] if stalled is None else [[stalled]])


def test_a_dump_is_never_executed_and_a_damaged_one_is_refused(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    [dump, *_] = dumps_of(stalled_job())
    (tmp_path / "trace_0").write_bytes(pickle.dumps(dump | {"extra": MakesFolder()}))
    assert len(fxlens.load(tmp_path / "trace_0").runs[0].nodes) == len(dump["entries"])
    assert not (tmp_path / "made").exists()
    dump["entries"][1]["input_sizes"] = "large"
    for content in (pickle.dumps(dump), pickle.dumps(dump)[:-99], json.dumps(dump).encode()[:-99]):
        (tmp_path / "trace_0").write_bytes(content)
        with pytest.raises(Unreadable, match=r"damaged|cut off"):
            fxlens.load(tmp_path / "trace_0")


def timeout(rank, group="0(default_pg)", own=None, op="ALLREDUCE", elements=8, line=22):
    lead, own = WATCHDOG.format(rank=rank), rank if own is None else own
    return (
        f"{lead}[Rank {own}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=42, OpType={op}, "
        f"NumelIn={elements}, NumelOut={elements}, Timeout(ms)=600000) ran for 600024 milliseconds before timing out.\n"
        f"{lead}[PG ID 1 PG GUID {group} Rank {own}]  failure detected by watchdog at work sequence id: 42 PG status: "
        "last enqueued work: 44, last completed work: 41\n"
        f"{lead}Stack trace of the failed collective: \n"
        "#0 all_reduce from /env/site-packages/torch/distributed/distributed_c10d.py:2935\n"
        f"#1 <module> from /job/train.py:{line}\n\n"
    )


def signalled(rank, count):
    return (
        f"{WATCHDOG.format(rank=rank)}[PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a dump signal due to a "
        f"collective timeout from rank 0. Last enqueued NCCL work: {count}, last completed NCCL work: {count}.\n"
    )


@pytest.mark.parametrize(
    ("log", "ranks", "words"),
    [
        (
            timeout(0) + timeout(1) + signalled(2, 41),
            [2],
            "never reached all-reduce 42 of the default group (train.py:22)",
        ),
        (timeout(0) + timeout(1) + timeout(3), [2], "Rank 2 logged no timeout"),
        (timeout(3), [0, 1, 2], "the upload cannot show why: it has nothing from ranks 0–2."),
        ("[rank2]: step 7\n" + timeout(0) + timeout(1), [2], "Rank 2 logged no timeout"),
        (timeout(0) + timeout(1, op="BROADCAST", line=9) + timeout(2), [1], "rank 1 issued a broadcast"),
        (timeout(0, elements=4) + timeout(1) + timeout(2), [0], "differs in its size"),
        (timeout(0) + timeout(1), [0, 1], "one that left no trace may be absent"),
        (
            timeout(3, "2(mesh_tp)", 1) + timeout(0, "3(mesh_dp)", 0) + timeout(1, "4(mesh_dp)", 0) + signalled(2, 5),
            [2],
            "Rank 2 probably never reached",
        ),
    ],
    ids=["signalled", "silent", "excerpt", "highest", "op", "size", "all", "subgroups"],
)
def test_the_watchdogs_lines_name_the_cause(tmp_path, log, ranks, words):
    (tmp_path / "job.log").write_text(f"step 6: loss 2.31\n{log}")
    findings = findings_in(tmp_path / "job.log")
    assert {rank for finding in findings for rank in finding.ranks} == set(ranks)
    assert words in findings[0].message
