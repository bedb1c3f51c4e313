"""A verdict says what it covers, and is clean only for what was checked."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import fxlens
import samples
from fxlens import fxl
from fxlens.errors import Unavailable, Unreadable
from fxlens.model import Bundle
from fxlens.model.identity import rank_in_name
from fxlens.model.notes import Note, NoteKind
from fxlens.readers import read_sources
from fxlens.readers.source import Source
from fxlens.settings import Settings
from planners import analysis
from planners.dependency import structure
from tests.corpus import post_fusion_dump, simulator_file
from tests.fxlens.readers import dumps
from viewer.cli import main
from viewer.report.html import as_html
from viewer.report.outcome import Outcome
from viewer.service import opening_jobs
from viewer.service.opening import Opening

STEP = """\
class GraphModule(torch.nn.Module):
    def forward(self, arg0_1: "f32[8]"):
        r: "f32[8]" = torch.ops._c10d_functional.all_reduce.default(arg0_1, 'sum', '0');  arg0_1 = None
        w: "f32[8]" = torch.ops._c10d_functional.wait_tensor.default(r);  r = None
        return (w,)
"""
OTHER_STEP = STEP.replace("sum", "max")
DAMAGED = STEP.replace("        w:", "Epoch 1 done\n        w:")
COND = """\
def forward(self, p: "b8[]", x: "f32[8]"):
    true_graph_0 = self.true_graph_0
    cond = torch.ops.higher_order.cond(p, true_graph_0, true_graph_0, (x,));  p = true_graph_0 = x = None
    y: "f32[8]" = cond[0];  cond = None
    return (y,)
