"""A dump that was saved or passed on in another way gives the same graphs."""

import gzip
import json
import re
import subprocess
import sys

import pytest

from fxlens import fxl
from fxlens.readers.text.decoding import plain
from tests.fxlens.readers.dumps import dump, read, substance

SAMPLES = {
    "readable": ("forward_1.0", "fx_graph_readable"),
    "scheduler": ("backward_2.1", "ir_post_fusion"),
    "simulator": ("tlparse", "forward_1_fused"),
    "log": ("stderr.log",),
    "trace": ("trace/",),
}


def prefixed(prefix):
    return lambda text: "".join(prefix.format(n=n, s=n % 60) + line for n, line in enumerate(text.splitlines(True), 1))


CHANGES = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-le": lambda text: text.encode("utf-16-le"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "utf-16-le-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "zeros": lambda text: text.encode() + bytes(5000),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "colour": lambda text: re.sub(r"\w+", "\x1b[2;32m\\g<0>\x1b[0m", text),
    "no-break-spaces": lambda text: text.replace("  ", "\xa0 "),
    "fenced": lambda text: f"```python\n{text}\n```\n",
    "indented": prefixed("    "),
    "quoted": prefixed("> "),
    "pytest": prefixed("E       "),
    "rank": prefixed("[rank3]:"),
    "torchrun": prefixed("[default0]:[rank3]:"),
    "github": prefixed("2025-01-02T03:04:{s:02}.1234567Z "),
    "gh-run-view": prefixed("test (3.11)\tRun pytest\t2025-01-02T03:04:{s:02}.1234567Z "),
    "jenkins": prefixed("[2025-01-02T03:04:{s:02}.123Z] "),
    "ray": prefixed("\x1b[36m(RayTrainWorker pid=812, ip=10.0.0.7)\x1b[0m "),
    "slurm": prefixed(" 7: "),
    "mpirun": prefixed("[1,3]<stderr>:"),
    "pdsh": prefixed("node-17: "),
    "compose": prefixed("trainer-1  | "),
    "buildkit": prefixed("#8 {n}.25 "),
    "python-logging": prefixed("2025-01-02 03:04:{s:02},123 - train - INFO - "),
    "numbered": prefixed("{n:6}\t"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("sample", SAMPLES)
def test_the_graphs_are_the_same(sample, change):
    text = dump(*SAMPLES[sample])
    changed = read(CHANGES[change](text))
    assert substance(changed) == substance(read(text))
    assert changed.notes == []


def test_printed_graphs_of_two_ranks_are_taken_apart():
    first, second = (dump(phase, "fx_graph_readable") for phase in ("forward_1.0", "backward_2.1"))
    lines = [(at, f"[rank0]:{line}") for at, line in enumerate(first.splitlines())]
    lines += [(at, f"[rank1]:{line}") for at, line in enumerate(second.splitlines())]
    bundle = read("\n".join(line for _, line in sorted(lines)))
    assert [graph.rank for graph in bundle.graphs] == [0, 1]
    assert [graph.nodes for graph in bundle.graphs] == [read(text).graphs[0].nodes for text in (first, second)]


@pytest.mark.parametrize(
    ("encoding", "end", "file"),
    [
        ("utf-8", b"# \xe2\x86", "modèle.py"),
        ("utf-8", b"# \xff\n", "modÃ¨le.py"),  # That byte is a letter of Windows-1252, and none of UTF-8.
        ("utf-8-sig", b"# \xe2\x86", "modèle.py"),
        ("utf-16", b"#\0#", "modèle.py"),
        ("utf-16-le", b"", "modèle.py"),
        ("utf-16-be", b"\0", "modèle.py"),
        ("cp1252", b"", "modèle.py"),
    ],
)
def test_no_encoding_and_no_invalid_byte_costs_a_node(encoding, end, file):
    text = dump(*SAMPLES["readable"])
    nodes = read(text.replace("model.py", "modèle.py").encode(encoding) + end).graphs[0].nodes
    assert [node.name for node in nodes] == [node.name for node in read(text).graphs[0].nodes]
    assert {node.source.file for node in nodes if node.source} == {file}


def test_a_long_file_that_starts_in_ascii_is_utf_8():
    text = "# A comment.\n" * 20_000 + dump(*SAMPLES["readable"]).replace("model.py", "模型.py")
    assert {node.source.file for node in read(text).graphs[0].nodes if node.source} == {"模型.py"}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_wide_letters_are_not_taken_for_a_binary_file(encoding):
    name = "журнал" * 20 + "模型.py"
    nodes = read(dump(*SAMPLES["readable"]).replace("model.py", name).encode(encoding)).graphs[0].nodes
    assert {node.source.file for node in nodes if node.source} == {name}


def test_what_capture_uses_of_the_readers_needs_no_decoding_library():
    program = """
import sys
sys.modules["chardet"] = None
import networkx
import fxlens.capturing.scheduler_graphs, fxlens.capturing.session, fxlens.readers.inductor.wrapper
from fxlens.capturing.live import _of_networkx
assert len(_of_networkx(networkx.DiGraph([("a", "b")])).graphs[0].nodes) == 2
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_short_file_that_ends_in_many_zeros_is_not_taken_for_utf_16():
    text = dump(*SAMPLES["readable"])
    assert substance(read(text.encode() + bytes(20 * len(text)))) == substance(read(text))


def test_blank_lines_count_with_any_line_end():
    assert {plain(f"a{end}{end}b") for end in ("\r", "\r\n", "\r\r\n")} == {"a\n\nb"}


@pytest.mark.parametrize("kind", ["flight recorder", "profiler trace", "simulator"])
def test_json_may_be_fenced_and_have_decimal_points(kind):
    entry = {"profiling_name": "nccl:all_reduce", "collective_seq_id": 1, "input_sizes": [[8]]}
    event = {"name": "[memory]", "ts": 1, "args": {"Bytes": 64, "Addr": 1, "Total Allocated": 64}}
    text = {
        "flight recorder": json.dumps({"version": "2.10", "entries": [entry]}),
        "profiler trace": json.dumps({"traceEvents": [event]}),
        "simulator": dump(*SAMPLES["simulator"]),
    }[kind]
    changed = json.dumps(json.loads(text, parse_int=float), indent=1)
    assert substance(read(f"```json\n{changed}\n```\n")) == substance(read(text))


def test_an_fxl_file_may_have_its_keys_sorted():
    bundle = read(dump(*SAMPLES["log"]))
    content = json.loads(gzip.decompress(fxl.dumps(bundle)))
    assert substance(read(json.dumps(content, sort_keys=True))) == substance(bundle)
