"""Generated code with no scheduler dump beside it."""

import json
import re
import tarfile
from pathlib import Path

import pytest

import fxlens
from fxlens import Unreadable
from fxlens.model.notes import NoteKind
from planners.analysis import analyse
from planners.completeness import omissions
from planners.memory import memory_profile
from planners.tools.ordering.planner import plan
from tests.corpus import measured_peak, output_code
from tests.fxlens.readers.dumps import dump, read, write

WAIT = "    torch.ops._c10d_functional.wait_tensor.default(buf1)\n"
PASTE = f"""def call(args):
    arg0_1, arg1_1 = args
    args.clear()
    buf0 = empty_strided_cuda((64, 256), (256, 1), torch.float16)
    extern_kernels.mm(arg0_1, arg1_1, out=buf0)
    buf1 = buf0; del buf0  # reuse
    triton_poi_fused_tanh_0.run(buf1, 16384, stream=stream0)
    torch.ops._c10d_functional.all_reduce_.default(buf1, 'sum', '0')
{WAIT}    buf5 = empty_strided_cuda((128, 32), (32, 1), torch.float16)
    buf3 = reinterpret_tensor(buf5, (64, 32), (32, 1), 0)  # alias
    extern_kernels.mm(buf1, reinterpret_tensor(arg1_1, (256, 32), (1, 256), 0), out=buf3)
    del buf1
    buf4 = reinterpret_tensor(buf5, (64, 32), (32, 1), 2048)  # alias
    triton_poi_fused_cat_1.run(arg0_1, buf4, 2048, stream=stream0)
    buf6 = torch.ops.aten.cumsum.default(buf5, 0)
    assert_size_stride(buf6, (128, 32), (32, 1))
    return (buf6, )
"""


def errors(bundle) -> list[str]:
    return [finding.rule for finding in analyse(bundle).all_findings() if finding.severity == "error"]


@pytest.mark.parametrize("case", ["mlp", "mutation", "multi_output", "dynamic_shapes", "self_loop"])
def test_the_peak_is_the_measured_one(case):
    bundle = read(output_code(case), "cabc.py")
    profile = memory_profile(bundle.graphs[0])
    assert (profile.peak_bytes, profile.unknown_sizes, profile.inductor_peak_bytes) == (measured_peak(case), 0, None)
    assert errors(bundle) == []


def test_code_for_a_gpu_has_its_measured_peak_and_its_races():
    with tarfile.open(Path(__file__).parents[2] / "gpu" / "generated.tar.xz") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
    codes = {name.partition("/")[0]: code for name, code in files.items() if re.search("inference.*output_code", name)}
    assert len(codes) > 4
    for program, code in codes.items():
        bundle = read(code)
        [measured] = json.loads(files[f"{program}/peaks.json"])
        assert memory_profile(bundle.graphs[0]).peak_bytes == pytest.approx(measured, rel=0.02), program
        assert errors(bundle) == (["stream-race"] if program == "streams_joined_late" else []), program


def test_kernels_are_linked_through_writes_in_place_and_slices():
    [graph] = read(f"It is slow:\n```python\n{PASTE}```\n").graphs
    names = [node.name for node in graph.nodes]
    assert {
        name: sorted(names[at] for at in needed) for name, needed in zip(names, graph.index.predecessors, strict=True)
    } == {
        "mm": [],
        "triton_poi_fused_tanh_0": ["mm"],
        "all_reduce_": ["triton_poi_fused_tanh_0"],
        "wait_tensor": ["all_reduce_"],
        "mm_1": ["wait_tensor"],
        "triton_poi_fused_cat_1": [],
        "cumsum": ["mm_1", "triton_poi_fused_cat_1"],
    }
    assert memory_profile(graph).peak_bytes == 2 * (64 * 256 + 128 * 32)


def test_a_missing_wait_is_found():
    assert (errors(read(PASTE)), errors(read(PASTE.replace(WAIT, "")))) == ([], ["missing-wait"])


def test_a_result_of_unknown_size_makes_the_peak_a_lower_bound():
    [graph] = read(PASTE.replace("assert_size_stride(buf6", "# (buf6")).graphs
    assert memory_profile(graph).unknown_sizes == 1


def test_a_cache_folder_and_a_log_give_a_graph_for_each_compile(tmp_path):
    codes = [dump(phase, "output_code.py") for phase in ("_forward_", "_backward_")]
    write(tmp_path, {"cx/cxa.py": codes[0], "cx/cxb.py": codes[1], "k7/ck7.py": "import triton\n"})
    lines = (line for code in codes for line in ["Output code: ", *code.split("\n")])
    log = "".join(
        f"V0101 00:00:00.000000 7 torch/_inductor/graph.py:1] [0/0] [__output_code] {line}\n" for line in lines
    )
    for bundle in (fxlens.load(tmp_path), read(log)):
        assert [(graph.phase, bool(graph.wrapper)) for graph in bundle.graphs] == [
            ("forward", True),
            ("backward", True),
        ]


@pytest.mark.parametrize(
    "text", [PASTE[: PASTE.index("    buf6")], PASTE[: PASTE.index("cumsum") + 20], re.sub("buf0 = .*", "...", PASTE)]
)
def test_shortened_code_is_read_and_is_not_complete(text):
    bundle = read(text)
    assert "mm_1" in bundle.graphs[0].index.position and errors(bundle) == []
    assert [omission.kind for omission in omissions(bundle, analyse(bundle))] == [NoteKind.CUT_OFF]


def test_a_wait_that_may_be_among_the_missing_lines_is_not_asked_for():
    assert errors(read(PASTE.replace(WAIT, "    ...\n"))) == []


def test_code_that_stops_before_its_first_kernel_is_refused_with_the_cause():
    with pytest.raises(Unreadable, match="cut off before its return"):
        read(PASTE[: PASTE.index("    extern_kernels")])


def test_its_order_is_neither_called_clean_nor_changed():
    assert "dependency" in [gap.pass_name for gap in analyse(read(PASTE)).graphs[0].not_checked]
    *_, ordering = plan(read(PASTE).graphs[0], "real", 1)
    assert ordering.methods == []
