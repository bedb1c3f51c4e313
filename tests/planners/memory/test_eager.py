import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch._prims.rng_prims import run_and_save_rng_state
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.node_by_node import measured_curve
from fxlens.capturing.live import bundle_of
from fxlens.model import Bundle
from fxlens.settings.sharding import with_sharding
from planners.facts.strides import viewed
from planners.memory import check, memory_profile
from planners.tools.ordering import best_order
from tests.planners.memory.traced import dynamo_graph, printed


def views_and_writes(x):
    y = x.exp()
    left, right = y.chunk(2, dim=1)
    left.mul_(2)
    F.relu(right, inplace=True)
    y[0] = 1.0
    y += x
    return y.t()[1:].sin(), right[None, ..., ::2]


def sometimes_copies(x):
    y = x.cos()
    kept = y.reshape(4, 4, 32).contiguous().float().to(torch.float32).flatten(1)
    copied = y.view(4, 4, 32).transpose(0, 1).reshape(16, 32)
    dense = (y.t() * 2).contiguous()
    still_dense = (y.t() * 2).t().contiguous()
    return kept, copied, dense, still_dense, y[:, :8].reshape(-1), y[2:].flatten(), y.double(), y[[0, 1]]


def several_results(x):
    values, indices = x.sort(dim=1)
    top = torch.max(values, dim=0).values
    normal = F.dropout(F.layer_norm(values.cummax(0)[0], [32]), 0.5, training=False)
    return top, normal.unbind(0)[3], x[indices[0] % 16]


def attention(x):
    query, key, value = (part.view(1, 16, 2, 16).transpose(1, 2) for part in x.repeat(1, 3).split(32, dim=1))
    fused = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).contiguous()
    plain = ((query @ key.mT).softmax(-1) @ value).permute(0, 2, 1, 3).contiguous()
    return fused + plain


def router(x):
    scores = torch.einsum("ab->ba", x.exp().data)
    return scores.topk(4)[1], torch.einsum("ab->a", scores)


FUNCTIONS = [views_and_writes, sometimes_copies, several_results, attention, router]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("level", ["aten", "dynamo"])
def test_every_reading_of_a_graph_gives_the_measured_curve(function, level):
    x = torch.randn(16, 32)
    module = make_fx(function, tracing_mode="fake")(x) if level == "aten" else dynamo_graph(function, x)
    module.graph.eliminate_dead_code(lambda node: node.target.__name__ != "getitem" if callable(node.target) else True)
    module.recompile()
    measured = measured_curve(module, [x])
    constants = sum(getattr(module, node.target).nbytes for node in module.graph.find_nodes(op="get_attr"))
    for graph in (bundle_of(module).graphs[0], printed(module, strides=True), printed(module, strides=False)):
        profile = memory_profile(graph)
        assert (profile.curve, profile.unknown_sizes, profile.resident_bytes) == (measured, 0, x.nbytes + constants)


def test_without_strides_an_exported_contiguous_is_a_copy():
    class Biased(torch.nn.Module):
        def forward(self, x, bias):
            mask = torch.where(x[:, :1, :, :1].expand(2, 1, 8, 8) > 0, bias.permute(2, 0, 1)[None], -1.0)
            scores = F.scaled_dot_product_attention(*[x.transpose(1, 2).contiguous().transpose(1, 2)] * 3, mask)
            return scores.transpose(1, 2).contiguous(), mask.contiguous(), x.sin().contiguous()

    inputs = torch.randn(2, 4, 8, 16), torch.randn(8, 8, 4)
    with sdpa_kernel(SDPBackend.MATH):  # Unlike the fused kernels, it does not lay its result out like the query.
        module = torch.export.export(Biased(), inputs).graph_module
        assert memory_profile(printed(module, strides=False)).curve == measured_curve(module, inputs)


