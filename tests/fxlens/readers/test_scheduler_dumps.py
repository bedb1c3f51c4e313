import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from fxlens.errors import Unreadable
from fxlens.model import Edge, EdgeKind, ValueKind
from fxlens.model.saved_tensors import training_pairs
from fxlens.readers import read_sources
from fxlens.readers.inductor import scheduler_ir, simulator
from fxlens.readers.source import Source
from planners.memory.inductor import inductor_estimate
from tests.corpus import SCHEDULER, post_fusion_dump, simulator_file

SELF_LOOP = post_fusion_dump("self_loop").read_text()
MUTATION = post_fusion_dump("mutation").read_text()


def read(text, name="dump.txt"):
    source = Source.from_text(name, text)
    assert scheduler_ir.recognises(source)
    (graph,) = scheduler_ir.read(source)
    return graph


def dangling(graph):
    return {edge.value for node in graph.nodes for edge in node.reads} - graph.index.values.keys()


def test_a_fused_node_keeps_its_members_and_its_edge_to_itself():
    graph = read(SELF_LOOP)
    first, fused = graph.nodes
    assert (graph.stage, graph.phase, graph.notes) == ("post_fusion", "inference", [])
    assert [member.name for member in fused.members] == ["op1", "op2", "op3", "op4"]
    assert Edge("buf2", EdgeKind.WEAK, keeps_alive=False) in fused.reads
    assert Edge("arg0_1", EdgeKind.MUTATION, met=True) in fused.reads
    assert graph.outputs == []  # Inductor marks the two writes into inputs, which are no results.
    assert (first.target, first.outputs[0].buffer.reduction) == ("sum", True)
    assert [(value.name, value.shape) for value in graph.inputs] == [("arg0_1", (64, 64)), ("arg1_1", (64, 64))]


@pytest.mark.parametrize("case", ["mutation", "multi_output", "towers"])
def test_the_dump_agrees_with_what_inductor_exported_for_its_simulator(case):
    graph = read(post_fusion_dump(case).read_text())
    exported = json.loads(simulator_file(case).read_text())
    assert {node.name for node in graph.nodes} == {node["name"] for node in exported["nodes"]}
    assert {
        charge.name: (charge.allocated, charge.freed, charge.kept) for charge in inductor_estimate(graph).charges
    } == {item["name"]: (item["size_alloc"], item["size_free"], item["is_output"]) for item in exported["buffers"]}


def test_only_the_name_tells_the_stage_where_nothing_fused():
    text = post_fusion_dump("multi_output").read_text()
    names = ["a/ir_pre_fusion.txt", "inductor_ir_post_fusion_7.txt", "pasted"]
    assert [read(text, name).stage for name in names] == ["pre_fusion", "post_fusion", None]
    assert read(f"BEFORE FUSION\n{text}").stage == "pre_fusion"


def test_a_dump_cut_anywhere_says_so_and_has_nothing_dangling():
    whole = [node.name for node in read(MUTATION).nodes]
    for length in range(700, len(MUTATION), 97):
        graph = read(MUTATION[:length])
        names = [node.name for node in graph.nodes]
        assert names == whole[: len(names)]
        assert not dangling(graph)
        assert names == whole or any("cut off" in note for note in graph.notes), length


def test_a_dump_without_its_start_says_so():
    graph = read(MUTATION[MUTATION.index("op3.unmet_dependencies") :])
    assert not dangling(graph)
    assert "start of the dump is cut off" in graph.notes[0]


def test_a_dump_without_one_whole_node_is_refused():
    with pytest.raises(Unreadable, match="cut off"):
        read(MUTATION[:130])


def test_a_node_missing_from_the_middle_leaves_its_readers_dangling():
    blocks = MUTATION.split("\n\n\n")
    graph = read("\n\n\n".join(block for block in blocks if not block.startswith("op3:")))
    assert dangling(graph) == {"buf3"}
    assert not graph.notes


def test_lines_that_are_not_understood_are_counted():
    graph = read(SELF_LOOP.replace("op0.group.device", "a stray warning\nop0.novelty = 1\nop0.group.device"))
    assert graph.notes == ["2 lines were not understood; the first is line 16."]


def test_lost_indentation_and_blank_lines_change_nothing():
    assert read("\n".join(line.strip() for line in MUTATION.splitlines() if line.strip())) == read(MUTATION)


def test_two_dumps_in_a_row_are_two_graphs():
    graphs = scheduler_ir.read(Source.from_text("both.txt", SELF_LOOP + MUTATION))
    assert [len(graph.nodes) for graph in graphs] == [2, 12]


def block(name, header, reads="", buffers=None, extra=""):
    """A node as PyTorch 2.5 and later print it for a GPU. It is from no real run."""
    layout = "size=[Max(1, s0), 8], stride=[8, 1], offset=16"
    outputs = "".join(
        f"    {buffer}: ComputedBuffer\n    {buffer}.layout = FixedLayout('cuda:1', torch.bfloat16, {layout})\n"
        f"    {buffer}.users = []\n"
        for buffer in buffers or [name.replace("op", "buf")]
    )
    return (
        f"{name}: {header}\n{name}.writes = []\n{name}.unmet_dependencies = [{reads}]\n"
        f"{name}.met_dependencies = []\n{name}.outputs = [\n{outputs}]\n{extra}"
    )


