"""Each way in which a graph spells a copy, a sync, a collective or a device, as lines of `print_readable`."""

import pytest

from fxlens.readers import read_sources
from fxlens.readers.source import Source
from fxlens.settings import Settings, apply_settings
from planners.analysis import analyse
from tests.corpus import post_fusion_dump
from tests.planners.streams.texts import RANK_1, READ, TO_HOST, text_of

STALE = [("host-read-before-sync", "h", "read")]


def found_in(text, declare=None, name="graph.txt"):
    analysis = analyse(apply_settings(read_sources([Source.from_text(name, text)]), Settings(declare=declare)))
    assert "bug in fxlens" not in str(analysis.graphs[0].not_checked)
    return [(finding.rule, *finding.nodes) for finding in analysis.all_findings()]


def found(*lines, declare=None):
    return found_in(text_of(*lines), declare)


@pytest.mark.parametrize(
    "copy",
    [
        "gpu.to('cpu', non_blocking = FLAG)",
        "gpu.to(device = 'cpu', non_blocking = FLAG)",
        "gpu.to(device(type='cpu'), torch.float32, FLAG)",
        "gpu.to(cpu, non_blocking = FLAG)",
        "cpu.copy_(gpu, non_blocking = FLAG)",
        "cpu.copy_(gpu, FLAG)",
        "aten._to_copy.default(gpu, device = device(type='cpu'), pin_memory = True, non_blocking = FLAG)",
        "aten.to.device(gpu, device(type='cpu'), torch.float32, FLAG)",
        "aten.to.dtype_layout(gpu, device = device(type='cpu'), non_blocking = FLAG)",
        "aten.copy_.default(cpu, gpu, FLAG)",
        "aten.copy.default(cpu, gpu, FLAG)",
        "prims.device_put.default(gpu, device(type='cpu'), FLAG)",
    ],
)
def test_a_copy_to_the_host(copy):
    blocking, eager = (f"h:cpu = {copy.replace('FLAG', flag)}" for flag in ("False", "True"))
    assert found(eager, READ) == STALE
    assert found(eager, "s = streams.synchronize_stream(0)", READ) == []
    assert found(blocking, READ) == []
    assert found(blocking, "s = streams.synchronize_stream(0)", READ) == [("redundant-sync", "s")]


@pytest.mark.parametrize(
    ("between", "syncs"),
    [
        ("t = scalar.item()", True),
        ("t = aten.item.default(scalar)", True),
        ("t = aten._local_scalar_dense.default(scalar)", True),
        ("t = cpu_scalar.item()", False),
        ("t = ints.tolist()", True),
        ("t:cpu = gpu.cpu()", True),
        ("t:gpu = cpu.cuda()", True),
        ("t:gpu = cpu.to('cuda')", True),
        ("t:half = half.copy_(cpu_scalar)", True),
        ("t:gpu = cpu.cuda(non_blocking = True)", False),
        ("t:peer = gpu.to('cuda:1')", False),
        ("t:peer = aten.copy_.default(peer, gpu)", False),
        ("t:gpu = aten._to_copy.default(gpu, dtype = torch.float32)", False),
        ("t:ints = torch.nonzero(gpu)", True),
        ("t = gpu.nonzero(as_tuple = True)", True),
        ("t = aten.nonzero_numpy.default(gpu)", True),
        ("t:ints = aten.nonzero_static.default(gpu, size = 8)", False),
        ("t = torch.where(mask)", True),
        ("t:gpu = torch.where(mask, gpu, gpu)", False),
        ("t:gpu = aten.masked_select.default(gpu, mask)", True),
        ("t = aten._unique2.default(gpu)", True),
        ("t:gpu = torch.unique(gpu)", True),
        ("t:gpu = torch.functional.unique(gpu)", True),
        ("t:gpu = gpu[mask]", True),
        ("t:gpu = gpu[cpu_ints]", True),
        ("t:gpu = gpu[(slice(None, None, None), cpu_ints)]", True),
        ("t:gpu = gpu[ints]", False),
        ("t:gpu = aten.index.Tensor(gpu, [mask])", True),
        ("t:gpu = aten.index.Tensor(gpu, [None, cpu_ints])", True),
        ("t:gpu = aten.index.Tensor(gpu, [ints])", False),
        ("t:gpu = aten.index_put.default(gpu, [cpu_ints], gpu)", True),
        ("t:ints = aten.repeat_interleave.Tensor(ints)", True),
        ("t:ints = aten.repeat_interleave.Tensor(ints, output_size = 8)", False),
        ("t:gpu = gpu.repeat_interleave(ints, dim = 0)", True),
        ("t:gpu = torch.repeat_interleave(gpu, ints, 0, output_size = 8)", False),
        ("t:gpu = gpu.repeat_interleave(2)", False),
        ("t = gpu.size(0)", False),
        ("t = streams.synchronize_device('cuda', 0)", True),
        ("t = torch.cuda.synchronize()", True),
        ("t = streams.join(0, 1)", False),
        ("t = streams.record_stream(gpu, 0)", False),
        ("t:gpu = k.opaque(gpu)", False),
    ],
)
def test_what_makes_the_host_wait(between, syncs):
    assert found(TO_HOST, between, READ) == ([] if syncs else STALE)
    if "synchronize" not in between:
        assert found(1, TO_HOST, 0, between, READ) == STALE


