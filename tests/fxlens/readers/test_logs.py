"""Logs and dump folders, against what Inductor's live objects said during the same run."""

import gzip
import re

import pytest

import fxlens
from fxlens.readers import read_sources
from fxlens.readers.source import Source
from fxlens.settings import Settings, apply_settings
from planners.memory.inductor import inductor_estimate
from tests.fxlens.readers.dumps import dump, files, read, substance, truth, write

PHASES = ["forward", "backward", "inference"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("dumps"), files())
    bare = {name.replace("tlparse", "without_raw"): content for name, content in files().items() if "tlparse" in name}
    del bare["without_raw/raw.log"]
    return write(folder, bare)


def at_stage(bundle, stage):
    return [graph for graph in bundle.graphs if graph.stage == stage]


@pytest.mark.parametrize("path", ["stderr.log", "trace", "tlparse", "without_raw", "torch_compile_debug"])
def test_every_kind_of_dump_gives_the_live_graphs(root, path):
    bundle = fxlens.load(root / path)
    assert [note for note in bundle.notes if "with no graph" not in note or path == "torch_compile_debug"] == []
    lowered, fused = at_stage(bundle, "post_grad"), at_stage(bundle, "post_fusion")
    assert [graph.phase for graph in lowered] == [graph.phase for graph in fused] == PHASES
    if path != "torch_compile_debug":
        assert [graph.compile_id for graph in fused] == ["0/0", "0/0", "1/0"]
    for live, fx, scheduler in zip(truth(), lowered, fused, strict=True):
        assert len(fx.nodes) == live["post_grad_nodes"]
        assert fx.from_inductor
        assert fx.dims == scheduler.dims == live["dims"]
        assert sorted(node.name for node in scheduler.nodes) == sorted(live["origins"])
        # A trace has the simulator's graph, in an earlier order than that of the code.
        if path in ("stderr.log", "torch_compile_debug"):
            assert inductor_estimate(scheduler).peak_bytes == live["inductor_peak"]
            assert scheduler.wrapper[-1].action == "return"
        else:
            assert scheduler.wrapper == []


def test_the_stages_come_in_the_order_of_the_log():
    first = [(graph.stage, graph.phase) for graph in read(dump("stderr.log")).graphs if graph.compile_id == "0/0"]
    lowering = [(stage, phase) for phase in PHASES[:2] for stage in ("post_grad", "pre_fusion", "post_fusion")]
    tracing = [("dynamo", None), ("pre_grad", None), ("aot_joint", "joint"), ("aot", "forward"), ("aot", "backward")]
    assert first == tracing + lowering


def test_a_tlparse_folder_repeats_nothing(root):
    stages = [
        [(graph.stage, graph.name) for graph in fxlens.load(root / path).graphs]
        for path in ("trace", "tlparse", "without_raw")
    ]
    assert stages[0] == stages[1] == stages[2]


@pytest.mark.parametrize("path", ["trace", "without_raw", "torch_compile_debug"])
def test_origins_and_source_lines(root, path):
    fused = at_stage(fxlens.load(root / path), "post_fusion")
    for live, graph in zip(truth(), fused, strict=True):
        for node in graph.nodes:
            origins = set(live["origins"][node.name])
            # A live extern kernel also lists what feeds it, and loops in one C++ kernel share their origins.
            if matmuls := {name for name in origins if "mm" in name}:
                assert set(node.origins) == matmuls
            else:
                assert set(node.origins) >= origins
    assert [node.source.code for node in fused[0].nodes[:2]] == ["hidden = self.first(x)", "hidden = hidden.relu()"]


def test_the_comment_above_a_triton_kernel_gives_origins(tmp_path):
    comment = "# Graph fragment:\n#   %relu : Tensor[num_users=2] = call_function[target=aten.relu](args = (%addmm,))\n"
    code = dump("forward_1.0", "output_code").replace("cpp_fused_relu_0 = ", comment + "cpp_fused_relu_0 = ")
    write(tmp_path, {"code.py": code, "ir_post_fusion.txt": dump("forward_1.0", "ir_post_fusion")})
    assert [node.origins for node in fxlens.load(tmp_path).graphs[0].nodes] == [[], ["relu"], [], []]


def test_the_fx_graph_supplies_input_sizes_and_the_runnable_one_hints(tmp_path):
    names = ("ir_post_fusion.txt", "fx_graph_readable.py", "fx_graph_runnable.py")
    write(tmp_path, {name: dump("backward_2.1", name) for name in names})
    assert any(value.shape is None for value in fxlens.load(tmp_path / names[0]).graphs[0].inputs)
    _, joined = fxlens.load(tmp_path).graphs
    assert inductor_estimate(joined).peak_bytes == truth()[1]["inductor_peak"]


