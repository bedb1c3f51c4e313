"""What went away, appeared or stayed between two revisions of a share."""

import pytest
from msgspec.structs import replace

import fxlens
from fxlens.model import Bundle, Run
from fxlens.model.notes import Note, NoteKind
from fxlens.model.runs import Allocation
from planners.analysis import PASSES, all_rules
from planners.findings import Finding
from tests.corpus import SAMPLES, SCHEDULER, SHARDING
from tests.viewer.sharing.graphs import HEALTHY, SELF_LOOP, chain, node
from viewer.service.document import Document
from viewer.service.sharing.progress import CRASH_PASS, _pass_of, progress

SWAPPED = SHARDING / "ranks_swapped"


def opened(path, settings=None):
    return Document.analysed(fxlens.load(path), settings)


def sample(key):
    return opened(SAMPLES[key].path, SAMPLES[key].settings)


def built(*graphs):
    return Document.analysed(Bundle(list(graphs)))


def verdict(before, after):
    return progress(before, after).summary()[0]


def test_fixed_is_told_from_new_from_remaining_and_from_missing():
    before = built(chain(4, loops=[0, 1], phase="forward"), chain(loops=[2], phase="backward"))
    fixed = chain(4, loops=[1], phase="forward")
    fixed.nodes[4] = node("n3", "n2", "ghost")
    found = progress(before, built(fixed))
    groups = found.vanished, found.appeared, found.remaining, [finding for finding, _ in found.unchecked]
    assert [[finding.nodes for finding in group] for group in groups] == [[["n0"]], [["n3"]], [["n1"]], [["n2"]]]


def test_one_document_in_two_shares_shows_each_its_own_progress():
    fixed, one, other = (built(chain(loops=loops)) for loops in ([], [0], [1]))
    assert [progress(before, fixed).vanished[0].nodes for before in (one, other)] == [["n0"], ["n1"]]


@pytest.mark.parametrize("key", ["wrong_device", "stale_host_read", "starved_workspace"])
def test_dropping_the_declarations_fixes_nothing(key):
    before = sample(key)
    found = progress(before, opened(SAMPLES[key].path))
    assert not (found.vanished or found.redeclared) and (found.unchecked or found.remaining)
    found = progress(before, sample(f"{key}_fixed"))
    assert (found.vanished or found.redeclared) and not (found.remaining or found.unchecked)


def test_a_real_fix_is_listed_once_although_its_pass_is_gone():
    assert verdict(sample("fusion_cycle"), opened(SCHEDULER / "sample_without_its_cycle.fxl")) == "1 finding went away"


def test_another_disagreement_of_the_ranks_is_another_finding():
    swapped = opened(SWAPPED)
    assert verdict(swapped, opened(SHARDING / "ranks_unequal")) == "1 finding went away, 1 finding appeared"
    assert verdict(swapped, opened(SWAPPED)) == "1 finding still there"
    assert verdict(swapped, opened(SWAPPED / "worker_a.log")) == "1 finding no longer checked"


def test_a_revision_that_could_not_show_the_fault_has_not_fixed_it():
    before, unfinished = built(chain(loops=[0])), built(chain())
    unfinished.analysis.passes.remove("dependency")
    cut_off = built(chain(notes=[Note.of(NoteKind.CUT_OFF, "The file is cut off.")]))
    assert verdict(before, built(chain())) == "1 finding went away"
    assert verdict(before, unfinished) == verdict(before, cut_off) == "1 finding no longer checked"
    assert verdict(built(chain(loops=[0], rank=1)), built(chain(rank=0))) == "1 finding no longer checked"
    [(_, reason)] = progress(opened(SELF_LOOP), opened(HEALTHY)).unchecked
    assert reason == "This revision lacks the graph after fusion."


def test_leaving_out_the_stage_that_a_rule_compares_with_fixes_nothing():
    before = sample("unsafe_write")
    alone = built(*(graph for graph in before.bundle.graphs if graph.stage == "post_grad"))
    assert not alone.analysis.all_findings()
    assert verdict(before, alone) == "1 finding no longer checked"


def test_every_rule_belongs_to_a_pass_that_can_vouch_for_its_fix():
    findings = [Finding(rule.name, rule.severity, [], "") for rule in all_rules().values() if rule.is_built_in]
    assert [finding.rule for finding in findings if _pass_of(finding) not in (*PASSES, CRASH_PASS)] == []


def test_a_crash_has_gone_away_once_the_compile_ends():
    crashed = Document.analysed(Bundle([chain(notes=[Note.of(NoteKind.CRASH, "The compile crashed.")])]))
    assert (verdict(crashed, crashed), verdict(crashed, built(chain()))) == (
        "1 finding still there",
        "1 finding went away",
    )


def test_the_peak_of_graphs_and_of_runs():
    def run(*sizes):
        return replace(chain(), run=Run("steps", allocations=[Allocation(size, "cuda:0", 1) for size in sizes]))

    found = progress(built(chain(), run(4096, 4096)), built(chain(shape=(512,)), run(1024)))
    assert [(peak.before, peak.after) for peak in found.peaks] == [(8192, 1024), (2048, 4096)]
    assert found.summary()[1].startswith("Peak of the run: 8 KiB → 1 KiB")
    assert str(found.peaks[1]).endswith("2 KiB → 4 KiB (+2 KiB)")