"""


@pytest.fixture
def write(tmp_path):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return [str(tmp_path / name) for name in files]

    return write


def prefixed(prefix, text):
    return [f"{prefix}{line}\n" for line in text.splitlines()]


def logged(lead, text, compile_id="0/0"):
    prefix = f"{lead}V0101 00:00:00.000000 7 torch/_inductor/compile_fx.py:1] [{compile_id}] [__post_grad_graphs] "
    return prefixed(prefix, f"TRACED GRAPH\n ===== AFTER POST GRAD =====\n{text}")


def mixed(one, other):
    return "".join(line for pair in zip(one, other, strict=True) for line in pair)


def rules(outcome):
    return [finding.rule for finding in outcome.analysis.all_findings()]


def kinds(outcome):
    return [omission.kind for omission in outcome.omissions]


@pytest.mark.parametrize("form", ["text", "markdown", "json", "sarif"])
def test_every_format_tells_a_damaged_file_from_a_whole_one(form, write, capsys):
    whole, damaged = write({"whole.txt": STEP, "damaged.txt": DAMAGED})
    mark = '"complete": false' if form in ("json", "sarif") else "Incomplete: not all of the input was read"
    assert main(["check", whole, "--strict", "--format", form]) == 0
    assert mark not in capsys.readouterr().out
    assert [main(["check", damaged, "--format", form, *flags]) for flags in ([], ["--strict"])] == [0, 1]
    printed = capsys.readouterr().out
    assert mark in printed and "the first is line 4" in printed


def test_a_rule_that_raises_is_a_pass_that_did_not_finish(write, monkeypatch, capsys):
    monkeypatch.setattr(structure.Structure, "self_loops", property(lambda _: 1 / 0), raising=False)
    assert main(["check", *write({"a.txt": STEP}), "--json"]) == 2
    result = json.loads(capsys.readouterr().out)
    assert not result["complete"] and result["graphs"][0]["memory"]
    assert {(each["kind"], each["pass"]) for each in result["incomplete"]} == {("failed", "dependency")}


@pytest.mark.parametrize("passes", [2, len(analysis.PASSES)])
def test_a_worker_that_is_stopped_has_checked_only_what_it_reported(passes, write):
    def steps():
        every = opening_jobs.read_and_analyse([Path(*write({"a.txt": STEP}))], Settings())
        yield from (next(every) for _ in range(2 + passes))
        raise Unavailable("a.txt", "it took more than 60 s.")

    opening = Opening("a.txt", steps, Settings())
    opening.finished.wait()
    outcome = Outcome.of(opening.document)
    [reason] = outcome.incomplete()
    assert "60 s" in reason and ("streams" in reason) == (passes == 2) and outcome.failed
    assert "Incomplete: a pass did not finish" in as_html(opening.document)


def test_a_cap_is_named(write):
    slices = [f'v{at}: "f32[1][1]cuda:0" = torch.ops.aten.slice.Tensor(x, 0, {at}, {at + 1})' for at in range(70)]
    on = "# Annotation: {{'stream': {}}} No stacktrace found for following nodes".format
    writes = [f'w{at}: "f32[1][1]cuda:0" = torch.ops.aten.zero_.default(v{at})' for at in range(70)]
    body = [*slices, on(1), *writes, on(2), 'y: "f32[1][1]cuda:0" = torch.ops.aten.sin.default(v0)', "return (y,)"]
    text = 'def forward(self, x: "f32[70][1]cuda:0"):\n' + "".join(f"    {line}\n" for line in body)
    outcome = fxlens.check(write({"a.txt": text}))
    assert "cap" in kinds(outcome) and "latest 64" in outcome.incomplete()[0]


def test_the_caps_on_moved_accesses_and_on_earlier_writes_are_named(write):
    def stage(order):
        slices = [f'v{at}: "f32[1][1]cpu" = torch.ops.aten.slice.Tensor(x, 0, {at}, {at + 1})' for at in range(70)]
        writes = [f'w{at}: "f32[1][1]cpu" = torch.ops.aten.add_.Tensor(v{at}, 1)' for at in order]
        body = [*slices, *writes, 'y: "f32[70][1]cpu" = torch.ops.aten.sin.default(x)', "return (y,)"]
        return 'def forward(self, x: "f32[70][1]cpu"):\n' + "".join(f"    {line}\n" for line in body)

    files = {"fx_graph_readable.py": stage(range(70)), "fx_graph_transformed.py": stage(range(70)[::-1])}
    outcome = fxlens.check(write(files))
    assert (rules(outcome), kinds(outcome)) == ([], ["cap", "cap"])


def test_a_misspelt_placeholder_in_a_plan_is_refused(write):
    plan = (Path(__file__).parents[1] / "released" / "data" / "wrong_cluster.json").read_text()
    with pytest.raises(Unreadable, match="Write it as 'placeholder'"):
        fxlens.load(*write({"plan.json": plan.replace('"placeholder"', '"Placeholder "', 1)}))


def test_nesting_past_the_limit_is_refused(write):
    def nested(depth):
        return "".join("".join(prefixed("    " * level, STEP)) for level in range(depth + 1))

    assert len(fxlens.load(*write({"a.txt": nested(40)})).graphs) == 1
    with pytest.raises(Unreadable, match="nest more than 50 deep"):
        fxlens.load(*write({"a.txt": nested(60)}))


def test_a_lossy_file_counts_only_without_the_dump_of_the_same_graph(write):
    assert kinds(fxlens.check(simulator_file("self_loop"))) == ["lossy_format"]
    both = {path.name: path.read_text() for path in (simulator_file("self_loop"), post_fusion_dump("self_loop"))}
    assert fxlens.check(write(both)).complete


@pytest.mark.parametrize(
    ("name", "rank"),
    [
        ("rank0.py", 0),
        ("step.r1.py", 1),
        ("out/Rank-12_graph.txt", 12),
        ("rank_3/rank4.log.gz", 4),
        ("cache/rank_2_0/backbone/computation_graph.py", 2),
        ("deepseek_r1.py", None),
        ("lora_rank8.py", None),
        ("frank1.py", None),
        ("dp_rank0_tp_rank1.py", None),
    ],
)
def test_a_name_gives_a_rank(name, rank):
    assert rank_in_name(name) == rank


@pytest.mark.parametrize(
    "files",
    [
        {"rank0.py": STEP, "rank1.py": OTHER_STEP},
        {"rank0/graph.py": STEP, "rank1/graph.py": OTHER_STEP},
        {"step.r0.log": "".join(logged("", STEP)), "step.r1.log": "".join(logged("", OTHER_STEP))},
        {"serve.log": mixed(prefixed("(Worker_TP0 pid=7) ", STEP), prefixed("(Worker_TP1 pid=8) ", OTHER_STEP))},
    ],
)
def test_ranks_are_compared(files, write):
    outcome = fxlens.check(write(files))
    assert rules(outcome) == ["collective-mismatch"] and outcome.complete


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": STEP, "b.py": OTHER_STEP},
        {"rank0.py": STEP, "b.py": OTHER_STEP},
        {"a.log": "".join(logged("", STEP)), "b.log": "".join(logged("", OTHER_STEP))},
        {"rank0.py": STEP, "rank1.log": "".join(logged("", OTHER_STEP))},
        {"terminal.txt": STEP + OTHER_STEP},
        {"ray.log": mixed(prefixed("(Trainer pid=7) ", STEP), prefixed("(Trainer pid=8) ", OTHER_STEP))},
        {"pods.log": mixed(logged("[pod/w-0/main] ", STEP), logged("[pod/w-1/main] ", OTHER_STEP))},
        {"compose.log": mixed(logged("trainer-1  | ", STEP), logged("trainer-2  | ", OTHER_STEP))},
    ],
)
def test_graphs_that_may_be_ranks_are_said_not_to_be_compared(files, write):
    outcome = fxlens.check(write(files))
    assert [len(graph.nodes) for graph in outcome.graphs] == [4, 4]
    assert (rules(outcome), kinds(outcome)) == ([], ["not_compared"])


def test_the_compiles_of_one_process_are_no_ranks_and_none_is_within_the_budget(write):
    def checked(second):
        return fxlens.check(write({"a.log": "".join(logged("", STEP) + logged("", OTHER_STEP, second))}), max_peak=999)

    after_a_graph_break, recompiled = checked("1/0"), checked("0/1")
    assert after_a_graph_break.complete and after_a_graph_break.budget.status == "unknown"
    assert "one of 2 compiled graphs" in after_a_graph_break.budget.graphs[0].message
    assert recompiled.budget.status == "within"
    assert "one call" in (message := recompiled.budget.graphs[0].message) and "simulated" in message


@pytest.mark.parametrize(("text", "cause"), [(COND, "true_graph_0"), (DAMAGED, "not read whole")])
def test_a_graph_that_is_not_all_there_is_never_within_the_budget(text, cause, write):
    outcome = fxlens.check(write({"a.txt": text}), max_peak="1GiB")
    assert not outcome.complete and outcome.budget.status == "unknown" and cause in outcome.budget.graphs[0].message


def test_a_crash_is_an_error_unless_another_explains_it(write):
    traceback = "torch._inductor.exc.InductorError: KeyError: 'buf7'\n"
    [finding] = fxlens.check(write({"a.txt": STEP + traceback})).analysis.all_findings()
    assert finding.rule == "unexplained-crash" and "KeyError: 'buf7'" in finding.message
    assert "unexplained-crash" not in rules(fxlens.check(write({"a.txt": STEP.replace("(r)", "(w)") + traceback})))
    stopped = Note.of(NoteKind.STOPPED, "The program stopped.")
    outcome = fxlens.check(Bundle(fxlens.load(*write({"a.txt": STEP})).graphs, notes=[stopped]))
    assert (rules(outcome), kinds(outcome)) == ([], ["stopped"])


def test_a_debug_folder_that_stops_early_is_a_crash_only_if_nobody_pruned_it(write, tmp_path):
    write({f"model__0_inference_0.0/fx_graph_{name}.py": STEP for name in ("runnable", "readable", "transformed")})
    pruned = fxlens.check(tmp_path)
    assert (rules(pruned), kinds(pruned)) == ([], ["not_recorded"])
    write({"aot_model___0_debug.log": ""})
    assert rules(fxlens.check(tmp_path)) == ["unexplained-crash"]


def test_a_killed_run_replaces_the_last_one_and_keeps_its_workers_graphs(write, tmp_path):
    graph, script = write({"a.txt": STEP, "job.py": "import os\nos.kill(os.getpid(), 9)\n"})
    out, bundle = tmp_path / "out.fxl", fxlens.load(graph)
    (parts := fxl.parts_folder(out, 1)).mkdir()
    for path in (out, parts / "2.fxl"):
        fxl.write(bundle, path)
    command = [sys.executable, "-m", "viewer.cli", "run", "-o", out, script]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    with pytest.raises(Unreadable, match=r"no graph\. The program was killed"):
        fxlens.load(out)
    parts.mkdir()
    fxl.write(bundle, parts / "2.fxl")
    outcome = fxlens.check(out)
    assert len(outcome.graphs) == 1 and "killed" in outcome.incomplete()[0]


def test_a_failed_write_leaves_the_earlier_report(write, monkeypatch, tmp_path):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    graph, report = write({"a.txt": STEP, "report.html": "earlier"})
    monkeypatch.setattr(os, "fsync", full)
    assert main(["report", graph, "-o", report]) == 2
    assert Path(report).read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(("redirection", "status"), [(">/dev/full", 2), (">&-", 0)])
def test_a_full_or_closed_stdout_is_no_traceback_and_no_finding(redirection, status, write):
    command = ["sh", "-c", f'"$@" {redirection}', "sh", sys.executable, "-m", "viewer.cli", "check"]
    done = subprocess.run([*command, *write({"a.txt": STEP})], capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (status, int(status == 2))


@pytest.mark.parametrize("mark", ["stderr.log", "trace/", "tlparse", "forward_1.0"])
def test_what_pytorch_wrote_whole_is_complete(mark):
    sources = [Source.from_bytes(f"run/{name}", content) for name, content in dumps.files().items() if mark in name]
    assert fxlens.check(read_sources(sources)).incomplete() == []


@pytest.mark.parametrize(("key", "message"), [("fusion_cycle", "Cycle detected"), ("partition_cycle", "Invalid part")])
def test_a_crash_that_also_ended_the_program_is_said_once(key, message):
    outcome = fxlens.check(next(sample.path for sample in samples.catalogue() if sample.key == key))
    assert any(message in note for note in outcome.document.bundle.notes)
    assert sum(message in line for line in (*outcome.incomplete(), *outcome.notes())) == 1