@pytest.mark.parametrize(
    ("use", "reads"),
    [
        ("read = h.tolist()", True),
        ("read = h.item()", True),
        ("read:cpu = h.add_(1)", True),
        ("read:cpu = h.clone()", True),
        ("read:cpu = cpu.copy_(h)", True),
        ("read:cpu = k.opaque(h)", True),
        ("read:cpu = h[cpu_ints]", True),
        ("read:cpu = h[0]", False),
        ("read:cpu = h.detach()", False),
        ("read = h.size()", False),
        ("read = aten.sym_size.int(h, 0)", False),
        ("read:cpu = torch.zeros_like(h)", False),
        ("read:cpu = h.new_zeros((8, 8))", False),
        ("read:gpu = h.to('cuda:0', non_blocking = True)", False),
    ],
)
def test_what_reads_host_memory(use, reads):
    assert found(TO_HOST, use) == (STALE if reads else [])


@pytest.mark.parametrize(
    ("name", "heading", "expected"),
    [
        ("graph.txt", "", STALE),
        ("fx_graph_transformed.py", "", []),
        ("fx_graph_readable.py", "", []),
        ("log.txt", "TRACED GRAPH\n ===== AFTER POST GRAD =====\n", []),
    ],
)
def test_only_inductors_graphs_are_exempt(name, heading, expected):
    assert found_in(heading + text_of(TO_HOST, READ), name=name) == expected


@pytest.mark.parametrize(
    ("between", "orders"),
    [
        (["a = streams.join(1, 0)"], False),
        (["a = streams.record_stream(w, 0)"], False),
        (["a = w.record_stream(None)"], False),
        (["a = streams.wait_stream(1, 0)"], False),
        (["a = streams.wait_stream(0, 1)"], True),
        (["a = streams.wait_stream(2, 1)", "b = streams.wait_stream(0, 2)"], True),
        (["b = streams.wait_stream(0, 2)", "a = streams.wait_stream(2, 1)"], False),
        (["a = streams.record_event(5, 1)", "b = streams.sync_dealloc(5, 0, w)"], True),
        (["a = streams.record_event(5, 0)", "b = streams.wait_event(5, 2)"], False),
        (["a = streams.record_event(5, 1)", "b = streams.record_event(5, 2)", "c = streams.wait_event(5, 0)"], False),
        (["a = streams.synchronize_stream(1)"], True),
        (["a = scalar.item()"], True),
    ],
)
def test_what_orders_two_streams(between, orders):
    lines = ["f = streams.fork(0, 1)", 1, "first:gpu = gpu.cos()", "w:gpu = first.sin()", *between, 0, "r:gpu = w + 1"]
    assert found(*lines) == ([] if orders else [("stream-race", "w", "r")])