def test_without_strides_a_view_that_inductor_renamed_is_still_one():
    def function(x):
        query = x.view(1, 16, 2, 16).transpose(1, 2)
        return F.scaled_dot_product_attention(query, query, query).transpose(1, 2).view(16, 32).sin()

    x = torch.randn(16, 32)
    module = make_fx(function, tracing_mode="fake")(x)
    view_to_reshape(module)
    module.recompile()
    assert memory_profile(printed(module, strides=False)).curve == measured_curve(module, [x])


def test_a_backward_graph_frees_all_inputs_but_its_primals():
    def backward(primals_1, relu, tangents_1):
        gradient = tangents_1 * (relu > 0)
        return gradient @ primals_1.t(), gradient.sum(0)

    inputs = [torch.randn(8, 32), torch.randn(64, 32), torch.randn(64, 32)]
    module = make_fx(backward, tracing_mode="fake")(*inputs)
    for node, name in zip(module.graph.nodes, ["primals_1", "relu", "tangents_1"], strict=False):
        node.name = node.target = name
    module.recompile()
    profile = memory_profile(printed(module))
    assert profile.curve[3:] == measured_curve(module, inputs, backward=True)[3:]
    assert {block.name: block.category for block in profile.blocks}["relu"] == "saved"
    assert "add the forward graph" in profile.notes[0]


def test_a_checkpointed_region_counts_what_it_needs_inside():
    def region(x):
        return x.repeat(8, 1).sin().sum(0)

    x = torch.randn(16, 32, requires_grad=True)
    module = dynamo_graph(lambda x: torch.utils.checkpoint.checkpoint(region, x, use_reentrant=False), x)
    assert memory_profile(printed(module)).peak_bytes == max(measured_curve(torch.fx.symbolic_trace(region), [x]))


def test_without_shapes_memory_is_not_checked():
    result = check(printed(torch.fx.symbolic_trace(lambda x: x.sin().cos())))
    assert result.details is None
    assert "--inputs" in result.not_checked[0].reason


def test_a_node_without_a_size_makes_a_lower_bound_and_a_cycle_is_said():
    module = make_fx(lambda x: x.sin().cos().exp(), tracing_mode="fake")(torch.randn(4))
    x, sin, cos, exp, _ = module.graph.nodes
    del cos.meta["val"], cos.meta["tensor_meta"]
    sin.replace_input_with(x, exp)
    profile = memory_profile(printed(module))
    assert profile.unknown_sizes == 1
    assert "lower bound" in profile.notes[0]
    assert "recorded order" in profile.notes[1]


def test_with_placements_bytes_are_those_of_the_largest_shard():
    x = torch.randn(10, 8)
    graph = printed(make_fx(lambda x: x.sin(), tracing_mode="fake")(x))
    (sharded,) = with_sharding(Bundle([graph]), "dp=4", {graph.nodes[0].name: "S(0)"}).graphs
    profile = check(sharded).details
    assert profile.peak_bytes == profile.resident_bytes == x.chunk(4)[0].nbytes
    assert best_order(sharded).before() == profile.peak_bytes


@given(st.data())
def test_whether_a_reshape_copies_agrees_with_torch(data):
    sizes = data.draw(st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=1, max_size=4))
    tensor = torch.empty(sizes).permute(data.draw(st.permutations(range(len(sizes)))))
    tensor = tensor[..., :: data.draw(st.integers(1, 2))]
    shape, left = [], tensor.numel()
    while left > 1:
        shape.append(data.draw(st.sampled_from([size for size in range(2, left + 1) if left % size == 0])))
        left //= shape[-1]
    reshaped = tensor.reshape(shape)
    stride = viewed(tuple(tensor.shape), tensor.stride(), tuple(shape))
    assert stride == (reshaped.stride() if reshaped.data_ptr() == tensor.data_ptr() else None)


def test_the_tensors_of_a_tuple_inside_a_tuple_count():
    def function(x):
        _, (values, indices) = run_and_save_rng_state(torch.ops.aten.sort.default, x)
        return values.sin(), indices

    x = torch.randn(16, 32)
    module = make_fx(function, tracing_mode="fake")(x)
    for graph in (bundle_of(module).graphs[0], printed(module)):
        assert memory_profile(graph).curve == measured_curve(module, [x])