def test_files_named_one_by_one_are_joined_like_their_folder(root):
    [folder] = root.glob("torch_compile_debug/*/*/*backward*")
    named, together = fxlens.load(*sorted(folder.iterdir())), fxlens.load(folder)
    assert at_stage(named, "post_fusion") == at_stage(together, "post_fusion")
    assert all(graph.dims == truth()[1]["dims"] for graph in named.graphs)


def test_a_folder_from_a_browser_is_read_like_one_on_disk(root, monkeypatch):
    sent = [Source.from_bytes(name, content) for name, content in files().items() if name.startswith("torch_compile")]
    monkeypatch.chdir(root)
    assert read_sources(sent[::-1]) == fxlens.load("torch_compile_debug")


def test_a_trace_beside_its_tlparse_folder_is_read_once(tmp_path):
    write(tmp_path, {name: content for name, content in files().items() if name.startswith(("trace/", "tlparse/"))})
    assert substance(fxlens.load(tmp_path)) == substance(fxlens.load(tmp_path / "trace"))


def test_lines_that_ray_left_out_are_pointed_out():
    assert "RAY_DEDUP_LOGS" in read(dump("stderr.log") + "(Worker pid=7) Hello [repeated 3x across cluster]").notes[0]


def test_files_of_another_graph_are_not_joined(tmp_path):
    other = {name: dump("forward_1.0", name) for name in ("fx_graph_readable.py", "output_code.py")}
    write(tmp_path, other | {"ir_post_fusion.txt": dump("backward_2.1", "ir_post_fusion")})
    bundle = fxlens.load(tmp_path)
    assert bundle.graphs[1] == fxlens.load(tmp_path / "ir_post_fusion.txt").graphs[0]
    assert "fits no scheduler graph" in bundle.notes[0]


def test_interleaved_ranks_are_taken_apart():
    lines = dump("stderr.log").splitlines(True)
    merged = "".join(f"[rank0]:{line}[rank1]:{line}Loss went down.\n" for line in lines)
    bundle = read(merged)
    for rank in (0, 1):
        own = fxlens.Bundle([graph for graph in bundle.graphs if graph.rank == rank])
        assert substance(own) == substance(read("".join(lines)))


def test_a_log_without_prefixes_is_cut_at_its_headings():
    log = dump("stderr.log")
    bare = re.sub(r"(?m)^[VI]\d{4} .*?\] \[\d/\d\] \[__\w+\] ?", "", log)
    bare = re.sub(r"(?m)^[VIW]\d{4} .*\n", "", bare)
    facts = [[(g.stage, g.phase, len(g.nodes), len(g.wrapper)) for g in read(text).graphs] for text in (bare, log)]
    assert facts[0] == facts[1]


def test_dumps_pasted_one_after_another_are_all_read_and_joined():
    names = ("fx_graph_readable", "ir_post_fusion", "output_code")
    fx, scheduler = read("\n".join(dump("backward_2.1", name) for name in names)).graphs
    assert len(fx.nodes) == truth()[1]["post_grad_nodes"]
    assert inductor_estimate(scheduler).peak_bytes == truth()[1]["inductor_peak"]


def test_a_printed_graph_takes_no_rank_from_the_line_before_it():
    [graph] = read("[rank1]: A warning\n" + dump("forward_1.0", "fx_graph_readable")).graphs
    assert graph.rank is None


def test_a_line_torn_by_another_rank_is_mended():
    log = "".join(f"[rank0]:{line}" for line in dump("stderr.log").splitlines(True))
    intruder = "[rank1]:W0102 03:04:05.000000 99 torch/a.py:1] Hello\n"
    assert substance(read(log.replace("aten.relu.", f"aten.re{intruder}lu.", 1))) == substance(read(log))


@pytest.mark.parametrize(
    "prefix",
    [
        r"V0102 03:04:05.678000 140455623955584 torch/_dynamo/a.py:1] [\1] [__\2]",
        r"[2024-01-02 03:04:05,678] [\1] torch._dynamo.output_graph.__\2: [DEBUG]",
        r"[\1] [__\2]",
    ],
)
def test_older_and_trimmed_prefixes(prefix):
    log = dump("stderr.log")
    older = re.sub(r"(?m)^[VI]\d{4} .*?\] \[(\d/\d)\] \[__(\w+)\]", prefix, log)
    assert older != log
    assert read(older).graphs == read(log).graphs


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data)[:-8]], ids=["plain", "gzip"])
@pytest.mark.parametrize(
    ("log", "mark"),
    [("stderr.log", "aten.cos.default(mm"), ("stderr.log", "op3.unmet_dep"), ("trace/", "aten.cos.default(mm")],
)
def test_a_log_that_is_cut_off_gives_its_complete_graphs(log, mark, pack):
    text = dump(log)
    whole, cut = read(text), read(pack(text[: text.index(mark)].encode()))
    assert 0 < len(cut.graphs) < len(whole.graphs)
    assert [len(graph.nodes) for graph in cut.graphs] == [len(graph.nodes) for graph in whole.graphs[: len(cut.graphs)]]
    assert "cut off" in cut.notes[0]