@pytest.mark.parametrize(
    ("first", "second", "races"),
    [
        (["a:gpu = gpu.sin()"], ["b:gpu = gpu.cos()"], False),
        (["a:gpu = gpu.sin()"], ["b:gpu = gpu.mul_(2)"], True),
        (["a:gpu = gpu.sin()"], ["b:gpu = torch.neg(mask, out = gpu)"], True),
        (["a:gpu = gpu.sin()"], ["b = aten._foreach_add_.Scalar([half, gpu], 1)"], True),
        (["a:gpu = gpu.sin()"], ["b:gpu = a.view(8, 8)", "c = a.size()", "d:gpu = torch.empty_like(a)"], False),
        (["a = torch.max(gpu, 0)", "v:gpu = a[0]"], ["b:gpu = v.cos()"], True),
        (["a:gpu = torch.empty((8, 8), device = 'cuda:0')"], ["b:gpu = a.zero_()"], True),
        (["p:half = gpu[slice(None, 4, None)]", "a:half = p.zero_()"], ["b:gpu = gpu.cos()"], True),
        (
            ["p:half = gpu[slice(None, 4, None)]", "a:half = p.zero_()"],
            ["q:half = gpu[slice(4, None, None)]", "b:half = q.cos()"],
            False,
        ),
        (["s = gpu.chunk(2)", "p:half = s[0]", "a:half = p.zero_()"], ["q:half = s[1]", "b:half = q.cos()"], False),
        (["gpu[slice(None, 4, None)] = half;  a = gpu"], ["b:gpu = gpu.cos()"], True),
        (["gpu[slice(None, 4, None)] = half;  a = gpu"], ["gpu[slice(4, None, None)] = half;  b = gpu"], False),
        (["gpu[0] = 1;  a = gpu"], ["q:half = gpu[slice(4, None, None)]", "b:half = q.cos()"], False),
        (["gpu[5] = 1;  a = gpu"], ["q:half = gpu[slice(4, None, None)]", "b:half = q.cos()"], True),
    ],
)
def test_what_two_streams_may_share(first, second, races):
    assert found(1, *first, 0, *second) == ([("stream-race", "a", "b")] if races else [])


def test_a_device_sync_covers_a_stream_that_has_no_work_here():
    lines = ["a = streams.synchronize_device('cuda', 0)", "b = streams.synchronize_stream(3)"]
    assert found(*lines) == [("redundant-sync", "b")]


@pytest.mark.parametrize(
    "start",
    [
        ["c:gpu = _c10d_functional.all_reduce(gpu, 'sum', '0')", "v:gpu = c.t()"],
        ["c:gpu = _c10d_functional.all_reduce_.default(gpu, 'sum', '0')", "v:gpu = gpu.t()"],
        ["c:gpu = _c10d_functional.broadcast_(gpu, 0, '0')", "v:gpu = gpu.t()"],
        ["c:gpu = _c10d_functional.reduce_scatter_tensor(gpu, 'sum', 2, '0')", "v:gpu = c.t()"],
        ["c:gpu = _c10d_functional.all_to_all_single(gpu, [4, 4], [4, 4], '0')", "v:gpu = c.t()"],
        ["c:gpu = _c10d_functional.all_gather_into_tensor_out(half, 2, '0', out = gpu)", "v:gpu = gpu.t()"],
        [
            "c = _c10d_functional.all_reduce_coalesced([half, gpu], 'sum', '0')",
            "u:half = c[0]",
            "v:gpu = c[1]",
            "uw:half = _c10d_functional.wait_tensor(u)",
        ],
        [
            "c = _c10d_functional.all_reduce_coalesced_([half, gpu], 'sum', '0')",
            "u:half = c[0]",
            "v:gpu = c[1]",
            "uw:half = _c10d_functional.wait_tensor(u)",
        ],
        ["c = _c10d_functional.all_gather_into_tensor_coalesced([half], 2, '0')", "v:gpu = c[0]"],
        [1, "c:gpu = _c10d_functional.all_reduce(gpu, 'sum', '0')", 0, "v:gpu = c.t()"],
    ],
)
def test_each_collective_needs_its_wait(start):
    wait, uses = "w:gpu = _c10d_functional.wait_tensor(v)", ["r:gpu = v.mul_(2)", "again:gpu = v.sin()"]
    assert found(*start) == []
    assert found(*start, wait, *uses) == []
    assert found(*start, *uses, wait, "after:gpu = w.cos()") == [("missing-wait", "c", "r")]
    chained = ["r:gpu = _c10d_functional.all_reduce_(v, 'sum', '1')", wait, "after:gpu = w.cos()"]
    assert found(*start, *chained) == [("missing-wait", "c", "r")]


