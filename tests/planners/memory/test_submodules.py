"""Graphs that were split into submodules, repro scripts, and values that are no tensors."""

import pytest
import torch
from torch._dynamo.repro.after_aot import generate_compiler_repro_string
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.split_module import split_module

from fxlens.settings import Settings, apply_settings
from planners.memory import memory_profile
from tests.fxlens.readers.dumps import read
from tests.meters import StorageMeter


def program(x, up, down):
    wide = x @ up
    half = wide[:, :64]
    gate = wide.sigmoid()
    narrow = (gate * gate.sin()) @ down
    return narrow.t(), half.cos().sum()


INPUTS = torch.ones(32, 16), torch.ones(16, 128), torch.ones(128, 8)


def measured(gm) -> int:
    with StorageMeter(*INPUTS) as mode:
        gm(*INPUTS)
    return mode.peak


def profile_of(text: str):
    return memory_profile(apply_settings(read(text), Settings()).graphs[0])


@pytest.mark.parametrize("nodes_a_part", [1, 2, 3, 4, 100])
def test_a_split_graph_has_its_real_peak(nodes_a_part):
    whole = make_fx(program, tracing_mode="fake")(*INPUTS)
    places = {node: at // nodes_a_part for at, node in enumerate(whole.graph.nodes)}
    split = split_module(whole, whole, places.get)
    profile = profile_of(split.print_readable(print_output=False))
    assert (profile.peak_bytes, profile.unknown_sizes) == (measured(split), 0)
    assert len(profile.curve) == len(split.graph.nodes)


def test_a_repro_script_needs_no_flag():
    gm = make_fx(program, tracing_mode="fake")(*INPUTS)
    profile = profile_of(generate_compiler_repro_string(gm, INPUTS))
    assert (profile.peak_bytes, profile.unknown_sizes) == (measured(gm), 0)


@pytest.mark.parametrize(
    ("call", "unknown"),
    [
        ("torch._C._cuda_exchangeDevice(0)", 0),
        ("x.is_sparse_csr", 0),
        ("x.tolist()", 0),
        ("torch.ops.mine.added(x)", 1),
    ],
)
def test_only_what_may_be_a_tensor_makes_the_peak_a_lower_bound(call, unknown):
    lines = [
        'def forward(self, x: "f32[8]"):',
        f"other = {call}",
        'y: "f32[8]" = torch.ops.mine.op(x, other)',
        "return y",
    ]
    profile = profile_of("\n    ".join(lines))
    assert (profile.peak_bytes, profile.unknown_sizes) == (32, unknown)