@pytest.mark.parametrize("log", ["stderr.log", "trace/"])
@pytest.mark.parametrize("count", [1, 2])
def test_strange_lines_are_counted_with_their_place_in_the_file(log, count):
    lines = dump(log).split("\n")
    at = next(at for at, line in enumerate(lines) if " = torch.ops.aten.relu" in line)
    lines[at:at] = [lines[at].partition("relu")[0] + "what ?! is this"] * count
    [note] = [note for graph in read("\n".join(lines)).graphs for note in graph.notes if "understood" in note]
    assert re.findall(r"\d+", note) == [str(count), str(at + 1)]


def test_a_trace_has_its_ranks_and_counts_damaged_records():
    text = dump("trace/").replace('"frame_id"', '"rank": 5, "frame_id"').replace('{"str": [', '{"str" [', 2)
    bundle = read(text)
    assert {graph.rank for graph in bundle.graphs} == {5}
    assert "2 records were not understood" in bundle.notes[0]


def test_a_trace_without_its_last_newline_is_whole():
    text = dump("trace/")
    assert read(text.removesuffix("\n")).notes == []


def test_a_saved_tensor_that_no_node_reads_is_an_input(tmp_path):
    code = dump("torch_compile_debug", "backward", "output_code.py")
    unpacking = re.search(r"( +)(.*) = args\n", code)
    indent = unpacking[1]
    more = f"{indent}unused, {unpacking[2]} = args\n{indent}assert_size_stride(unused, (5, ), (1, ))\n"
    fused = dump("torch_compile_debug", "backward", "ir_post_fusion.txt")
    write(tmp_path, {"output_code.py": code.replace(unpacking[0], more), "ir_post_fusion.txt": fused})
    [graph] = fxlens.load(tmp_path).graphs
    assert graph.index.values["unused"].shape == (5,)


def test_an_inference_graph_under_its_older_name_is_no_forward_graph():
    [graph] = read(dump("tlparse", "aot_inference_graph"), "aot_forward_graph_3.txt").graphs
    assert (graph.stage, graph.phase) == ("aot", "inference")


def test_repro_scripts_that_repeat_no_other_file_are_read(tmp_path):
    sides = {"good": "forward_1.0", "bad": "backward_2.1"}
    write(tmp_path, {f"fx_graph_runnable_{side}.py": dump(mark, "fx_graph_runnable") for side, mark in sides.items()})
    assert [graph.phase for graph in fxlens.load(tmp_path).graphs] == ["backward", "forward"]


@pytest.mark.parametrize("folder", ["2025_12_25", "25_01_02", "12_25_2025", "20251225_16_30"])
def test_a_folder_named_after_a_date_is_no_compile_id(tmp_path, folder):
    names = {"code_1.txt": "output_code", "ir_post_fusion_2.txt": "ir_post_fusion"}
    write(tmp_path / folder, {name: dump("backward_2.1", mark) for name, mark in names.items()})
    [graph] = fxlens.load(tmp_path).graphs
    assert graph.compile_id is None
    assert graph.wrapper


def test_a_file_that_was_put_into_a_tlparse_folder_is_read(root, tmp_path):
    write(tmp_path, {name: content for name, content in files().items() if name.startswith("tlparse/")})
    write(tmp_path, dict.fromkeys(["tlparse/mine.txt", "tlparse/more/mine.txt"], dump("forward_1.0", "readable")))
    bundle = fxlens.load(tmp_path / "tlparse")
    assert len(bundle.graphs) == len(fxlens.load(root / "tlparse").graphs) + 2
    assert bundle.notes == []


def test_a_size_for_a_symbol_that_no_graph_has_is_pointed_out():
    bundle = read(dump("stderr.log"))
    symbols = sorted({name for live in truth() for name in live["dims"]})
    assert apply_settings(bundle, Settings(dims={symbols[0]: 5})).notes == []
    (note,) = apply_settings(bundle, Settings(dims={"s1000": 5})).notes
    assert "s1000" in note and symbols[0] in note