@pytest.mark.parametrize(
    ("call", "is_legal"),
    [
        ("gpu + cpu", False),
        ("gpu @ peer", False),
        ("gpu.add_(cpu)", False),
        ("torch.cat([gpu, cpu])", False),
        ("torch._C._nn.linear(gpu, cpu, None)", False),
        ("torch.nn.functional.embedding(cpu_ints, gpu)", False),
        ("peer * scalar", False),
        ("cpu * scalar", False),
        ("cpu[ints]", False),
        ("peer[ints]", False),
        ("aten.index_put.default(gpu, [ints], cpu)", False),
        ("aten.gather.default(gpu, 0, cpu_ints)", False),
        ("aten._scaled_dot_product_efficient_attention.default(gpu, gpu, cpu, None, False)", False),
        ("aten._foreach_add.List([gpu], [cpu])", False),
        ("aten._foreach_add.List([gpu, cpu], [gpu, cpu])", True),
        ("gpu * cpu_scalar", True),
        ("cpu_scalar * gpu", True),
        ("gpu[cpu_ints]", True),
        ("aten.index_put_.default(gpu, [cpu_ints], cpu_scalar)", True),
        ("gpu.view_as(cpu)", True),
        ("aten.view_as.default(gpu, cpu)", True),
        ("gpu.expand_as(cpu)", True),
        ("gpu.reshape_as(cpu)", True),
        ("cpu.type_as(gpu)", True),
        ("aten.resize_as_.default(gpu, cpu)", True),
        ("k.opaque(gpu, cpu, peer)", True),
    ],
)
def test_which_ops_may_mix_devices(call, is_legal):
    assert found(f"op:gpu = {call}") == ([] if is_legal else [("device-mismatch", "op")])


@pytest.mark.parametrize(
    ("enter", "leave"),
    [
        ("torch.cuda._exchange_device", "torch.cuda._maybe_exchange_device"),
        ("torch._C._cuda_exchangeDevice", "torch._C._cuda_maybeExchangeDevice"),
    ],
)
@pytest.mark.parametrize(
    "launch",
    [
        "k.scale(peer)",
        "torch.zeros(8, device = 'cuda')",
        "aten.zeros.default([8], device = device(type='cuda'))",
        "torch.ops.higher_order.auto_functionalized_v2(k.scale.default, _x_base_index = 0, _all_bases = [peer])",
    ],
)
def test_a_launch_on_the_current_device(launch, enter, leave):
    lines = [f"e = {enter}(1)", f"inside:peer = {launch}", f"l = {leave}(e)", f"after:peer = {launch}"]
    assert found(*lines, "own:peer = peer.sin()", declare=RANK_1) == [("device-mismatch", "after")]
    assert found(*lines, declare=RANK_1.replace('current = "cuda:0"', "")) == []


def test_copies_syncs_and_host_work_belong_to_no_device():
    lines = ["a:gpu = peer.to('cuda:0')", "s = streams.synchronize_device('cuda', 0)", "b:cpu = cpu.sin()"]
    assert (
        found(*lines, "c = k.opaque(gpu, peer)", "w:gpu = _c10d_functional.wait_tensor.default(a)", declare=RANK_1)
        == []
    )


