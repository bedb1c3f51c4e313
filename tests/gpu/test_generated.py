"""CUDA code that Inductor generated for `programs`, against the storage that each wrapper held as it ran."""

import importlib.util
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from msgspec.structs import replace

import fxlens
from fxlens.model.walks import with_subgraphs
from planners.analysis import run_pass
from planners.memory.model import memory_profile

WITH_BODIES = [
    "regions",
    "trained_regions",
    "dynamic_regions",
    "trained_layers",
    "branches",
    "loop",
    "branches_in_regions",
]
FLAT = ["padded_logits", "layer_norm", "rms_norm", "partitions", "streams_joined_late", "streams_joined_early"]
CLOSE = 0.001


def unpacked(archive, folder):
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    return unpacked(Path(__file__).with_name("generated.tar.xz"), tmp_path_factory.mktemp("generated"))


def fused(*paths):
    return [graph for graph in fxlens.load(*paths).graphs if graph.stage == "post_fusion"]


def assert_peaks(graphs, folder, basis):
    profiles = list(map(memory_profile, graphs))
    measured = json.loads((folder / "peaks.json").read_text())
    assert [profile.peak_bytes for profile in profiles] == pytest.approx(measured, rel=CLOSE)
    assert {(profile.basis, profile.unknown_sizes) for profile in profiles} == {(basis, 0)}


@pytest.mark.parametrize("upload", ["capture.fxl", "debug", "scheduler.log"])
@pytest.mark.parametrize("program", WITH_BODIES + FLAT)
def test_a_replay_has_the_wrapper_s_peak(generated, program, upload):
    assert_peaks(fused(generated / program / upload), generated / program, "wrapper")


@pytest.mark.parametrize("program", [*WITH_BODIES, "padded_logits", "layer_norm", "rms_norm"])
def test_bodies_padding_and_workspaces_are_predicted_without_their_code(generated, program):
    graphs = fused(generated / program / "capture.fxl")
    for _, body in (found for graph in graphs for found in with_subgraphs(graph)):
        body.wrapper = []
    assert_peaks(graphs, generated / program, "predicted")


def test_a_workspace_is_predicted_from_a_dump(generated):
    program = "layer_norm"
    dumps = [path for path in (generated / program).glob("debug/*/*") if path.name != "output_code.py"]
    graphs = sorted(fused(*dumps), key=lambda graph: graph.phase == "backward")
    assert_peaks(graphs, generated / program, "predicted")


def test_a_body_that_is_missing_makes_the_peak_a_lower_bound(generated):
    (graph,) = fused(generated / "branches" / "capture.fxl")
    assert memory_profile(replace(graph, subgraphs={})).unknown_sizes == 1


@pytest.mark.parametrize("program", WITH_BODIES)
def test_the_code_alone_has_its_bodies(generated, program):
    codes = sorted((generated / program).glob("debug/*/output_code.py"), key=lambda path: "backward" in str(path))
    assert_peaks(fused(*codes), generated / program, "wrapper")


def test_a_dump_that_a_body_overwrote_is_not_taken_for_the_graph(generated):
    (graph,) = fused(*(generated / "regions").glob("debug/*/ir_post_fusion.txt"))
    assert graph.name == "repeated_subgraph0" and any(note.kind.can_hide_fault for note in graph.notes)


def test_a_log_without_code_has_its_only_region(generated, tmp_path):
    lines = (generated / "regions" / "scheduler.log").read_text().splitlines(keepends=True)
    (tmp_path / "dumps.log").write_text("".join(line for line in lines if "__output_code" not in line))
    (graph,) = fused(tmp_path / "dumps.log")
    (measured,) = json.loads((generated / "regions" / "peaks.json").read_text())
    # Nothing says that the body frees its argument early.
    assert not graph.wrapper and measured <= memory_profile(graph).peak_bytes <= measured + 512 * 256 * 4


def test_an_fx_graph_returns_the_storage_that_its_code_does(generated):
    """Most of what a trained region saves is its own inputs."""
    graphs = fxlens.load(generated / "trained_regions" / "capture.fxl").graphs
    forward = {graph.stage: memory_profile(graph).curve[-1] for graph in graphs if graph.phase == "forward"}
    assert forward["post_grad"] == json.loads((generated / "trained_regions" / "peaks.json").read_text())[0]


def test_partitions_say_what_cuda_graphs_add(generated):
    (graph,) = fused(generated / "partitions" / "debug")
    assert any("2 partitions" in note for note in memory_profile(graph).notes)


@pytest.mark.parametrize("upload", ["capture.fxl", "debug", "scheduler.log", "debug/*/output_code.py"])
def test_reuse_is_a_race_only_before_the_streams_are_joined(generated, upload):
    def findings(program):
        results = run_pass("streams", fxlens.load(*(generated / program).glob(upload))).graphs
        return [finding for result in results for finding in result.findings]

    (race,) = findings("streams_joined_late")
    assert race.rule == "stream-race" and "reuses buf1 " in race.message
    assert findings("streams_joined_early") == []


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Generating CUDA code needs Triton.")
def test_the_installed_pytorch_generates_what_we_follow(tmp_path):
    programs = ["branches_in_regions", "layer_norm"]
    command = [sys.executable, "-m", "tests.gpu.make_generated", "--out", tmp_path / "new.tar.xz", *programs]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=600)
    for program in programs:
        folder = unpacked(tmp_path / "new.tar.xz", tmp_path) / program
        assert_peaks(fused(folder / "capture.fxl"), folder, "wrapper")