def test_triton_code_templates_and_nested_foreach_and_grouped_nodes():
    loop = "SchedulerNode(ComputedBuffer)"
    code = "op0 Triton code:\n    import triton\n\n\n    @triton.jit\n    def triton_(x):\n        op9.users = [\n"
    weak = "WeakDep(name='buf0', mutating_buf='buf1')"
    graph = read(
        block("op0", "SchedulerNode(TritonTemplateBuffer)", extra=code)
        + block("op1_op2_op3", "ForeachKernelSchedulerNode(FusedSchedulerNode,SchedulerNode)", weak)
        + "op1_op2_op3.snodes[0] =\n"
        + block("op1_op2", "FusedSchedulerNode(SchedulerNode,SchedulerNode)")
        + f"op1_op2.snodes[0] =\n{block('op1', loop)}op1_op2.snodes[1] =\n{block('op2', loop)}"
        + f"op1_op2_op3.snodes[1] =\n{block('op3', loop)}\n\n"
        + block("op4_op5", "GroupedSchedulerNode(NoneType)", buffers=["buf4", "buf5"])
    )
    template, foreach, grouped = graph.nodes
    result = template.outputs[0]
    assert not graph.notes
    assert template.target == "TritonTemplateBuffer"
    assert (result.device, result.dtype, result.shape, result.stride) == ("cuda:1", "bf16", ("Max(1, s0)", 8), (8, 1))
    assert [member.name for member in foreach.members] == ["op1", "op2", "op3"]
    assert foreach.reads == [Edge("buf0", EdgeKind.WEAK)]
    assert [value.name for value in grouped.outputs] == ["buf4", "buf5"]


def test_a_saved_input_counts_with_the_access_that_the_loop_makes_last():
    accesses = "MemoryDep('div', 4*c0, {c0: 128}), MemoryDep('div', c0, {c0: 512})"
    loop = """div_layout = FixedLayout('cpu', torch.float32, size=[128, 4], stride=[4, 1])
        class op0_loop_body:
        var_ranges = {p0: 128, p1: 4}
        index0 = 4*p0 + p1
        index1 = 4*p0
        def body(self, ops):
        get_index = self.get_index('index%d')
        load = ops.load('div', get_index)
        get_index_1 = self.get_index('index%d')
        load_1 = ops.load('div', get_index_1)
        return None"""
    text = block("op0", "SchedulerNode(ComputedBuffer)", extra=loop)
    text = text.replace(".met_dependencies = []", f".met_dependencies = [{accesses}]")
    assert [inductor_estimate(read(text % turn)).charges[0].freed for turn in [(0, 1), (1, 0)]] == [512, 2048]


def test_in_pytorch_2_4_a_node_is_its_own_buffer():
    """The dump is written after that release's format, and is from no real run."""
    graph = read((Path(__file__).with_name("older_data") / "torch_2_4.txt").read_text())
    kernel, part, fused = graph.nodes
    assert not graph.notes
    assert (kernel.target, kernel.outputs[0].kind) == ("aten.cumsum.default", ValueKind.TUPLE)
    assert (part.outputs[0].shape, graph.outputs) == ((4, 32), ["buf3"])
    assert [member.target for member in fused.members] == ["sin", "cos"]
    size = 4 * 32 * 4  # The fused node holds its input and the results of both members.
    assert inductor_estimate(graph).curve == [size, size, 3 * size]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:600], "cut off"),
        (lambda text: text.replace('"size_alloc": 4,', '"size_alloc": -4,'), "size_alloc"),
        (lambda text: text.replace('"name": "buf0"', '"name": "other"'), "buf0, which is not among the buffers"),
    ],
)
def test_a_damaged_simulator_file_is_refused(damage, cause):
    source = Source.from_text("sim.json", damage(simulator_file("self_loop").read_text()))
    assert simulator.recognises(source)
    with pytest.raises(Unreadable, match=cause):
        list(simulator.read(source))


def test_a_dump_that_names_no_stage_still_gets_one_with_a_note():
    unfused = Source.from_text("a.txt", (SCHEDULER / "self_loop" / "ir_pre_fusion.txt").read_text())
    (alone,) = read_sources([unfused]).graphs
    assert alone.stage == "post_fusion" and "assumed to be post_fusion" in alone.notes[0]
    both = read_sources([unfused, Source.from_text("b.txt", SELF_LOOP)]).graphs
    assert [graph.stage for graph in both] == ["pre_fusion", "post_fusion"]


def test_a_backward_dump_pairs_with_the_forward_dump_and_not_with_its_simulator_json():
    (simulated,) = simulator.read(Source.from_text("s.json", simulator_file("mutation").read_text()))
    graphs = [replace(graph, phase=phase) for phase in ("forward", "backward") for graph in (read(MUTATION), simulated)]
    assert training_pairs(graphs) == [(0, 2), (1, 3)]