def test_one_device_fault_does_not_hide_the_next():
    lines = ["a:peer = k.scale(peer)", "b:peer = a.sin()", "c:peer = b + cpu", "d:gpu = gpu.sin()", "e:gpu = d.cos()"]
    assert sorted(found(*lines, declare=RANK_1)) == [("device-mismatch", name) for name in "acde"]


@pytest.mark.parametrize(("rank", "expected"), [(0, []), (1, [("device-mismatch", "a")]), (2, [])])
def test_the_rank_of_a_log_beats_the_declared_one(rank, expected):
    prefix = f"[rank{rank}]:V0101 12:00:00.000000 77 torch/_dynamo/output_graph.py:1] [0/0] [__graph_code] "
    lines = ["TRACED GRAPH", " ===== __compiled_fn_1 =====", *text_of("a:gpu = gpu.sin()").splitlines()]
    log = "".join(f"{prefix}{line}\n" for line in lines)
    assert found_in(log, RANK_1 + '[ranks.0]\nowns = "cuda:0"\n') == expected


@pytest.mark.parametrize(
    ("entry", "expected"),
    [(None, []), ("syncs = true", []), ("syncs = false", STALE), ("writes = []", STALE), ("", STALE)],
)
def test_a_host_result_is_ready_unless_its_op_is_declared(entry, expected):
    declare = None if entry is None else f'[ops."k.fetch"]\n{entry}'
    assert found("h:cpu = k.fetch.default(gpu)", READ, declare=declare) == expected


def test_a_declared_write_races_like_any_other():
    lines = [1, "a = k.fill(half, [gpu])", 0, "b:gpu = gpu.sin()"]
    assert found(*lines) == []
    assert found(*lines, declare='[ops."k.fill"]\nwrites = [1]') == [("stream-race", "a", "b")]
    assert found(*lines, declare='[ops."k.fill"]\nwrites = [1]\nsyncs = true') == []


def test_an_effect_token_does_not_shift_the_written_argument():
    lines = ["t = torch.ops.higher_order.with_effects(scalar, k.spill.default, gpu, cpu)", "read:cpu = cpu.sin()"]
    assert found(*lines, declare='[ops."k.spill"]\nwrites = [1]') == [("host-read-before-sync", "t", "read")]


def test_a_seed_that_attention_returns_on_the_host_is_ready():
    attend = "a = aten._scaled_dot_product_efficient_attention.default(gpu, gpu, gpu, None, True)"
    assert found("s = streams.wait_stream(1, 0)", attend, "seed:cpu_scalar = a[2]", "r:gpu = gpu * seed") == []


def test_a_functionalised_op_writes_its_bases_and_nothing_else_on_the_host():
    call = "a = torch.ops.higher_order.auto_functionalized_v2(k.fill.default, _x_base_index = 0, _all_bases = [gpu])"
    assert found(call, "h:cpu = a[0]", READ) == []
    assert found("r:gpu = gpu.sin()", 1, call, "new:gpu = a[1]") == [("stream-race", "r", "a")]


def test_one_stream_with_a_host_scalar_is_not_walked():
    (graph,) = read_sources([Source.from_text("graph.txt", text_of("a:gpu = gpu * cpu_scalar"))]).graphs
    assert "streams" not in analyse(graph).graphs[0].details


@pytest.mark.parametrize(
    ("name", "pairs"),
    [("waited", []), ("not_waited", [("op7", "op8"), ("op9", "op10"), ("op2", "op13"), ("op3", "op16")])],
)
def test_each_of_inductors_collective_kernels_needs_its_wait(name, pairs):
    text = post_fusion_dump(f"collectives_{name}").read_text()
    assert found_in(text) == [("missing-wait", *pair) for pair in pairs]


def test_an_annotation_whose_source_line_was_cut_away_still_gives_the_stream():
    text = """def forward(self, x: "f32[8]cuda:0"):
    # Annotation: {'stream': 1}
    a: "f32[8]cuda:0" = torch.sin(x)
    return (a,)
"""
    (graph,) = read_sources([Source.from_text("graph.txt", text)]).graphs
    assert graph.index.node("a").stream == 1
